"""A run's folder: one model's plan, and each attempt to answer it.

runs/{name}.json                               the pointer to a manifest's latest attempt
runs/{run_id}/plan.json, requests.parquet      the plan and its units
runs/{run_id}/manifest.yaml                    with every revision pinned
runs/{run_id}/attempts/{date}/attempt.json     with claims/, workers/ and any queue/ beside it
runs/{run_id}/attempts/{date}/merges/{date}    the date of the results that follow this date's
"""

import contextlib
import math
import os
import re
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Self

from lighteval_batch.cache.keys import short_hash
from lighteval_batch.cache.standards import Standard
from lighteval_batch.cache.store import model_cache
from lighteval_batch.config.manifest import Manifest, ModelEntry
from lighteval_batch.config.outputs import SERVICES, Target
from lighteval_batch.config.policy.stored_code import refuse_more_code
from lighteval_batch.errors import EvaluationError, InputError
from lighteval_batch.runs.claims import Claims
from lighteval_batch.runs.records import (
    AttemptRecord,
    Decision,
    Plan,
    Pointer,
    Skipped,
    WorkerStatus,
)
from lighteval_batch.storage.folder import Folder, in_parallel, safe_name
from lighteval_batch.tasks.task import Task

DATE_FORMAT = "%Y-%m-%dT%H-%M-%S.%f"
PLAN_FILE = "plan.json"
ATTEMPT_FILE = "attempt.json"
_DECISION_FILE = "decision.json"
ROUNDS_FILE = "judging"  # the run id of each of an attempt's rounds, one on a line


