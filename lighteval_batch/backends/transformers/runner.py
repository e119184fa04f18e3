"""The loop that both paths share: take requests as there is room, and survive running out of it."""

import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from lighteval_batch.backends.transformers.jobs import Branch
from lighteval_batch.backends.transformers.limits import Limits

logger = logging.getLogger(__name__)


class Runner(ABC):
    def __init__(self, model: Any, limits: Limits) -> None:
        self._model = model
        self._limits = self._full_limits = limits
        self._waiting: deque[Branch] = deque()
        self._source: Iterator[Sequence[Branch]] = iter(())

    @abstractmethod
    def _step(self) -> bool:
        """Returns false when nothing is left. Unfinished work stays in `_waiting` or is running."""

    @abstractmethod
    def _release(self) -> None:
        """Free all memory, and put what is running back in front of `_waiting`."""

    def run(self, source: Iterator[Sequence[Branch]]) -> None:
        self._source = source
        while True:
            try:
                if not self._step():
                    return
                continue
            except RuntimeError as error:
                if not _is_out_of_memory(error):
                    raise
            # Outside the handler, whose traceback holds on to the step's tensors.
            self._shrink()

    def _queued(self) -> Iterator[Branch]:
        """The waiting branches in order, then new ones for as long as the caller asks."""
        position = 0
        while True:
            if position == len(self._waiting):
                self._waiting.extend(next(self._source, ()))
            if position == len(self._waiting):
                return
            yield self._waiting[position]
            position += 1

    def _drop_finished(self) -> None:
        self._waiting = deque(branch for branch in self._waiting if not branch.done)

    def _shrink(self) -> None:
        self._release()
        self._drop_finished()
        torch.cuda.empty_cache()
        if not self._limits.is_smallest:
            self._limits = self._limits.halved()
            logger.info("Out of memory. Going on with %d tokens a step.", self._limits.step_tokens)
        elif self._waiting:
            branch = self._waiting[0]
            branch.job.fail(f"Out of memory on its own, at {len(branch.inputs)} tokens.")
            self._drop_finished()
            self._limits = self._full_limits


def _is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error)
