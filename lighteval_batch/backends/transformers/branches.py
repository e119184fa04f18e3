"""A request's choices or generation: what is known so far, and what it needs next."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lighteval_batch.backends.protocol import NOT_A_NUMBER, Deliver, Delivery
from lighteval_batch.backends.transformers.drafts import Drafter
from lighteval_batch.models.completion import Completion, StopRules
from lighteval_batch.requests import Answer, Decoding, Request, Tokens

# Memory is reserved this far ahead. A generation that then outgrows it waits its turn.
RESERVED_TOKENS = 256


@dataclass(eq=False)
class Choice:
    """One continuation. The model reads `inputs`, and its logits are wanted from `cursor` on."""

    delivery: Delivery
    siblings: list["Choice"]
    targets: Tokens
    inputs: Tokens
    logprobs: list[float] = field(default_factory=list)
    greedy: bool = True

    @property
    def cursor(self) -> int:
        return len(self.delivery.request.context) - 1 + len(self.logprobs)

    @property
    def done(self) -> bool:
        return self.delivery.done or len(self.logprobs) == len(self.targets)

    @property
    def final_length(self) -> int:
        return len(self.inputs)

    @cached_property
    def row_key(self) -> bytes:
        """Choices of one token have the same inputs, and can share a row of a batch."""
        return self.inputs.tobytes()

    def next_targets(self, count: int) -> Tokens:
        return self.targets[len(self.logprobs) :][:count]

    def record(self, logprobs: list[float], greedy: bool) -> None:
        self.logprobs += logprobs
        self.greedy &= greedy
        choices = self.siblings
        if all(choice.done for choice in choices):
            self.delivery.finish(Answer([c.logprobs for c in choices], [c.greedy for c in choices]))


@dataclass(eq=False)
class Generation:
    delivery: Delivery
    decoding: Decoding
    rules: StopRules
    logprobs: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._completion = Completion(self.rules, self.decoding)
        self.tokens = self._completion.tokens

    @property
    def inputs(self) -> Tokens:
        return np.concatenate([self.delivery.request.context, np.array(self.tokens, np.int32)])

    @property
    def cursor(self) -> int:
        return len(self.delivery.request.context) + len(self.tokens) - 1

    @property
    def done(self) -> bool:
        return self.delivery.done

    @property
    def final_length(self) -> int:
        """With room for some more tokens. Few generations use all of a large budget."""
        return self.cursor + min(
            self.decoding.max_new_tokens - len(self.tokens), RESERVED_TOKENS + 1
        )

    @property
    def row_key(self) -> object:
        return self

    @cached_property
    def _drafter(self) -> Drafter:
        return Drafter(self.delivery.request.context)

    def draft(self, limit: int) -> list[int]:
        """None under a penalty, which changes with every token."""
        decoding = self.decoding
        if (
            decoding.repetition_penalty != 1
            or decoding.frequency_penalty
            or decoding.presence_penalty
        ):
            return []
        return self._drafter.draft(min(limit, decoding.max_new_tokens - len(self.tokens) - 1))

    def record(self, tokens: list[int], logprobs: list[float]) -> None:
        self._drafter.extend(tokens)
        for token, logprob in zip(tokens, logprobs, strict=True):
            self.logprobs.append(logprob)
            answer = self._completion.add(token)
            if math.isnan(logprob):
                self.delivery.fail(NOT_A_NUMBER)
            elif answer:
                answer.logprobs = [self.logprobs]
                self.delivery.finish(answer)
            if self.done:
                return


Branch = Choice | Generation


def branches_of(request: Request, deliver: Deliver, rules: StopRules) -> Sequence[Branch]:
    """Choices come sorted, so that those with a common start are neighbours."""
    delivery = Delivery(request, deliver)
    if request.decoding:
        return [Generation(delivery, request.decoding, rules)]
    choices: list[Choice] = []
    for targets in request.continuations:
        inputs = np.concatenate([request.context, targets[:-1]])
        choices.append(Choice(delivery, choices, targets, inputs))
    return sorted(choices, key=lambda choice: choice.targets.tolist())
