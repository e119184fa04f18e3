"""A request while it is being answered. It is delivered once, and never with a NaN."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from lighteval_batch.requests import Answer, Failure, Request

type Deliver = Callable[[Request, Answer | Failure], None]
NOT_A_NUMBER = "The model gave NaN for a log-probability. If its dtype is float16, try bfloat16."


@dataclass(eq=False)
class Job:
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