class Attempt:
    """One try at answering a run's plan: its settings, its claims and its workers' statuses."""

    def __init__(self, run: Folder, date: str) -> None:
        self.run, self.date = run, date
        self.folder = run / f"attempts/{date}"
        self.claims = self.folder / "claims"
        self.workers = self.folder / "workers"
        self._merges = self.folder / "merges"
        self._decision: Decision | None = None

    @classmethod
    def at(cls, url: str) -> Self:
        """Opens an attempt by its URL, or by a run's, which stands for its latest attempt."""
        folder = Folder(url)
        if folder.exists(ATTEMPT_FILE):
            run_url, _, date = folder.url.rsplit("/", 2)
            return cls(Folder(run_url), date)
        for date in reversed((folder / "attempts").folders()):
            if folder.exists(f"attempts/{date}/{ATTEMPT_FILE}"):
                return cls(folder, date)
        raise InputError(f"{url} is neither a manifest nor a run. Runs are in <output_dir>/runs/.")

    @property
    def run_id(self) -> str:
        return self.run.url.rpartition("/")[2]

    @property
    def tag(self) -> str:
        """The start of the names of the parts that its workers write."""
        return short_hash([self.run_id, self.date])[:12]

    @property
    def is_stored(self) -> bool:
        return self.folder.exists(ATTEMPT_FILE)

    @cached_property
    def record(self) -> AttemptRecord:
        return AttemptRecord.read(self.folder, ATTEMPT_FILE)

    @cached_property
    def plan(self) -> Plan:
        return Plan.read(self.run, PLAN_FILE)

    @cached_property
    def manifest(self) -> Manifest:
        return relocated(self.record.manifest, self.run)

    def hold_to(self, trusted: Manifest) -> None:
        """Lets the stored settings run nothing, here or in a new job, that `trusted` does not."""
        refuse_more_code(self.manifest, trusted, stored_sources=self.record.code_sources)
        self.manifest = self.manifest.model_copy(update={"executor": trusted.executor})

    def hold_to_lead(self, lead: "Attempt") -> None:
        """Lets a queued attempt do nothing that its lead, which the jobs were sent for, may not."""
        refuse_more_code(
            self.manifest,
            lead.manifest,
            stored_sources=self.record.code_sources,
            trusted_sources=lead.record.code_sources,
        )
        if self.cache_dir != lead.cache_dir:
            raise InputError(f"{self.folder.url} has another cache than its jobs. Plan it again.")

    def sibling(self, run_id: str, date: str) -> "Attempt":
        """Returns another attempt in the same output folder."""
        return Attempt(Folder(f"{self.run.url.rpartition('/')[0]}/{safe_name(run_id)}"), date)

    @property
    def standard(self) -> Standard:
        return self.record.pins.standard(self.model.model_args)

    @property
    def model(self) -> ModelEntry:
        return self.manifest.models[0]

    @property
    def cache_dir(self) -> str:
        return self.manifest.cache_dir_of(self.model)

    @cached_property
    def model_cache(self) -> Folder:
        return model_cache(self.cache_dir, self.model.name, self.record.model_hash)

    @property
    def shards(self) -> int:
        """The number of shards to start, which is no more than there is work for."""
        most, replicas = self.model.shards or self.manifest.shards, self.model.model_args.dp_size
        return min(most, -(-len(self.record.pending_units) // replicas))

    def work_is_over(self, *, up_to: float = math.inf, is_failure_over: bool = True) -> bool:
        """Tells whether every unit was worked on, or every one up to a round of `stop_early`.

        Whether all were answered is for merge to say.
        """
        units = self.record.pending_units
        if self.record.question:
            if self.has_stopped:
                return True
            units = [unit for unit in units if self.plan.units[unit].round <= up_to]
        claims = Claims(self.claims, owner="")
        claims.look()
        if claims.has_failures and not is_failure_over:
            return False
        return all(claims.is_done(str(unit)) for unit in units)

    @property
    def decision(self) -> Decision | None:
        """Where it ends, once that is decided. An attempt with no question has none."""
        if not self._decision and self.record.question and self.folder.exists(_DECISION_FILE):
            self._decision = Decision.read(self.folder, _DECISION_FILE)
        return self._decision

    @property
    def rounds(self) -> range:
        """The rounds of its plan that count: all, unless it has stopped early."""
        return range(decision.last_round + 1 if (decision := self.decision) else sys.maxsize)

    @property
    def has_stopped(self) -> bool:
        return bool((decision := self.decision) and decision.stopped)

    @property
    def is_undecided(self) -> bool:
        return bool(self.record.question and not self.decision)

    def decide(self, decision: Decision) -> None:
        decision.write(self.folder, _DECISION_FILE)
        self._decision = decision

    @property
    def raced(self) -> tuple[str, str] | None:
        """The row and metric of the score on which it races other models, if it does."""
        question, settings = self.record.question, self.manifest.stop_early
        is_race = settings and settings.goal == "best"
        return (question.key, question.metric) if question and is_race else None

    def entrants(self) -> list["Attempt"]:
        """Returns all attempts of its race in their order, or else only itself."""
        dated = self.record.question.entrants if self.record.question else []
        own = self.run_id, self.date
        return [self if entrant == own else self.sibling(*entrant) for entrant in dated] or [self]

    def results_date(self) -> str:
        """Returns the date of its results: its own, until a merge finds that the scores changed."""
        date, superseded = self.date, set(self._merges.files())
        while date in superseded:
            superseded.remove(date)
            date = self._merges.read(date).decode() or date
        return date

    def supersede(self, date: str) -> str:
        """Returns the date of the results after those of `date`, the same for all mergers."""
        earliest = datetime.strptime(date, DATE_FORMAT).replace(tzinfo=UTC) + timedelta(
            seconds=1e-3
        )
        proposed = max(datetime.now(UTC), earliest).strftime(DATE_FORMAT)
        if not self._merges.create(date, proposed.encode()) and not self._merges.read(date):
            self._merges.write(
                date, proposed.encode()
            )  # on a disk without links, a kill left it empty
        return self._merges.read(date).decode()

    @property
    def is_round(self) -> bool:
        """Whether it answers a `Round` of another attempt, and so has no results of its own."""
        return self.record.is_judging

    def note_round(self, asked: "Attempt") -> None:
        """Stores which attempt answers one of its rounds, so that other commands find its jobs."""
        run_ids = dict.fromkeys(known.run_id for known in [*self.with_rounds()[1:], asked])
        self.folder.write(ROUNDS_FILE, "\n".join(run_ids).encode())

    def with_rounds(self) -> list["Attempt"]:
        """Returns this attempt, then those of the rounds that its merge has asked for."""
        if not self.folder.exists(ROUNDS_FILE):
            return [self]
        run_ids = self.folder.read(ROUNDS_FILE).decode().split()
        return [self, *(self.sibling(run_id, self.date) for run_id in run_ids)]

    def statuses(self) -> list[WorkerStatus]:
        return list(filter(None, self.status_files()))

    def status_files(self) -> list[WorkerStatus | None]:
        """Reads each worker's status. An unreadable one is None, since no score rests on it."""

        def read(name: str) -> WorkerStatus | None:
            with contextlib.suppress(OSError, EvaluationError):
                return WorkerStatus.read(self.workers, name)
            return None

        return in_parallel(read, sorted(self.workers.files()))


@dataclass
class Launch:
    """The attempts that were opened together, one for each model of a manifest."""

    attempts: list[Attempt]
    skipped: list[Skipped] = field(default_factory=list)
    tasks: list[Task] | None = None  # spares merge from loading them again
    kept: set[str] = field(default_factory=set)  # the run ids of checkpoints with earlier results

    @property
    def pending(self) -> list[Attempt]:
        """The attempts that the cache did not answer whole."""
        return [a for a in self.attempts if a.run_id not in self.kept and a.record.pending_units]


@dataclass(frozen=True)
class Round:
    """What is still to be asked, and of which model, before an attempt can have results.

    Merge returns it, and the driver plans it and has it answered like any attempt.
    """

    model: ModelEntry
    tasks: list[Task]


def units_by_task(plan: Plan) -> dict[str, list[int]]:
    indexes = defaultdict(list)
    for index, unit in enumerate(plan.units):
        indexes[unit.task].append(index)
    return indexes


def runs_folder(manifest: Manifest) -> Folder:
    return Folder(manifest.output_dir) / "runs"


def pointer_to(launch: Launch, manifest: Manifest) -> Pointer:
    dated = [(attempt.run_id, attempt.date) for attempt in launch.attempts]
    return Pointer(
        fingerprint=fingerprint(manifest),
        attempts=dated,
        skipped=launch.skipped,
        kept=sorted(launch.kept),
    )


def pointer_name(manifest: Manifest, launch_id: str = "") -> str:
    """Names the file that points to the manifest's latest attempts, or to one launch's."""
    suffix = launch_id and f".{short_hash([launch_id, fingerprint(manifest)])}"
    return f"{safe_name(manifest.name)}{suffix}.json"


def latest_attempts(
    manifest: Manifest, launch_id: str = "", *, allow_edited: bool = False
) -> Launch | None:
    """Returns a manifest's latest attempts, or None if it was not planned as it now stands."""
    runs, name = runs_folder(manifest), pointer_name(manifest, launch_id)
    if not runs.exists(name):
        return None
    pointer = Pointer.read(runs, name)
    if not allow_edited and pointer.fingerprint != fingerprint(manifest):
        return None
    attempts = [Attempt(runs / run_id, date) for run_id, date in pointer.attempts]
    intact = all(in_parallel(lambda attempt: attempt.is_stored, attempts))
    return Launch(attempts, pointer.skipped, kept=set(pointer.kept)) if intact else None


def fingerprint(manifest: Manifest) -> str:
    """Hashes what a manifest asks for, apart from where it runs."""
    # Without defaults, so that a release with a new key still finds its predecessor's runs.
    placement: dict[str, Any] = dict.fromkeys(["shards", "executor", "prices"], True)
    placement["models"] = {"__all__": {"shards"}}
    return short_hash(manifest.model_dump(mode="json", exclude=placement, exclude_defaults=True))


def output_dir_of(run: Folder) -> str:
    """Returns the folder around a run's `runs` folder, or the run's own if it is in none."""
    return re.sub(r"/runs/[^/]+$", "", run.url)


def relocated(manifest: Manifest, run: Folder) -> Manifest:
    """Returns the manifest of a run that was copied or moved, so that it writes where it now is.

    What was in output_dir moves with it. Exports to files outside it are left out.
    """
    old, new = Folder(manifest.output_dir), Folder(output_dir_of(run))
    if old.url == new.url or _identity(old) == _identity(new):
        return manifest

    def moved(place: str) -> str | None:
        is_inside = f"{place}/".startswith(f"{old.url}/")
        return new.url + place.removeprefix(old.url) if is_inside else None

    exports = [
        str(Target(kind, new_place))
        for kind, place in map(Target.parse, manifest.exports)
        if (new_place := place if kind in SERVICES else moved(place)) is not None
    ]
    cache_dir = moved(manifest.cache_dir or "")
    if not (cache_dir and Folder(cache_dir).folders()):
        cache_dir = manifest.cache_dir
    places = {"output_dir": new.url, "cache_dir": cache_dir, "exports": exports}
    return manifest.model_copy(update=places)


def _identity(folder: Folder) -> tuple[object, str]:
    """Returns a value that is the same for every spelling of a folder."""
    return folder.fs.protocol, os.path.realpath(folder.path) if folder.is_local else folder.path
