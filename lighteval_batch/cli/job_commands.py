"""The commands about a cluster's jobs."""

import logging
from argparse import Namespace
from functools import partial

from lighteval_batch.cli import output
from lighteval_batch.cli.flags import (
    Commands,
    add_digest,
    add_manifest_command,
    add_queue,
    whole_number,
)
from lighteval_batch.cli.targets import (
    check_shards,
    is_run,
    launched,
    named_run,
    queues_to_work,
    target_manifest,
)

logger = logging.getLogger(__name__)


def add_jobs(commands: Commands) -> None:
    add = partial(add_manifest_command, commands)
    add("status", status, "Show each model's and shard's state, progress and time left.")
    command = add("logs", logs, "Print the jobs' logs.")
    command.add_argument("--shard", type=whole_number, help="default: all jobs")
    add("cancel", cancel, "End the jobs. Saved answers are kept.")


def add_slurm_task(commands: Commands) -> None:
    summary = "What an sbatch script runs: one task of an array."
    task = add_manifest_command(commands, "slurm-task", slurm_task, summary)
    task.add_argument(
        "--offset", type=whole_number, default=0, help="the shard of the array's first task"
    )
    task.add_argument("--shards", type=whole_number, help="default: the array's size")
    add_digest(task)
    add_queue(task)


def status(options: Namespace) -> int:
    attempts = [attempt for first in launched(options) for attempt in first.with_rounds()]
    from lighteval_batch.driver.status import statuses
    from lighteval_batch.runs.attempt import latest_attempts

    if not (is_run(options.target) or latest_attempts(target_manifest(options))):
        logger.warning("This is the latest run that was planned. Its manifest had other settings.")
    output.show_progress([row for a in attempts for row in statuses(a)], as_json=options.json)
    return 0


def logs(options: Namespace) -> int:
    attempts = launched(options)
    from lighteval_batch.driver import jobs

    output.show_logs(jobs.logs(attempts, options.shard), as_json=options.json)
    return 0


def cancel(options: Namespace) -> int:
    manifest = target_manifest(options)
    from lighteval_batch.driver import jobs

    attempts = jobs.cancel(manifest, launched(options) if is_run(options.target) else None)
    logger.info("Cancelled. Saved answers are kept: the same run command resumes.")
    if options.json:
        print(output.json_text([attempt.run.url for attempt in attempts]))
    return 0


def slurm_task(options: Namespace) -> int:
    from lighteval_batch.driver import array_task

    index, count = array_task.array_position()
    shard, shards = options.offset + index, options.shards or count
    check_shards(shards)
    if is_run(options.target):
        return array_task.work(queues_to_work(options, named_run(options)), shard, shards)
    show = partial(output.show_summary, as_json=options.json)
    return array_task.run_alone(target_manifest(options), shard, shards, show)
