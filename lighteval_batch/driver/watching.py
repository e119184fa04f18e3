"""`watch`: evaluates each checkpoint of a training run as it appears, the newest first."""

import logging
import math
import time
from collections import Counter
from dataclasses import dataclass
from itertools import compress

from pydantic import BaseModel

from lighteval_batch.analysis.exports.exporters import check_installed
from lighteval_batch.cache.keys import short_hash
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.parsing.text import natural_order
from lighteval_batch.driver.arrivals import SETTLE_SECONDS, Arrivals
from lighteval_batch.driver.loop import RunSummary, attach, merge_each, open_refereed
from lighteval_batch.driver.refereeing import RefereedWorkers
from lighteval_batch.errors import EvaluationError, IncompleteError, InputError, describe
from lighteval_batch.executors.cluster import Cluster, SchedulerError
from lighteval_batch.executors.selection import open_cluster
from lighteval_batch.merge.merger import Merged, stored_results
from lighteval_batch.plan.planner import Planner
from lighteval_batch.results.paths import results_path
from lighteval_batch.results.score_table import headline
from lighteval_batch.runs.attempt import (
    Attempt,
    Launch,
    fingerprint,
    pointer_name,
    pointer_to,
    runs_folder,
)
from lighteval_batch.runs.records import Pointer, Record, Skipped, task_digest
from lighteval_batch.storage.folder import Folder, in_parallel, safe_name

logger = logging.getLogger(__name__)

# Planning reads a checkpoint's weights, so a backlog is planned as it is worked off.
MOST_OPEN = 16
TRIES = 3  # of a checkpoint whose jobs die without a word
SECOND_LOOK_SECONDS = 600  # at one that could not be planned, since storage may have failed


class Evaluated(BaseModel):
    """A checkpoint that has results, and how its folder looked then."""

    signature: str
    run_id: str
    date: str
    standing: tuple[float, str] | None = None  # in a race, if whole: its signed score and results


class Progress(Record):
    """The checkpoints that a watch has evaluated, by name, so that it resumes without a look."""

    fingerprint: str  # of the manifest and its tasks
    checkpoints: dict[str, Evaluated] = {}


@dataclass(frozen=True)
class _Failure:
    """Why a checkpoint has no results. It is taken again once its folder changes."""

    signature: str
    reason: str
    expires_at: float = math.inf


def watch(manifest: Manifest, every: float, until_idle: float | None = None) -> RunSummary:
    """Follows a manifest's globs, until nothing was new for `until_idle` seconds or for ever."""
    if not any(model.model_args.is_sweep for model in manifest.models):
        raise InputError("watch needs a model_name with a glob, such as checkpoints/step-*.")
    check_installed(manifest.exports)
    cluster = open_cluster(manifest)
    with open_refereed(cluster) as workers:
        return Watcher(manifest, cluster, workers).follow(every, until_idle)


def _standing(attempt: Attempt, merged: Merged) -> tuple[float, str] | None:
    question = attempt.record.question
    if not question or attempt.has_stopped:
        return None
    scores = merged.file.content.results
    parts = [
        (scores[task].get(metric), share)
        for task, shares in question.shares.items()
        for metric, share in shares.items()
    ]
    if any(score is None for score, _ in parts):
        return None
    return question.sign * sum((score or 0) * share for score, share in parts), merged.results_url


