"""The commands about a cluster's jobs."""

import json
import logging
from argparse import Namespace
from typing import TYPE_CHECKING

from lighteval_batch.cli.targets import check_shards, is_run, latest, launched, target_manifest
from lighteval_batch.errors import InputError

if TYPE_CHECKING:
    from lighteval_batch.executors.cluster import Cluster
    from lighteval_batch.stages.attempt import Attempt

logger = logging.getLogger(__name__)


def status(options: Namespace) -> int:
    attempts = _with_judging(launched(options))
    from lighteval_batch.cli import output
    from lighteval_batch.executors.status import statuses

    output.show_progress([row for a in attempts for row in statuses(a)], as_json=options.json)
    return 0


def logs(options: Namespace) -> int:
    attempts = _with_judging(launched(options))
    from lighteval_batch.cli import output

    found = []
    for attempt in attempts:
        cluster = _cluster(attempt)
        for job in cluster.states(attempt):
            if options.shard in (None, job.shard):
                log = cluster.logs(attempt, job.shard)
                found.append({"model": attempt.model.name, "job": job.label, "log": log})
    output.show_logs(found, as_json=options.json)
    return 0


def cancel(options: Namespace) -> int:
    from lighteval_batch.executors.cluster import open_cluster

    # First, or a driver on the cluster would go on to submit more.
    if cluster := open_cluster(target_manifest(options)):
        cluster.stop_driver()
        planned = latest(options, as_is=False)
        attempts = planned.attempts if planned else []
    else:
        attempts = launched(options)
    for attempt in _with_judging(attempts):
        _cluster(attempt).cancel(attempt)
    logger.info("Cancelled. Saved answers are kept: the same run command resumes.")
    if options.json:
        print(json.dumps([attempt.run.url for attempt in attempts]))
    return 0


def slurm_task(options: Namespace) -> int:
    from lighteval_batch.cli import output
    from lighteval_batch.executors import driver
    from lighteval_batch.executors.slurm import task
    from lighteval_batch.stages.merge import stored_results

    index, count = task.array_position()
    check_shards(options.shards or count)
    # Given a manifest there is no launcher and no merge job, so the tasks do those parts too.
    is_alone = not is_run(options.target)
    planned = task.plan_for_array(target_manifest(options)) if is_alone else latest(options)
    assert planned
    codes = []
    for attempt in planned.attempts:
        codes.append(
            task.work_until_warned(attempt, options.offset + index, options.shards or count)
        )
        if is_alone and attempt.work_is_over() and not stored_results(attempt):
            outcome = driver.merge_each([attempt], planned)
            codes.append(output.show_outcome(outcome, as_json=options.json))
    return max(codes) or (task.COMPLETE if all(a.work_is_over() for a in planned.attempts) else 0)


def _with_judging(attempts: "list[Attempt]") -> "list[Attempt]":
    return [own for attempt in attempts for own in attempt.with_judging()]


def _cluster(attempt: "Attempt") -> "Cluster":
    from lighteval_batch.executors.cluster import cluster_of

    if cluster := cluster_of(attempt):
        return cluster
    raise InputError("A local run has no jobs: it logs to its terminal, and Ctrl-C ends it.")
