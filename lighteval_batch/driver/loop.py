"""Takes a manifest through plan, work and merge."""

import logging
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from lighteval_batch.analysis.exports.exporters import check_installed, publish
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.driver.refereeing import RefereedWorkers
from lighteval_batch.driver.rounds import merge_in_rounds
from lighteval_batch.driver.waiting import (
    ClusterWorkers,
    open_workers,
    scheduler_blamed,
    wait_for_each,
)
from lighteval_batch.errors import EvaluationError, GateError, IncompleteError, InputError, describe
from lighteval_batch.executors.cluster import EDITED_WHILE_LIVE, Cluster
from lighteval_batch.executors.selection import open_cluster
from lighteval_batch.merge.merger import Merged, stored_results
from lighteval_batch.plan.planner import plan, unplanned
from lighteval_batch.results.reading import Results
from lighteval_batch.results.tracker import Tracker
from lighteval_batch.runs.attempt import Attempt, Launch, latest_attempts
from lighteval_batch.runs.gate import gate
from lighteval_batch.runs.records import Skipped

logger = logging.getLogger(__name__)


@dataclass
class RunSummary:
    """What a run or a merge has come to: results, errors and comparisons, of all models."""

    merged: list[Merged] = field(default_factory=list)
    errors: list[EvaluationError] = field(default_factory=list)
    comparisons: list[dict[str, Any]] = field(default_factory=list)  # with the baseline
    raced: tuple[str, str] | None = None  # the row and metric on which the models were raced

    @property
    def exit_code(self) -> int:
        return min((error.exit_code for error in self.errors), default=0)


def run(manifest: Manifest, *, detach: bool = False, tracker: Tracker | None = None) -> RunSummary:
    """Evaluates a manifest on its executor.

    Given a tracker, this process merges into it, and leaves pushes and exports to its owner.
    """
    if not detach:
        check_installed(manifest.exports)
    cluster = open_cluster(manifest)
    if cluster and detach and cluster.start_driver():
        return RunSummary()
    with open_refereed(cluster) as workers:
        launch = _submit(manifest, cluster, workers)
        if not (isinstance(jobs := workers.workers, ClusterWorkers) and detach):
            return merge_each(wait_for_each(launch, workers), launch, cluster, tracker)
    if jobs.held_back:
        logger.warning("%d models wait for room in the queue. Run this again.", len(jobs.held_back))
    cached = [attempt for attempt in launch.attempts if not jobs.is_open(attempt)]
    if racing := [a for a in cached if any(map(jobs.is_open, a.entrants())) and a.is_undecided]:
        logger.warning(
            "%d cached models wait for the race to end. Then run this again.", len(racing)
        )
    return merge_each([attempt for attempt in cached if attempt not in racing], launch, cluster)


def open_refereed(cluster: Cluster | None) -> closing[RefereedWorkers]:
    """Returns an executor's workers, with a referee unless its jobs have their own."""
    workers = open_workers(cluster)
    has_own = cluster and cluster.has_own_referee
    return closing(
        RefereedWorkers(workers, is_on_duty=None) if has_own else RefereedWorkers(workers)
    )


def _submit(manifest: Manifest, cluster: Cluster | None, workers: RefereedWorkers) -> Launch:
    """Plans a manifest and submits it. Beside live jobs, that is only its new checkpoints."""
    live = cluster and attach(manifest, cluster)
    if not (cluster and live):
        launch = cluster.plan() if cluster else plan(manifest, may_work=not manifest.stop_early)
        workers.tasks = launch.tasks
        workers.submit(launch.pending)
        return launch
    workers.attach(live.pending)
    if not (new := unplanned(manifest, live)):
        return live
    if manifest.is_race:
        reason = "A race takes no late entrant. Run this again when it has ended."
        return replace(live, skipped=[Skipped(model=c.entry.name, reason=reason) for c in new])
    known = {attempt.folder.url: attempt for attempt in live.attempts}
    launch = cluster.plan(only_new=True)
    workers.submit([attempt for attempt in launch.pending if attempt.folder.url not in known])
    return replace(launch, attempts=[known.get(a.folder.url, a) for a in launch.attempts])


def merge_each(
    attempts: Iterable[Attempt],
    launch: Launch,
    cluster: Cluster | None = None,
    tracker: Tracker | None = None,
) -> RunSummary:
    """Merges, publishes and gates each attempt. One model's error withholds no other's results."""
    summary = RunSummary(errors=[IncompleteError(str(skipped)) for skipped in launch.skipped])
    exported: dict[str, Results] = {}
    for attempt in (attempt for attempt in attempts if not attempt.is_round):
        try:
            with scheduler_blamed(attempt, cluster):
                # What was kept is scored again, since a metric may have changed.
                may_be_merged = cluster and not tracker and attempt.run_id not in launch.kept
                stored = stored_results(attempt) if may_be_merged else None
                summary.merged.append(stored or merge_in_rounds(attempt, launch.tasks, tracker))
            summary.raced = summary.raced or attempt.raced
            if not tracker:
                summary.errors += publish(attempt.manifest, summary.merged[-1].file, exported)
                if len(attempt.manifest.exports) < len(attempt.record.manifest.exports):
                    logger.warning("This run is a copy, so it exports to no file outside itself.")
            if attempt.manifest.baseline:
                _gate(attempt, summary)
        except EvaluationError as error:
            summary.errors.append(error)
        except Exception as error:
            logger.debug("The merge of %s failed.", attempt.model.name, exc_info=True)
            summary.errors.append(EvaluationError(f"{attempt.model.name}: {describe(error)}"))
    return summary


def _gate(attempt: Attempt, summary: RunSummary) -> None:
    try:
        comparison = gate(attempt, summary.merged[-1].results_url)
    except InputError as error:
        summary.errors.append(InputError(f"{attempt.model.name}: {error}"))
        return
    if comparison:
        summary.comparisons.append(comparison)
        if reasons := comparison["gate"]["reasons"]:
            summary.errors.append(GateError(f"{attempt.model.name}: {' '.join(reasons)}"))


def attach(manifest: Manifest, cluster: Cluster) -> Launch | None:
    """Returns the manifest's latest attempts if their jobs are live, so none is sent twice."""
    launch = latest_attempts(manifest, allow_edited=True)
    if not launch or not any(job.is_live for a in launch.pending for job in cluster.states(a)):
        return None
    if not latest_attempts(manifest):
        raise InputError(EDITED_WHILE_LIVE)
    logger.info("Attached to the jobs of %s.", manifest.name)
    if launch.pending[0].manifest.executor != manifest.executor:
        logger.warning(
            "They keep the executor settings that they have. Cancel them to change those."
        )
    for attempt in launch.attempts:
        attempt.hold_to(manifest)
    return launch
