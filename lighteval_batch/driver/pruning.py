"""Finds and deletes the attempts and plans in a runs folder that nothing uses any more."""

import contextlib
import logging
import re
import time
from collections import defaultdict
from pathlib import Path

from lighteval_batch.cache.upkeep import written_at
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.errors import EvaluationError, describe
from lighteval_batch.executors.selection import cluster_of
from lighteval_batch.merge.usage import has_results, resumed_attempts
from lighteval_batch.runs.attempt import ATTEMPT_FILE, PLAN_FILE, Attempt, runs_folder
from lighteval_batch.runs.records import Pointer
from lighteval_batch.runs.units import REQUESTS_FILE
from lighteval_batch.runs.work_queue import LEAD_FILE
from lighteval_batch.storage.folder import in_parallel

logger = logging.getLogger(__name__)

type Key = tuple[str, str]  # of an attempt: its run id and date
QUIET_SECONDS = 3600  # what was written since may belong to a live process
_IN_ATTEMPT = re.compile(r"([^/]+)/attempts/(\d{4}-[\d.T-]+)/.+")
_LAUNCH_POINTER = re.compile(r"(.+)\.[0-9a-f]{16}\.json")
_PLAN_FILES = PLAN_FILE, REQUESTS_FILE, "manifest.yaml"


class Pruning:
    """One listing of a runs folder, and what can go from it. Only listed files are deleted."""

    def __init__(self, manifest: Manifest, older_than_days: float) -> None:
        self._runs = runs_folder(manifest)
        limit = time.time() - max(older_than_days * 86400, QUIET_SECONDS)
        self._is_recent = {name: written_at(f) > limit for name, f in self._runs.walk().items()}
        self._files: defaultdict[Key, list[str]] = defaultdict(list)
        for name in self._is_recent:
            if found := _IN_ATTEMPT.fullmatch(name):
                self._files[found[1], found[2]].append(name)
        self._pointers = {
            name: set(Pointer.read(self._runs, name).attempts)
            for name in self._is_recent
            if re.fullmatch(r"[^./][^/]*\.json", name)
        }
        self.unused = sorted(self._files.keys() - self._kept())

    def delete(self) -> None:
        """Deletes pointers first and records next, so that no command finds half an attempt."""
        runs, unused = self._runs, set(self.unused)
        runs.delete_all(name for name, named in self._pointers.items() if named & unused)
        names = [name for key in unused for name in self._files[key]]
        runs.delete_all(name for name in names if name.endswith(f"/{ATTEMPT_FILE}"))
        runs.delete_all(name for name in names if not name.endswith(f"/{ATTEMPT_FILE}"))
        for run_id in {run_id for run_id, _ in unused}:
            plan = [f"{run_id}/{name}" for name in _PLAN_FILES]
            # Listed anew: an attempt may have been opened meanwhile.
            if not any(map(self._is_recent.get, plan)) and not (runs / f"{run_id}/attempts").walk():
                for name in plan:  # in order: without plan.json, the rest is written again
                    runs.delete(name)
        if runs.is_local:
            folders = {folder for name in names for folder in Path(name).parents[:-1]}
            for folder in sorted(folders, reverse=True):
                with contextlib.suppress(OSError):  # it holds something
                    (runs.path / folder).rmdir()

    def _kept(self) -> set[Key]:
        kept = {key for key, names in self._files.items() if any(map(self._is_recent.get, names))}
        for name, named in self._pointers.items():
            of_launch = _LAUNCH_POINTER.fullmatch(name)
            is_latest = not (of_launch and f"{of_launch[1]}.json" in self._pointers)
            if is_latest or self._is_recent[name]:
                kept |= named
        live = set(filter(self._may_have_jobs, self._files.keys() - kept))
        kept |= live
        # A launch's jobs find their attempts through its pointer, which needs them all.
        kept.update(*(named for named in self._pointers.values() if named & live))
        new = set(kept)
        while new := set().union(*in_parallel(self._needed_by, new)) - kept:
            kept |= new
        return kept

    def _may_have_jobs(self, key: Key) -> bool:
        """Tells whether the scheduler has live jobs for an attempt or its lead, or cannot say."""
        try:
            return any(
                job.is_live
                for attempt in map(self._attempt, {key} | self._lead(key))
                if attempt.is_stored and (cluster := cluster_of(attempt))
                for job in cluster.states(attempt)
            )
        except (OSError, EvaluationError) as error:
            logger.warning("%s is kept: %s", self._attempt(key).folder.url, describe(error))
            return True

    def _needed_by(self, key: Key) -> set[Key]:
        """Returns an attempt's lead, rounds and rivals, and those whose cost it is to report."""
        attempt = self._attempt(key)
        if not attempt.is_stored:
            return set()
        needed = attempt.with_rounds()
        if attempt.is_round:
            asking = {other for other in self._files if other[1] == attempt.date}
            return asking | self._lead(key)
        if not has_results(attempt):
            needed += resumed_attempts(attempt) + attempt.entrants()
        return {(other.run_id, other.date) for other in needed} | self._lead(key)

    def _lead(self, key: Key) -> set[Key]:
        name = f"{key[0]}/attempts/{key[1]}/{LEAD_FILE}"
        if name not in self._is_recent:
            return set()
        run_id, _, date = self._runs.read(name).decode().strip().partition(" ")
        return {(run_id, date)} & self._files.keys()

    def _attempt(self, key: Key) -> Attempt:
        return Attempt(self._runs / key[0], key[1])
