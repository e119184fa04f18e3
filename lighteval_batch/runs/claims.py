"""Advisory claims on units. A unit done twice costs time, never correctness.

A claim is a file, which its holder rewrites to show that it is alive. All that a worker needs to
know of the others is in one listing:

7, 7.1, 7.2         the claims on unit 7. Each takes over from the one before
7.1.free            its holder gave that claim up
7.done, 7.failed    the unit's answers are saved
0-1.seen            this owner has begun to claim
"""

import contextlib
import time
import uuid
from collections.abc import Callable, Sequence

from lighteval_batch.runs.outages import through_outage
from lighteval_batch.storage.folder import Folder, in_parallel

STALE_SECONDS = 60
STANDBY = "standby"
_CLOSED = "closed"
_DONE, _FAILED, _FREE, _SEEN = _MARKERS = ".done", ".failed", ".free", ".seen"


class Claims:
    """One worker's view of an attempt's claims, with those that it holds.

    One thread may look and take while another refreshes and finishes.
    """

    def __init__(
        self, folder: Folder, owner: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._folder, self._owner, self._clock = folder, owner, clock
        self._held: dict[str, tuple[str, float]] = {}  # each one's file, and when it was written
        self._files: set[str] = set()
        self._done: set[str] = set()
        self._claim_counts: dict[str, int] = {}
        self._versions: dict[str, str] = {}
        self._changed_at: dict[str, float] = {}
        self._seen_alive: set[str] = set()
        self._looked_at = clock()

    @through_outage
    def look(self) -> None:
        """Lists the claims again, and notes which have changed.

        Staleness is judged on this process's clock alone: other machines' may differ.
        """
        listing, version_of = self._folder.versions()
        gone = self._files - listing
        self._done -= {file.removesuffix(_FAILED) for file in gone if file.endswith(_FAILED)}
        for file in listing if gone else listing - self._files:
            name, _, suffix = file.partition(".")
            if file.endswith((_DONE, _FAILED)):
                self._done.add(name)
            elif not file.endswith(_MARKERS):
                count = int(suffix) + 1 if suffix.isdecimal() else 1
                self._claim_counts[name] = max(count, self._claim_counts.get(name, 0))
        self._files, self._looked_at = listing, self._clock()
        for file in map(self._latest, self._claim_counts.keys() - self._done):
            if file in listing and (version := version_of(file)) != self._versions.get(file):
                if file in self._versions:
                    self._seen_alive.add(file)
                self._versions[file], self._changed_at[file] = version, self._clock()

    @property
    def owners(self) -> int:
        return sum(file.endswith(_SEEN) for file in self._files)

    @property
    def has_failures(self) -> bool:
        return any(file.endswith(_FAILED) for file in self._files)

    def is_done(self, name: str) -> bool:
        return name in self._done or _CLOSED in self._files

    def is_free(self, name: str) -> bool:
        if self.is_done(name) or self.holds(name):
            return False
        return name not in self._claim_counts or self._is_abandoned(self._latest(name))

    def was_seen_alive(self, name: str) -> bool:
        return self._latest(name) in self._seen_alive and not self.is_free(name)

    def pulse(self, name: str) -> bytes | None:
        """Reads a claim without a listing. What it returns changes for as long as its holder lives.

        It is None if the claim was given up, or cannot be read.
        """

        def content(file: str) -> bytes | None:
            with contextlib.suppress(FileNotFoundError):
                return self._folder.read(file)
            return None

        claim = self._latest(name)
        with contextlib.suppress(OSError):
            heartbeat, freed = in_parallel(content, [claim, claim + _FREE])
            return heartbeat if freed is None else None
        return None

    def was_taken_over(self, name: str) -> bool:
        """Tells whether a unit had an earlier holder, which may have saved some of its answers."""
        return self._claim_counts[name] > 1

    def holds(self, name: str) -> bool:
        return name in self._held

    def take(self, names: Sequence[str]) -> list[str]:
        """Claims these units, and returns those that no other worker got first."""
        free = list(filter(self.is_free, names))
        if free and self._owner + _SEEN not in self._files:
            through_outage(self._mark)([self._owner + _SEEN])
        in_parallel(self._take, free)
        return list(filter(self.holds, free))

    def refresh(self) -> None:
        # Idle workers exit once they see the standby's claim change, so that one is always due.
        due, held = self._clock() - STALE_SECONDS / 6, list(self._held.items())
        in_parallel(self._rewrite, [name for name, (_, at) in held if at <= due or name == STANDBY])

    def show_alive(self, name: str) -> None:
        """Rewrites a claim that it holds ahead of `refresh`, which makes up for a failure."""
        with contextlib.suppress(OSError):
            self._rewrite(name)

    def finish(self, names: Sequence[str], *, failed: bool = False) -> None:
        """Marks units as done or failed. Call it once their answers are saved."""
        self._mark([name + (_FAILED if failed else _DONE) for name in names])
        self._done.update(names)
        for name in names:
            self._held.pop(name, None)

    def reopen_failed(self) -> None:
        """Gives units with failed requests another try. A worker does this as it starts."""
        failed = [file.removesuffix(_FAILED) for file in self._files if file.endswith(_FAILED)]
        self._mark([self._latest(name) + _FREE for name in failed])
        self._folder.delete_all(name + _FAILED for name in failed)
        self._files -= {name + _FAILED for name in failed}
        self._done.difference_update(failed)

    def release(self) -> None:
        held = [file for name, (file, _) in self._held.items() if not self.is_done(name)]
        self._mark([file + _FREE for file in held])
        self._held.clear()

    def release_leftovers(self) -> None:
        """Free what an earlier process of this owner left, without waiting for it to go stale."""
        self.look()
        if self._owner + _SEEN in self._files:
            live = [n for n in self._claim_counts if not (self.is_done(n) or self.is_free(n))]
            in_parallel(self._give_up_if_own, live)

    def _take(self, name: str) -> None:
        count = self._claim_counts.get(name, 0)
        file = _claim_file(name, count)
        if through_outage(self._folder.create)(file, self._heartbeat()):
            self._held[name] = file, self._clock()
        self._claim_counts[name], self._changed_at[file] = count + 1, self._clock()

    def _rewrite(self, name: str) -> None:
        file, _ = self._held[name]
        self._folder.write(file, self._heartbeat())
        self._held[name] = file, self._clock()

    def _give_up_if_own(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            if self._folder.read(self._latest(name)).startswith(f"{self._owner} ".encode()):
                self._mark([self._latest(name) + _FREE])

    def _mark(self, markers: list[str]) -> None:
        in_parallel(self._folder.touch, markers)
        self._files = self._files.union(markers)  # anew, since another thread may be reading it

    def _latest(self, name: str) -> str:
        return _claim_file(name, self._claim_counts.get(name, 1) - 1)

    def _is_abandoned(self, file: str) -> bool:
        unchanged = self._looked_at - self._changed_at.setdefault(file, self._clock())
        return file + _FREE in self._files or unchanged >= STALE_SECONDS

    def _heartbeat(self) -> bytes:
        return f"{self._owner} {uuid.uuid4().hex}".encode()


def _claim_file(name: str, takeovers: int) -> str:
    return f"{name}.{takeovers}" if takeovers else name


def close_claims(folder: Folder) -> None:
    """Drops the claims of a complete attempt, after which every unit counts as done."""
    if names := folder.versions()[0] - {_CLOSED}:
        folder.touch(_CLOSED)
        folder.delete_all(names)
