"""What every backend offers, and how it hands over an answer."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from lighteval_batch.config.models import ModelConfig
from lighteval_batch.models.model_files import ModelFiles
from lighteval_batch.requests import Answer, Failure, Request

type Deliver = Callable[[Request, Answer | Failure], None]
NOT_A_NUMBER = "The model gave NaN for a log-probability. If its dtype is float16, try bfloat16."


@dataclass(eq=False)
class Delivery:
    """The answer that a backend owes for a request. It is delivered once, and never with a NaN."""

    request: Request
    deliver: Deliver
    done: bool = False
    padding: int = 0

    def finish(self, answer: Answer) -> None:
        answer.padding = self.padding
        if any(math.isnan(value) for values in answer.logprobs for value in values):
            self.fail(NOT_A_NUMBER)
        else:
            self._end(answer)

    def fail(self, reason: str) -> None:
        self._end(Failure(reason))

    def _end(self, outcome: Answer | Failure) -> None:
        if not self.done:
            self.done = True
            self.deliver(self.request, outcome)


class Backend(Protocol):
    """A loaded model, or a server, that answers requests."""

    engine: str  # name and version
    device: str

    def answer(self, requests: Iterator[Request], deliver: Deliver) -> None:
        """Deliver each request once, as it finishes. Take the next only when there is room.

        Neighbouring requests share the longest prefixes.
        """

    def close(self) -> None:
        """End every process and connection that the backend started."""


@runtime_checkable
class LocalBackend(Backend, Protocol):
    """A backend that holds the weights itself, and so can take another checkpoint's."""

    def is_ready_for(self, positions: int | None) -> bool:
        """Tells whether it runs, has no request left over, and its window holds so many tokens."""

    def swap(self, config: ModelConfig, files: ModelFiles) -> bool:
        """Becomes another model of the same engine key, or returns false if it cannot.

        After an error it may hold weights of both, and must be closed.
        """
