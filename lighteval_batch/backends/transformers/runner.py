"""The loop that all paths share: take requests as there is room, and survive running out of it."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Sequence
from typing import Any

import torch

from lighteval_batch.backends.transformers.branches import Branch
from lighteval_batch.backends.transformers.limits import Limits

logger = logging.getLogger(__name__)


class Queue:
    """The branches that wait. More are taken from the source only when they are looked at."""

    def __init__(self) -> None:
        self.source: Iterator[Sequence[Branch]] = iter(())
        self.waiting: list[Branch] = []

    def branches(self, position: int = 0) -> Iterator[Branch]:
        while True:
            if position == len(self.waiting):
                self.waiting += next(self.source, ())
            if position == len(self.waiting):
                return
            yield self.waiting[position]
            position += 1

    def put_back(self, branches: Sequence[Branch]) -> None:
        self.waiting = list(dict.fromkeys([*branches, *self.waiting]))

    def drop_finished(self, also: Container[Branch] = ()) -> None:
        self.waiting = [b for b in self.waiting if not b.done and b not in also]


class Runner(ABC):
    def __init__(self, model: Any, limits: Limits) -> None:
        self._model, self._queue = model, Queue()
        self._limits = self._full_limits = limits

    @abstractmethod
    def _step(self) -> bool:
        """Returns false when nothing is left. Unfinished work stays in the queue or is running."""

    def _restart(self) -> None:  # noqa: B027
        """Free all memory, and put what is running back in the queue. The limits have changed."""

    def run(self, source: Iterator[Sequence[Branch]]) -> None:
        self._queue.source = source
        while True:
            try:
                if not self._step():
                    return
                continue
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            # Outside the handler, whose traceback holds on to the step's tensors.
            self._shrink()

    def _shrink(self) -> None:
        was_smallest, queue = self._limits.is_smallest, self._queue
        self._limits = self._full_limits if was_smallest else self._limits.halved()
        self._restart()
        queue.drop_finished()
        torch.cuda.empty_cache()
        if not was_smallest:
            logger.info("Out of memory. Going on with %d tokens a step.", self._limits.step_tokens)
        elif queue.waiting:
            branch = queue.waiting[0]
            branch.delivery.fail(f"Out of memory on its own, at {len(branch.inputs)} tokens.")
            queue.drop_finished()


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error)