class Watcher:
    """Takes checkpoints from their arrival to their results."""

    def __init__(
        self, manifest: Manifest, cluster: Cluster | None, workers: RefereedWorkers
    ) -> None:
        self._manifest, self._cluster, self._workers = manifest, cluster, workers
        self._planner, self._arrivals = Planner(manifest), Arrivals(manifest)
        self._runs, self._file = runs_folder(manifest), f"{safe_name(manifest.name)}.watched"
        workers.tasks = self._planner.tasks
        self._progress = self._stored_progress()
        self._done = self._progress.checkpoints
        self._latest = self._latest_attempts()
        self._open: dict[Attempt, str] = {}  # with the signature of each
        self._kept = {done.run_id for done in self._done.values()}
        self._due: list[str] = []
        self._failures: dict[str, _Failure] = {}
        self._tries: Counter[str] = Counter()
        self._summary = RunSummary()

    def follow(self, every: float, until_idle: float | None) -> RunSummary:
        self._attach()
        logger.info("Watching. %d checkpoints have results.", len(self._done))
        next_poll = 0.0
        while True:
            try:
                if (now := time.monotonic()) >= next_poll:
                    self.poll()
                    idle_at = self._arrivals.changed_at + (until_idle or 0)
                    is_idle = until_idle is not None and not (self._open or self._due)
                    if is_idle and now >= idle_at:
                        return self._summed_up()
                    pause = min(every, SETTLE_SECONDS) if self._due else every
                    next_poll = min(time.monotonic() + pause, idle_at if is_idle else math.inf)
                while self._merge_ended():  # all of them, while the GPUs are free for a judge
                    next_poll = 0
            except (OSError, SchedulerError) as error:
                if isinstance(error, SchedulerError) and not self._done:
                    raise  # nothing has worked yet, so it is more likely a mistake than an outage
                logger.warning("Still watching: %s", describe(error))
                next_poll = time.monotonic() + max(every, SETTLE_SECONDS)
            pause = max(next_poll - time.monotonic(), 0)
            (self._workers.go_on if self._open else time.sleep)(pause)

    def poll(self) -> None:
        """Looks at the globs, and starts on the checkpoints that are whole."""
        arrivals, now = self._arrivals, time.monotonic()
        self._failures = {name: f for name, f in self._failures.items() if f.expires_at > now}
        busy = {attempt.model.name for attempt in self._open}
        before = [*self._due, *self._failures]
        self._due = arrivals.poll(
            {name: done.signature for name, done in self._done.items()},
            {name: failure.signature for name, failure in self._failures.items()},
            busy=busy,
        )
        gone = dict.fromkeys(name for name in before if name not in arrivals.present)
        for name in gone:
            self._start_over(name)
            if name not in self._done:
                logger.warning("%s was skipped: It was deleted before it had results.", name)
        if gone:
            self._point()
        newest = max((attempt.record.priority for attempt in self._open), default=0)
        whole = list(filter(arrivals.has_settled, self._due))
        room = MOST_OPEN - len(self._open)
        if self._manifest.is_race and not self._best_so_far():
            whole = [] if self._open else whole[:1]  # the others need it to race against
        if taken := [
            name
            for place, name in enumerate(whole)
            if place < room or arrivals.present[name].priority > newest
        ]:
            self._start(taken)

    def _start(self, names: list[str]) -> None:
        arrivals = self._arrivals
        launch = self._planner.write_plans([arrivals.present[name] for name in names])
        self._planner.open(
            Launch(launch.attempts, kept=launch.kept),
            is_beside_others=True,
            incumbent=self._best_so_far(),
        )
        self._due = [name for name in self._due if name not in names]
        for name in names:
            self._start_over(name)
        for skipped in launch.skipped:
            signature, expiry = arrivals.signature(skipped.model), SECOND_LOOK_SECONDS
            failure = _Failure(signature, skipped.reason, time.monotonic() + expiry)
            self._failures[skipped.model] = failure
        for attempt in launch.attempts:
            self._latest[attempt.model.name] = attempt.run_id, attempt.date
            self._kept.discard(attempt.run_id)
        self._kept |= launch.kept
        self._point()
        for attempt in launch.pending:
            logger.info(
                "%s: %d requests to answer", attempt.model.name, attempt.record.missing_requests
            )
        self._open |= {a: arrivals.signature(a.model.name) for a in launch.attempts}
        self._workers.submit(launch.pending)

    def _attach(self) -> None:
        """Takes over the attempts whose jobs an earlier watch or run has left live."""
        if live := self._cluster and attach(self._manifest, self._cluster):
            # With no signature: once it has results, it is planned again in case it has changed.
            self._open = dict.fromkeys(live.pending, "")
            self._kept -= {attempt.run_id for attempt in self._open}
            self._workers.attach(list(self._open))

    def _merge_ended(self) -> bool:
        """Merges an attempt whose work has ended, and returns whether there was one."""
        if not (attempt := next(filter(self._workers.has_ended, self._open), None)):
            return False
        name, signature = attempt.model.name, self._open.pop(attempt)
        launch = Launch([attempt], tasks=self._planner.tasks, kept=self._kept)
        outcome = merge_each([attempt], launch, self._cluster)
        self._arrivals.changed_at = time.monotonic()
        if not outcome.merged:
            self._note_failure(attempt, signature, outcome.errors[0])
            return True
        [merged] = outcome.merged
        logger.info("%s: %s. Results: %s", name, headline(merged.file.content), merged.results_url)
        for error in outcome.errors:
            logger.error("%s", error)
        self._summary.errors += outcome.errors
        self._summary.comparisons += outcome.comparisons
        del self._tries[name]
        self._done[name] = Evaluated(
            signature=signature,
            run_id=attempt.run_id,
            date=attempt.date,
            standing=_standing(attempt, merged) if self._manifest.is_race else None,
        )
        self._kept.add(attempt.run_id)
        self._progress.write(self._runs, self._file)
        self._point()
        return True

    def _note_failure(self, attempt: Attempt, signature: str, error: EvaluationError) -> None:
        """Leaves a checkpoint due if its jobs died or made progress, and else gives it up."""
        name, statuses = attempt.model.name, attempt.statuses()
        self._tries[name] += 1
        is_at_fault = any(s.errors for s in statuses) and not any(s.answered for s in statuses)
        if isinstance(error, IncompleteError) and not is_at_fault and self._tries[name] < TRIES:
            logger.warning("%s\nIt is taken again.", error)
            self._due.append(name)
        else:
            logger.error("%s", error)
            self._failures[name] = _Failure(signature, str(error))
            del self._tries[name]

    def _start_over(self, name: str) -> None:
        """Forgets a checkpoint's failure and its unfinished attempt, but not one with results."""
        self._failures.pop(name, None)
        self._latest.pop(name, None)
        if done := self._done.get(name):
            self._latest[name] = done.run_id, done.date

    def _best_so_far(self) -> str:
        """Returns the URL of a race's best whole results, or nothing until there are any."""
        return max((d.standing for d in self._done.values() if d.standing), default=(0, ""))[1]

    def _skipped(self) -> list[Skipped]:
        return [Skipped(model=name, reason=f.reason) for name, f in self._failures.items()]

    def _point(self) -> None:
        """Records its attempts as the manifest's latest, for `status`, `cancel` and `run`."""
        attempts = [Attempt(self._runs / run_id, date) for run_id, date in self._latest.values()]
        pointer = pointer_to(Launch(attempts, self._skipped(), kept=self._kept), self._manifest)
        pointer.write(self._runs, pointer_name(self._manifest))

    def _latest_attempts(self) -> dict[str, tuple[str, str]]:
        """Returns the run id and date of each checkpoint's latest attempt, by its name."""
        latest = {name: (done.run_id, done.date) for name, done in self._done.items()}
        if self._runs.exists(name := pointer_name(self._manifest)):
            pointer = Pointer.read(self._runs, name)
            if pointer.fingerprint == fingerprint(self._manifest):
                known = set(latest.values())
                others = [pair for pair in pointer.attempts if pair not in known]
                names = in_parallel(lambda pair: self._name_of(*pair), others)
                latest |= {name: pair for name, pair in zip(names, others, strict=True) if name}
        return latest

    def _name_of(self, run_id: str, date: str) -> str | None:
        attempt = Attempt(self._runs / run_id, date)
        return attempt.model.name if attempt.is_stored else None

    def _stored_progress(self) -> Progress:
        manifest, tasks = self._manifest, self._planner.tasks
        digests = [task_digest(task, m.model_args) for m in manifest.models for task in tasks]
        fresh = Progress(fingerprint=short_hash([fingerprint(manifest), digests]))
        stored = Progress.read(self._runs, self._file) if self._runs.exists(self._file) else fresh
        if stored.fingerprint == fresh.fingerprint:
            listed = list(stored.checkpoints.items())
            are_there = in_parallel(lambda item: self._has_results(*item), listed)
            fresh.checkpoints = dict(compress(listed, are_there))
        return fresh

    def _has_results(self, name: str, done: Evaluated) -> bool:
        attempt = Attempt(self._runs / done.run_id, done.date)
        path = results_path(self._manifest, name, attempt.results_date())
        return attempt.is_stored and Folder(self._manifest.output_dir).exists(path)

    def _summed_up(self) -> RunSummary:
        def read(name: str) -> Merged | None:
            done = self._done[name]
            attempt = Attempt(self._runs / done.run_id, done.date)
            if not attempt.is_stored:
                return None
            self._summary.raced = self._summary.raced or attempt.raced
            return stored_results(attempt)

        found = in_parallel(read, sorted(self._done, key=natural_order))
        self._summary.merged = list(filter(None, found))
        self._summary.errors += [IncompleteError(str(skipped)) for skipped in self._skipped()]
        return self._summary
