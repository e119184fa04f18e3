"""Waits for a cluster's jobs, and passes on what the scheduler says of them."""

import contextlib
import logging
import time
from collections.abc import Iterator

import tenacity

from lighteval_batch.errors import IncompleteError, describe
from lighteval_batch.executors.cluster import Cluster, JobState, SchedulerError
from lighteval_batch.executors.progress import watch
from lighteval_batch.runs.attempt import Attempt, Launch
from lighteval_batch.runs.outages import retrying

logger = logging.getLogger(__name__)

# Polls start often and slow down, so that a long run is little load on the scheduler.
MIN_POLL_SECONDS, MAX_POLL_SECONDS = 1, 30


@contextlib.contextmanager
def scheduler_blamed(attempt: Attempt, cluster: Cluster | None) -> Iterator[None]:
    """Adds what the scheduler says of failed jobs to an error about missing answers."""
    try:
        yield
    except IncompleteError as error:
        if cluster is None:
            raise
        failed = [job for job in cluster.states(attempt) if job.state == "failed"]
        if any(job.is_stuck for job in failed):
            cluster.cancel(attempt)
        reasons = [f"The scheduler on {job.label}: {job.reason}" for job in failed[:5]]
        raise IncompleteError("\n".join([str(error), *reasons])) from error


def wait_for_each(launch: Launch, held_back: list[Attempt], cluster: Cluster) -> Iterator[Attempt]:
    """Yields each attempt when its jobs have ended, and submits `held_back` as room frees."""
    for attempt in launch.attempts:
        if attempt.record.pending_units:
            with watch(attempt):
                _wait(attempt, launch, held_back, cluster)
        yield attempt


def _wait(attempt: Attempt, launch: Launch, held_back: list[Attempt], cluster: Cluster) -> None:
    start = time.monotonic()
    told: set[str] = set()

    def has_ended() -> bool:
        if held_back:
            held_back[:] = cluster.submit(launch.pending)
        jobs = cluster.states(attempt)
        if attempt not in held_back and not any(job.is_live for job in jobs):
            return True
        if attempt.work_is_over() and cluster.tidy(attempt):
            return True
        _tell_news(attempt, jobs, told)
        return False

    through_outage = retrying(_may_pass, before_sleep=_tell_of_outage)
    while not through_outage(has_ended):
        elapsed = time.monotonic() - start
        time.sleep(min(max(elapsed / 20, MIN_POLL_SECONDS), MAX_POLL_SECONDS))


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, OSError | SchedulerError)


def _tell_of_outage(call: tenacity.RetryCallState) -> None:
    if call.outcome and (error := call.outcome.exception()):
        logger.warning("Still waiting: %s", describe(error))


def _tell_news(attempt: Attempt, jobs: list[JobState], told: set[str]) -> None:
    for job in jobs:
        if job.reason and job.shard is not None and job.reason not in told:
            told.add(job.reason)
            logger.info("%s: %s is %s: %s", attempt.model.name, job.label, job.state, job.reason)
