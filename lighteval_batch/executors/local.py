"""Runs shards as processes on this machine, one queue of attempts at a time."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence

from lighteval_batch.backends.selection import check_ready
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.work_queue import WorkQueue, join, queues_of
from lighteval_batch.work.replicas import shards_that_fit, work_shards

type Start = Callable[[WorkQueue], Generator[int]]
LOOK_SECONDS = 0.5


class LocalWorkers:
    """The `Workers` on this machine. They make progress while `go_on` is called."""

    def __init__(self, start: Start | None = None) -> None:
        """`start` runs a part of the shards, in place of all that fit."""
        self._start = start
        self._waiting: deque[WorkQueue] = deque()  # the first is the one that is worked on
        self._steps: Generator[int] | None = None
        self._queues: dict[Attempt, WorkQueue] = {}
        self.exit_code = 0

    @classmethod
    def of_shard(
        cls, shard: int, shards: int | None, replica: int | None = None, *, referees: bool = False
    ) -> "LocalWorkers":
        def start(queue: WorkQueue) -> Generator[int]:
            count = shards or queue.shards
            return work_shards(queue, [shard], count, replica, referees=referees)

        return cls(start)

    def submit(self, attempts: Sequence[Attempt]) -> None:
        if not self._start:
            for attempt in attempts:
                _check_runnable(attempt)
        # Workers that never ran out of work would never leave the GPUs to a judge.
        must_end = bool(self._steps and self._waiting[0].lead.manifest.judge)
        join(attempts, list(self._waiting)[must_end:])
        for queue, members in queues_of(attempts):
            url = queue.lead.folder.url
            if not (known := next((q for q in self._waiting if q.lead.folder.url == url), None)):
                self._waiting.append(queue)
            self._queues |= dict.fromkeys(members, known or queue)

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting)

    def add(self, queue: WorkQueue) -> None:
        self._waiting.append(queue)

    def work_off(self, queues: Iterable[WorkQueue]) -> int:
        """Works on these queues to their end, and returns the exit code."""
        self._waiting += queues
        with contextlib.closing(self):
            while self._waiting:
                self._step()
        return self.exit_code

    def has_ended(self, attempt: Attempt) -> bool:
        if self._steps and attempt.manifest.judge:
            return False  # the judge needs the GPUs
        if (queue := self._queues.get(attempt)) and queue in self._waiting:
            if not (attempt.has_stopped or (queue.is_stored and attempt.work_is_over())):
                return False
            if queue is self._waiting[0] and queue.close_if_over():
                self._let_go(queue, attempt)
        self._queues.pop(attempt, None)
        return True

    def _let_go(self, queue: WorkQueue, last: Attempt) -> None:
        """Ends a queue's workers, so that no GPU is held during its last merge."""
        if last.has_stopped and last.model.backend != "endpoint":
            self.close()  # in the middle of a step whose answers no one needs
        while queue in self._waiting:
            self._step()

    def go_on(self, at_most_seconds: float = math.inf) -> None:
        until = time.monotonic() + min(at_most_seconds, LOOK_SECONDS)
        while self._waiting and self._step() and time.monotonic() < until:
            pass

    def _step(self) -> bool:
        """Lets the first queue's workers go on for a moment. Returns False once they have ended."""
        queue = self._waiting[0]
        if not self._steps and queue.lead.record.question and queue.close_if_over():
            self._waiting.popleft()
            return False
        self._steps = self._steps or (self._start or _all_that_fit)(queue)
        if (code := next(self._steps, None)) is None:
            self._steps = None
            self._waiting.popleft()
        self.exit_code = max(self.exit_code, code or 0)
        return code is not None

    def make_room(self) -> None:
        judge = self._waiting and self._waiting[0].lead.manifest.judge
        if judge and judge.model_args.device != "cpu":
            self.close()

    def close(self) -> None:
        if self._steps:
            self._steps.close()
        self._steps = None


def _check_runnable(attempt: Attempt) -> None:
    check_ready(attempt.model.model_args)
    if judge := attempt.manifest.judge:
        check_ready(judge.model_args)
    shards_that_fit(attempt, attempt.shards)


def _all_that_fit(queue: WorkQueue) -> Generator[int]:
    """Starts no shard that would have to wait for a GPU: the others take its units."""
    shards = shards_that_fit(queue.lead, queue.shards)
    return work_shards(queue, range(shards), shards, referees=True)
