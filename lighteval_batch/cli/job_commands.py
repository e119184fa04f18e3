"""The commands about a cluster's jobs."""

import json
import logging
from argparse import Namespace
from functools import partial

from lighteval_batch.cli.targets import check_shards, is_run, launched, named_run, target_manifest

logger = logging.getLogger(__name__)


def status(options: Namespace) -> int:
    attempts = [own for attempt in launched(options) for own in attempt.with_judging()]
    from lighteval_batch.cli import output
    from lighteval_batch.driver.status import statuses
    from lighteval_batch.runs.attempt import latest_attempts

    if not (is_run(options.target) or latest_attempts(target_manifest(options))):
        logger.warning("This is the latest run that was planned. Its manifest had other settings.")
    output.show_progress([row for a in attempts for row in statuses(a)], as_json=options.json)
    return 0


def logs(options: Namespace) -> int:
    attempts = launched(options)
    from lighteval_batch.cli import output
    from lighteval_batch.driver import jobs

    output.show_logs(jobs.logs(attempts, options.shard), as_json=options.json)
    return 0


def cancel(options: Namespace) -> int:
    manifest = target_manifest(options)
    from lighteval_batch.driver import jobs

    attempts = jobs.cancel(manifest, launched(options) if is_run(options.target) else None)
    logger.info("Cancelled. Saved answers are kept: the same run command resumes.")
    if options.json:
        print(json.dumps([attempt.run.url for attempt in attempts]))
    return 0


def slurm_task(options: Namespace) -> int:
    from lighteval_batch.cli import output
    from lighteval_batch.driver import array_task as task

    index, count = task.array_position()
    shard, shards = options.offset + index, options.shards or count
    check_shards(shards)
    if is_run(options.target):
        return task.work(named_run(options), shard, shards)
    show = partial(output.show_outcome, as_json=options.json)
    return task.run_alone(target_manifest(options), shard, shards, show)
