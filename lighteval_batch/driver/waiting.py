"""Waits for workers, here or on a cluster, and passes on what a scheduler says of them."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator, Sequence
from typing import Protocol

import tenacity

from lighteval_batch.errors import IncompleteError, describe
from lighteval_batch.executors.cluster import Cluster, JobState, SchedulerError
from lighteval_batch.executors.local import LocalWorkers
from lighteval_batch.executors.progress import showing_progress
from lighteval_batch.runs.attempt import Attempt, Launch
from lighteval_batch.runs.outages import retrying
from lighteval_batch.runs.work_queue import join, queues_of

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


class Workers(Protocol):
    """Whoever answers attempts: processes on this machine, or a cluster's jobs."""

    def submit(self, attempts: Sequence[Attempt]) -> None:
        """Has these answered too, where possible by workers that are running already."""

    def has_ended(self, attempt: Attempt) -> bool:
        """Tells whether it is time to merge an attempt, which finds out if its work ended well."""

    def go_on(self, at_most_seconds: float = ...) -> None:
        """Lets the work go on for a while."""

    def make_room(self) -> None:
        """Frees this machine's GPUs if a judge needs them. The work resumes with `go_on`."""

    def close(self) -> None:
        """Ends the processes on this machine. A cluster's jobs keep running."""


def open_workers(cluster: Cluster | None) -> Workers:
    return ClusterWorkers(cluster) if cluster else LocalWorkers()


def has_live_shards(cluster: Cluster, attempt: Attempt) -> bool:
    return any(job.is_live and job.shard is not None for job in cluster.states(attempt))


def poll_pause(since: float) -> float:
    return min(max((time.monotonic() - since) / 20, MIN_POLL_SECONDS), MAX_POLL_SECONDS)


def wait_for_each(launch: Launch, workers: Workers) -> Iterator[Attempt]:
    """Yields each attempt of a launch that was submitted, when its work has ended."""
    pending = set(launch.pending)
    for attempt in launch.attempts:
        with showing_progress(attempt) if attempt in pending else contextlib.nullcontext():
            while not workers.has_ended(attempt):
                workers.go_on()
        yield attempt


class ClusterWorkers:
    """The `Workers` that are a cluster's jobs."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._open: dict[Attempt, set[str]] = {}  # with what was told of each
        self._last_end = time.monotonic()
        self.held_back: list[Attempt] = []  # by a limit on the scheduler's queue

    def submit(self, attempts: Sequence[Attempt]) -> None:
        if not attempts:
            return
        queues = (queue for queue, _ in queues_of(list(self._open)))
        join(attempts, (queue for queue in queues if has_live_shards(self._cluster, queue.lead)))
        self._open |= {attempt: set() for attempt in attempts}
        self.held_back = list(attempts)  # so that what fails here is sent at the next look
        self.held_back = self._cluster.submit(list(self._open))

    def has_ended(self, attempt: Attempt) -> bool:
        if attempt not in self._open:
            return True
        if has_ended := retrying(_may_pass, before_sleep=_tell_of_outage)(self._look, attempt):
            del self._open[attempt]
            self._last_end = time.monotonic()
        return has_ended

    def go_on(self, at_most_seconds: float = math.inf) -> None:
        time.sleep(min(poll_pause(self._last_end), max(at_most_seconds, MIN_POLL_SECONDS)))

    def is_open(self, attempt: Attempt) -> bool:
        return any(own.folder.url == attempt.folder.url for own in self._open)

    def make_room(self) -> None:
        pass

    def close(self) -> None:
        pass

    def _look(self, attempt: Attempt) -> bool:
        if self.held_back:
            self.held_back = self._cluster.submit(list(self._open))
        jobs = self._cluster.states(attempt)
        if attempt not in self.held_back and not any(job.is_live for job in jobs):
            return True
        if attempt.work_is_over() and self._cluster.tidy(attempt):
            return True
        _tell_news(attempt, jobs, self._open[attempt])
        return False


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
