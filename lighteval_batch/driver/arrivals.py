"""Notices the checkpoints that a trainer writes, rewrites and deletes, from listings alone."""

import time
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from lighteval_batch.cache.keys import short_hash
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.steps import training_step
from lighteval_batch.errors import InputError
from lighteval_batch.models.checkpoints import model_files_among
from lighteval_batch.plan.pinning import Candidate, candidates_of
from lighteval_batch.storage.folder import Folder, file_version, in_parallel

# A checkpoint can look whole between two of its files, so it must first stay as it is this long.
SETTLE_SECONDS = 3
# Of each kind, so that a poll takes no longer in a long run. The others get their turn later.
FOLDERS_PER_POLL = 16


@dataclass(frozen=True)
class _Sighting:
    """How a checkpoint's folder looked, and when it was first and last seen so."""

    signature: str
    first: float
    last: float


class Arrivals:
    """What a manifest's globs matched at the last poll, by name."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._sightings: dict[str, _Sighting] = {}
        self.present: dict[str, Candidate] = {}  # the newest first
        self.changed_at = time.monotonic()

    def poll(self, *handled: Mapping[str, str], busy: Collection[str] = ()) -> list[str]:
        """Lists the checkpoints again, and returns those that are due, the newest first.

        Each of `handled` has the signatures of some that need nothing until they change.
        """
        self.present = _newest_first(candidates_of(self._manifest, may_be_none=True))
        self._sightings = {n: seen for n, seen in self._sightings.items() if n in self.present}
        chosen = self._due(handled, busy)[:FOLDERS_PER_POLL]
        for signatures in handled:
            names = (name for name in self.present if name in signatures)
            chosen += sorted(names, key=self._last_look)[:FOLDERS_PER_POLL]
        found = in_parallel(_signature, [self.present[name] for name in chosen])
        for name, signature in zip(chosen, found, strict=True):
            self._note(name, signature)
        if due := self._due(handled, busy):
            self.changed_at = time.monotonic()
        return due

    def signature(self, name: str) -> str:
        return self._sightings[name].signature

    def has_settled(self, name: str) -> bool:
        seen = self._sightings.get(name)
        return seen is not None and seen.last - seen.first >= SETTLE_SECONDS

    def _due(self, handled: tuple[Mapping[str, str], ...], busy: Collection[str]) -> list[str]:
        def is_handled(name: str) -> bool:
            known = [signatures[name] for signatures in handled if name in signatures]
            return self.signature(name) in known if name in self._sightings else bool(known)

        return [name for name in self.present if name not in busy and not is_handled(name)]

    def _last_look(self, name: str) -> float:
        return self._sightings[name].last if name in self._sightings else -1

    def _note(self, name: str, signature: str) -> None:
        now, earlier = time.monotonic(), self._sightings.get(name)
        first = earlier.first if earlier and earlier.signature == signature else now
        self._sightings[name] = _Sighting(signature, first, now)


def _newest_first(candidates: list[Candidate]) -> dict[str, Candidate]:
    counts = Counter(candidate.entry.name for candidate in candidates)
    if twice := next((name for name, count in counts.items() if count > 1), None):
        raise InputError(f"Two models are named {twice}. To watch them, give each its own name.")
    ranked = [
        replace(candidate, priority=training_step(candidate.entry.name) or place)
        for place, candidate in enumerate(candidates)
    ]
    return {c.entry.name: c for c in sorted(ranked, key=lambda c: c.priority)[::-1]}


def _signature(candidate: Candidate) -> str:
    """Hashes a folder's listing. A log that grows beside the model does not change it."""
    if not candidate.is_from_glob:
        return "fixed"
    config = candidate.entry.model_args
    try:
        files = Folder("/".join(filter(None, [config.model_name, config.subfolder]))).files()
    except PermissionError:
        return "unreadable"  # planning names it, and it stops no other
    versions = [file_version(files[name]) for name in model_files_among(files)]
    return short_hash([sorted(files), versions])
