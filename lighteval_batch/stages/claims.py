"""Advisory claims on units. A unit done twice costs time, never correctness.

A claim is a file named after its unit, which its holder rewrites to show that it is alive. All that
a worker needs to know of the others is in one listing.
"""

import contextlib
import time
import uuid
from collections.abc import Callable

from lighteval_batch.stages.outages import through_outage
from lighteval_batch.storage import Folder, file_version

STALE_SECONDS = 60
STANDBY = "standby"
_CLOSED = "closed"
_DONE, _FAILED = ".done", ".failed"


class Claims:
    def __init__(
        self, folder: Folder, owner: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._folder, self._owner, self._clock = folder, owner, clock
        self._held: set[str] = set()
        self._listing: dict[str, str] = {}
        self._changed_at: dict[str, float] = {}
        self._seen_alive: set[str] = set()

    @through_outage
    def look(self) -> None:
        """Staleness is judged on this process's clock alone: other machines' may differ."""
        listing = {name: file_version(entry) for name, entry in self._folder.files().items()}
        for name, version in listing.items():
            if version != self._listing.get(name):
                self._changed_at[name] = self._clock()
                if self._listing.get(name):
                    self._seen_alive.add(name)
        self._listing = listing

    def is_done(self, name: str) -> bool:
        return any(marker in self._listing for marker in (_CLOSED, name + _DONE, name + _FAILED))

    def is_free(self, name: str) -> bool:
        if self.is_done(name) or name in self._held:
            return False
        return name not in self._listing or self._is_stale(name)

    def was_seen_alive(self, name: str) -> bool:
        return name in self._seen_alive and name in self._listing and not self._is_stale(name)

    def holds(self, name: str) -> bool:
        return name in self._held

    def take(self, name: str) -> bool:
        if not self.is_free(name):
            return False
        if name in self._listing:
            through_outage(self._folder.delete)(name)
        self._listing[name], self._changed_at[name] = "", self._clock()
        if taken := through_outage(self._folder.create)(name, self._heartbeat()):
            self._held.add(name)
        return taken

    def refresh(self) -> None:
        for name in list(self._held):
            self._folder.write(name, self._heartbeat())

    def finish(self, name: str, *, failed: bool = False) -> None:
        """Call once the unit's answers are saved."""
        marker = name + (_FAILED if failed else _DONE)
        self._folder.write(marker, b"")
        self._listing[marker] = ""
        self._held.discard(name)

    def reopen_failed(self) -> None:
        """A worker that starts gives units with failed requests another try."""
        for marker in [name for name in self._listing if name.endswith(_FAILED)]:
            for name in marker.removesuffix(_FAILED), marker:
                self._folder.delete(name)
                self._listing.pop(name, None)

    def release(self) -> None:
        self._folder.delete_all(self._held)
        self._held.clear()

    def release_leftovers(self) -> None:
        """Free what an earlier process of this owner left, without waiting for it to go stale."""
        self.look()
        for name in list(self._listing):
            if not name.endswith((_DONE, _FAILED)) and not self.is_done(name):
                with contextlib.suppress(FileNotFoundError):
                    if self._folder.read(name).startswith(f"{self._owner} ".encode()):
                        self._folder.delete(name)
                        del self._listing[name]

    def _is_stale(self, name: str) -> bool:
        return self._clock() - self._changed_at[name] >= STALE_SECONDS

    def _heartbeat(self) -> bytes:
        return f"{self._owner} {uuid.uuid4().hex}".encode()


def close_claims(folder: Folder) -> None:
    """The attempt is complete: every unit counts as done, and the claims are dropped."""
    if names := folder.files().keys() - {_CLOSED}:
        folder.write(_CLOSED, b"")
        folder.delete_all(names)
