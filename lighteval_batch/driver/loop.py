"""Takes a manifest through plan, work and merge, and through each round that merge asks for."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from lighteval_batch.analysis.exports.exporters import check_installed, publish
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.driver.waiting import (
    ClusterWorkers,
    Workers,
    open_workers,
    scheduler_blamed,
    wait_for_each,
)
from lighteval_batch.errors import EvaluationError, GateError, IncompleteError, InputError, describe
from lighteval_batch.executors.cluster import EDITED_WHILE_LIVE, Cluster
from lighteval_batch.executors.selection import open_cluster
from lighteval_batch.merge.answers import is_answered
from lighteval_batch.merge.merger import Merged, Merger, stored_results
from lighteval_batch.plan.planner import plan, plan_round, unplanned
from lighteval_batch.results.reading import Results
from lighteval_batch.results.tracker import Tracker
from lighteval_batch.runs.attempt import Attempt, Launch, Round, latest_attempts
from lighteval_batch.runs.gate import gate
from lighteval_batch.tasks.task import Task

logger = logging.getLogger(__name__)


@dataclass
class RunSummary:
    """What a run or a merge has come to: results, errors and comparisons, of all models."""

    merged: list[Merged] = field(default_factory=list)
    errors: list[EvaluationError] = field(default_factory=list)
    comparisons: list[dict[str, Any]] = field(default_factory=list)  # with the baseline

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
    with open_workers(cluster) as workers:
        launch = _submit(manifest, cluster, workers)
        if not (isinstance(workers, ClusterWorkers) and detach):
            return merge_each(wait_for_each(launch, workers), launch, cluster, tracker)
    if held_back := workers.held_back:
        logger.warning("%d models wait for room in the queue. Run this again.", len(held_back))
    pending = set(launch.pending)
    return merge_each([a for a in launch.attempts if a not in pending], launch, cluster)


def _submit(manifest: Manifest, cluster: Cluster | None, workers: Workers) -> Launch:
    """Plans a manifest and submits it. Beside live jobs, that is only its new checkpoints."""
    live = cluster and attach(manifest, cluster)
    if not (cluster and live):
        launch = cluster.plan() if cluster else plan(manifest)
        workers.submit(launch.pending)
        return launch
    workers.submit(live.pending)
    if not unplanned(manifest, live):
        return live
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


def merge_in_rounds(attempt: Attempt, tasks: list[Task] | None, tracker: Tracker | None) -> Merged:
    """Merges an attempt, and has its executor answer each round that the merge asks for."""
    merger, rounds = Merger(attempt, tasks, tracker), []
    while isinstance(result := merger.merge(), Round):
        rounds.append(asked := plan_round(attempt.manifest, attempt.date, result))
        attempt.note_rounds(rounds)
        answer_round(asked, merger.receive)
    return result


def answer_round(asked: Attempt, receive: Callable[[Attempt], None]) -> None:
    """Has a round's executor answer what the cache lacks, and then hands the round over."""
    cluster = open_cluster(asked.manifest)
    if not is_answered(asked):
        with open_workers(cluster) as workers:
            workers.submit([asked])
            list(wait_for_each(Launch([asked]), workers))
    with scheduler_blamed(asked, cluster):
        receive(asked)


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
