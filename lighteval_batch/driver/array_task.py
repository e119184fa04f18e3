"""Runs one task of a Slurm array. Its exit code tells the sbatch script what to do next."""

import contextlib
import logging
import os
import signal
import time
import uuid
from collections.abc import Callable, Iterator
from itertools import chain

from lighteval_batch.config.executors import DEFAULT_RETRIES
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.driver.loop import RunSummary, merge_each
from lighteval_batch.driver.refereeing import RefereedWorkers
from lighteval_batch.executors.local import LocalWorkers
from lighteval_batch.executors.slurm.submissions import COMPLETE, REQUEUE, Array, Submission
from lighteval_batch.merge.merger import stored_results
from lighteval_batch.plan.planner import plan_once
from lighteval_batch.runs.attempt import Attempt, Launch
from lighteval_batch.runs.claims import Claims
from lighteval_batch.runs.work_queue import WorkQueue
from lighteval_batch.storage.folder import in_parallel

logger = logging.getLogger(__name__)

_REFEREE = "referee"


def array_position() -> tuple[int, int]:
    """Returns this task's index and the array's size. A job that is no array is one task."""
    index = int(os.environ.get("SLURM_ARRAY_TASK_ID", 0))
    first = int(os.environ.get("SLURM_ARRAY_TASK_MIN", 0))
    return (index - first) // _array_step(), int(os.environ.get("SLURM_ARRAY_TASK_COUNT", 1))


def _array_step() -> int:
    return max(int(os.environ.get("SLURM_ARRAY_TASK_STEP", 1)), 1)


def work(queues: list[WorkQueue], shard: int, shards: int) -> int:
    """Answers a shard of what the launcher has planned, and returns the exit code."""
    for queue in queues:
        attempts = [entry.attempt for entry in queue.entries()]
        local = LocalWorkers.of_shard(shard, shards, referees=True)
        with (
            requeued_when_warned(queue.lead, attempts, shard),
            _refereed(local, queue.lead, shard) as workers,
        ):
            local.add(queue)
            while local.is_busy:
                if queue.lead.record.question:
                    workers.follow_queue(queue)
                    workers.look()
                workers.go_on()
        if local.exit_code or not queue.close_if_over():
            return local.exit_code
    return COMPLETE


@contextlib.contextmanager
def _refereed(local: LocalWorkers, first: Attempt, shard: int) -> Iterator[RefereedWorkers]:
    """Gives a task's workers a referee. It is on duty in one task of the array at a time."""
    duty = Claims(first.entrants()[0].folder / _REFEREE, owner=str(shard))

    def is_on_duty() -> bool:
        if duty.holds(_REFEREE):
            duty.refresh()
        else:
            duty.look()
        return duty.holds(_REFEREE) or bool(duty.take([_REFEREE]))

    with contextlib.closing(RefereedWorkers(local, is_on_duty=is_on_duty)) as workers:
        try:
            yield workers
        finally:
            with contextlib.suppress(OSError):  # it goes stale by itself
                duty.release()


def run_alone(
    manifest: Manifest, shard: int, shards: int, show: Callable[[RunSummary], object]
) -> int:
    """Plans, works and merges, since plain sbatch has no launcher and no merge job."""
    launch, codes = _plan_for_array(manifest), []
    first, pending = launch.attempts[0], launch.pending
    local = LocalWorkers.of_shard(shard, shards, referees=True)
    with requeued_when_warned(first, pending, shard), _refereed(local, first, shard) as workers:
        workers.tasks = launch.tasks
        workers.attach(pending)
        workers.look()
        for attempt in launch.attempts:
            while not workers.has_ended(attempt):
                workers.go_on()
            if attempt.run_id in launch.kept:
                is_due = shard == 0
            else:
                needed = attempt.entrants() if attempt.is_undecided else [attempt]
                is_due = all(own.work_is_over() for own in needed) and not stored_results(attempt)
            if is_due:  # at once, since the next model's work may end in a requeue
                show(summary := merge_each([attempt], launch))
                codes.append(summary.exit_code)
    code = max([local.exit_code, *codes])
    return code or (COMPLETE if all(attempt.work_is_over() for attempt in pending) else 0)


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
        for attempt in (a for a in launch.attempts if a.run_id not in launch.kept):
            submission.save(attempt)
    return launch


@contextlib.contextmanager
def requeued_when_warned(first: Attempt, attempts: list[Attempt], shard: int) -> Iterator[None]:
    """Exits to be requeued when Slurm sends its warning while a shard works on these attempts.

    SIGUSR2 warns of a time limit or pre-emption. The answers are saved first.
    """
    start = time.time()
    try:
        yield
    except SystemExit as stop:
        if stop.code != 128 + signal.SIGUSR2:
            raise
    else:
        return
    # A file for each requeue that had saved nothing.
    fruitless_requeues = first.folder / f"barren/{shard}"
    statuses = chain.from_iterable(in_parallel(Attempt.statuses, attempts))
    if not any(s.answered for s in statuses if s.shard == shard and s.started_at >= start):
        fruitless_requeues.write(uuid.uuid4().hex, b"")
    executor = first.manifest.for_model(first.model).executor
    if len(fruitless_requeues.files()) > getattr(executor, "retries", DEFAULT_RETRIES):
        logger.error("Out of time too often with nothing saved. Raise the time limit.")
        raise SystemExit(1)
    logger.info("Requeueing, to resume from the answers that were saved.")
    raise SystemExit(REQUEUE)
