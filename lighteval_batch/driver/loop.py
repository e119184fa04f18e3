"""Plan, work and merge, on the manifest's executor."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from lighteval_batch.analysis.exports.exporters import check_installed, export_merged
from lighteval_batch.analysis.exports.hub_push import push
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.driver.waiting import scheduler_blamed, wait_for_each
from lighteval_batch.errors import EvaluationError, GateError, IncompleteError, InputError, describe
from lighteval_batch.executors.cluster import EDITED_WHILE_LIVE, Cluster, open_cluster
from lighteval_batch.executors.local import work_locally
from lighteval_batch.merge.judging import JudgingNeededError
from lighteval_batch.merge.merger import Merged, merge, stored_results
from lighteval_batch.plan.planner import plan
from lighteval_batch.results.reading import Results
from lighteval_batch.results.tracker import EvaluationTracker
from lighteval_batch.runs.attempt import Attempt, Planned, latest_attempts
from lighteval_batch.runs.baseline import gate
from lighteval_batch.tasks.task import Task

logger = logging.getLogger(__name__)


@dataclass
class Outcome:
    merged: list[Merged] = field(default_factory=list)
    errors: list[EvaluationError] = field(default_factory=list)
    comparisons: list[dict[str, Any]] = field(default_factory=list)  # with the baseline

    @property
    def exit_code(self) -> int:
        return min((error.exit_code for error in self.errors), default=0)


def run(
    manifest: Manifest, *, detach: bool = False, tracker: EvaluationTracker | None = None
) -> Outcome:
    """Given a tracker, this process merges into it, and leaves pushes and exports to its owner."""
    if not detach:
        check_installed(manifest.exports)
    cluster = open_cluster(manifest)
    if cluster is None:
        planned = plan(manifest)
        return merge_each(work_locally(planned), planned, tracker=tracker)
    if detach and cluster.start_driver():
        return Outcome()
    planned = _attach(manifest, cluster) or cluster.plan()
    pending = planned.pending
    held_back = cluster.submit(pending)
    if not detach:
        return merge_each(wait_for_each(planned, held_back, cluster), planned, cluster, tracker)
    if held_back:
        logger.warning("%d models wait for room in the queue. Run this again.", len(held_back))
    return merge_each([a for a in planned.attempts if a not in pending], planned, cluster)


def merge_each(
    attempts: Iterable[Attempt],
    planned: Planned,
    cluster: Cluster | None = None,
    tracker: EvaluationTracker | None = None,
) -> Outcome:
    """One model's error withholds no other's results."""
    outcome = Outcome(errors=[IncompleteError(reason) for reason in planned.skipped])
    exported: dict[str, Results] = {}
    for attempt in (attempt for attempt in attempts if not attempt.record.is_judging):
        try:
            with scheduler_blamed(attempt, cluster):
                stored = stored_results(attempt) if cluster and not tracker else None
                outcome.merged.append(stored or _judge_and_merge(attempt, planned.tasks, tracker))
            if not tracker:
                url = outcome.merged[-1].results_url
                outcome.errors += export_merged(attempt.manifest, url, exported)
                if len(attempt.manifest.exports) < len(attempt.record.manifest.exports):
                    logger.warning("This run is a copy, so it exports to no file outside itself.")
            if attempt.manifest.baseline:
                _gate(attempt, outcome)
            if attempt.manifest.push_to_hub and not tracker:
                date = outcome.merged[-1].file.date
                logger.info("Pushed to %s.", push(attempt.manifest, attempt.model.name, date))
        except EvaluationError as error:
            outcome.errors.append(error)
        except Exception as error:
            logger.debug("The merge of %s failed.", attempt.model.name, exc_info=True)
            outcome.errors.append(EvaluationError(f"{attempt.model.name}: {describe(error)}"))
    return outcome


def _gate(attempt: Attempt, outcome: Outcome) -> None:
    try:
        comparison = gate(attempt, outcome.merged[-1].results_url)
    except InputError as error:
        outcome.errors.append(InputError(f"{attempt.model.name}: {error}"))
        return
    if comparison:
        outcome.comparisons.append(comparison)
        if reasons := comparison["gate"]["reasons"]:
            outcome.errors.append(GateError(f"{attempt.model.name}: {' '.join(reasons)}"))


def _judge_and_merge(
    attempt: Attempt, tasks: list[Task] | None, tracker: EvaluationTracker | None
) -> Merged:
    try:
        return merge(attempt, tasks, tracker)
    except JudgingNeededError as error:
        judging = error.judging
    planned = Planned([judging])
    if cluster := open_cluster(judging.manifest):
        list(wait_for_each(planned, cluster.submit([judging]), cluster))
    else:
        list(work_locally(planned))
    with scheduler_blamed(judging, cluster):
        return merge(attempt, tasks, tracker)


def _attach(manifest: Manifest, cluster: Cluster) -> Planned | None:
    planned = latest_attempts(manifest, as_is=False)
    if not planned or not any(job.is_live for a in planned.attempts for job in cluster.states(a)):
        return None
    if not latest_attempts(manifest):
        raise InputError(EDITED_WHILE_LIVE)
    logger.info("Attached to the jobs of %s.", manifest.name)
    if planned.attempts[0].manifest.executor != manifest.executor:
        logger.warning(
            "They keep the executor settings that they have. Cancel them to change those."
        )
    for attempt in planned.attempts:
        attempt.hold_to(manifest)
    return planned
