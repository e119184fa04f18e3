"""Runs one task of a Slurm array. Its exit code tells the sbatch script what to do next."""

import logging
import os
import signal
import uuid
from collections.abc import Callable

from lighteval_batch.config.executors import DEFAULT_RETRIES
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.driver.loop import RunSummary, merge_each
from lighteval_batch.executors.local import try_work
from lighteval_batch.executors.slurm.submissions import COMPLETE, REQUEUE, Array, Submission
from lighteval_batch.merge.merger import stored_results
from lighteval_batch.plan.planner import plan_once
from lighteval_batch.runs.attempt import Attempt, Launch

logger = logging.getLogger(__name__)


def array_position() -> tuple[int, int]:
    """Returns this task's index and the array's size. A job that is no array is one task."""
    index = int(os.environ.get("SLURM_ARRAY_TASK_ID", 0))
    first = int(os.environ.get("SLURM_ARRAY_TASK_MIN", 0))
    return (index - first) // _array_step(), int(os.environ.get("SLURM_ARRAY_TASK_COUNT", 1))


def _array_step() -> int:
    return max(int(os.environ.get("SLURM_ARRAY_TASK_STEP", 1)), 1)


def work(launch: Launch, shard: int, shards: int) -> int:
    """Answers a shard of what the launcher has planned, and returns the exit code."""
    return _exit_code(launch, [work_until_warned(a, shard, shards) for a in launch.attempts])


def run_alone(
    manifest: Manifest, shard: int, shards: int, show: Callable[[RunSummary], object]
) -> int:
    """Plans, works and merges, since plain sbatch has no launcher and no merge job."""
    launch, codes = _plan_for_array(manifest), []
    for attempt in launch.attempts:
        codes.append(work_until_warned(attempt, shard, shards))
        if attempt.work_is_over() and not stored_results(attempt):
            # At once, since the next model's work may end in a requeue.
            show(summary := merge_each([attempt], launch))
            codes.append(summary.exit_code)
    return _exit_code(launch, codes)


def _exit_code(launch: Launch, codes: list[int]) -> int:
    return max(codes) or (COMPLETE if all(a.work_is_over() for a in launch.attempts) else 0)


def _plan_for_array(manifest: Manifest) -> Launch:
    """Plans and records the array. Every task may plan, and all use the first plan."""
    job_id = os.environ.get("SLURM_ARRAY_JOB_ID") or os.environ.get("SLURM_JOB_ID", "")
    count = array_position()[1]
    launch = plan_once(manifest.model_copy(update={"shards": count}), job_id or uuid.uuid4().hex)
    if first := os.environ.get("SLURM_ARRAY_TASK_MIN"):
        indexes = [int(first) + shard * _array_step() for shard in range(count)]
        submission = Submission(
            name=os.environ["SLURM_JOB_NAME"],
            log_dir=os.environ.get("SLURM_SUBMIT_DIR", "."),
            shards=count,
            arrays=[Array(job_id=job_id, offset=0, indexes=indexes)],
            is_whole=True,
        )
        for attempt in launch.attempts:
            submission.save(attempt)
    return launch


def work_until_warned(attempt: Attempt, shard: int, shards: int) -> int:
    """Answers a shard, and exits to be requeued when Slurm sends its warning.

    SIGUSR2 warns of a time limit or pre-emption. The answers are saved first.
    """
    before = _answered(attempt, shard)
    try:
        return try_work(attempt, [shard], shards)
    except SystemExit as stop:
        if stop.code != 128 + signal.SIGUSR2:
            raise
    # A file for each requeue that had saved nothing.
    fruitless_requeues = attempt.folder / f"barren/{shard}"
    if _answered(attempt, shard) == before:
        fruitless_requeues.write(uuid.uuid4().hex, b"")
    if len(fruitless_requeues.files()) > getattr(
        attempt.manifest.executor, "retries", DEFAULT_RETRIES
    ):
        logger.error("Out of time too often with nothing saved. Raise the time limit.")
        raise SystemExit(1)
    logger.info("Requeueing, to resume from the answers that were saved.")
    raise SystemExit(REQUEUE)


def _answered(attempt: Attempt, shard: int) -> int:
    return sum(status.answered for status in attempt.statuses() if status.shard == shard)
