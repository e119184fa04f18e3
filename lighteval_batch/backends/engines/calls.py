"""The engine calls that answer one request, and which earlier call each waits for."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from itertools import batched
from typing import Any, override

import numpy as np

from lighteval_batch.backends.protocol import Delivery
from lighteval_batch.models.completion import Completion, StopRules
from lighteval_batch.requests import Answer, Decoding, Tokens, shared_length

MAX_CANDIDATES = 128  # vLLM's limit for one call
_SAMPLING = (
    *("temperature", "top_k", "top_p", "min_p", "seed"),
    *("repetition_penalty", "frequency_penalty", "presence_penalty"),
)
# Computing fewer tokens twice is cheaper than waiting for them.
MIN_TOKENS_TO_WAIT_FOR = 4

type Placed = tuple[Call, Call | None]  # a call, and the one whose tokens it needs in the cache


@dataclass(eq=False)
class Call:
    """One sequence that is sent to the engine, for all or part of a request."""

    delivery: Delivery
    tokens: Tokens
    new_tokens: int = field(default=0, init=False)  # that no earlier call puts in the cache
    is_read: bool = field(default=False, init=False)  # its tokens are in the cache
    followers: list["Call"] = field(default_factory=list, init=False)
    branches: list[int] = field(default_factory=list, init=False)  # where later calls leave it

    @property
    def reusable(self) -> int:
        """How many tokens the cache may give.

        Logits are not cached, so never the context's last.
        """
        return len(self.delivery.request.context) - 1

    def message(self) -> dict[str, Any]:
        raise NotImplementedError

    def record(self, reply: dict[str, Any]) -> bool:
        """Takes in a reply of the engine, and returns whether the call is over."""
        raise NotImplementedError

    def rest(self) -> "Call | None":
        """Returns what is left to do of a call that is over."""
        return None


@dataclass(eq=False)
class ScoreCall(Call):
    """A call that scores the choices that differ only in their last token."""

    choices: list[int]
    answer: Answer  # shared by the request's calls

    @override
    def message(self) -> dict[str, Any]:
        return {"start": len(self.delivery.request.context), "candidates": self._candidates()}

    @override
    def record(self, reply: dict[str, Any]) -> bool:
        last_logprobs = dict(zip(self._candidates(), reply["candidates"], strict=True))
        for choice in self.choices:
            last = self.delivery.request.continuations[choice][-1]
            self.answer.logprobs[choice] = [*reply["logprobs"], last_logprobs[last]]
            self.answer.greedy[choice] = reply["greedy"] and bool(last == reply["likeliest"])
        if all(self.answer.logprobs):
            self.delivery.finish(self.answer)
        return True

    def _candidates(self) -> list[int]:
        return sorted(
            {int(self.delivery.request.continuations[choice][-1]) for choice in self.choices}
        )


@dataclass(eq=False)
class GenerateCall(Call):
    """A call that generates, until the shared stop rules end it."""

    decoding: Decoding
    completion: Completion
    longest_input: int  # past so many tokens, another call goes on
    logprobs: list[float] = field(default_factory=list)

    @override
    def message(self) -> dict[str, Any]:
        decoding, done = asdict(self.decoding), len(self.logprobs)
        most = min(decoding["max_new_tokens"] - done, self.longest_input + 1 - len(self.tokens))
        least = min(max(decoding["min_new_tokens"] - done, 0), most)
        lengths = {"max_new_tokens": most, "min_new_tokens": least}
        return {"decoding": {key: decoding[key] for key in _SAMPLING} | lengths}

    @override
    def record(self, reply: dict[str, Any]) -> bool:
        for token, logprob in zip(reply["tokens"], reply["logprobs"], strict=True):
            self.logprobs.append(logprob)
            if answer := self.completion.add(token):
                return self._finish(answer)
        if reply["finish"] == "stop":  # at an end token that only the engine knows
            return self._finish(self.completion.end(ended=True))
        if len(self.tokens) + len(self.logprobs) > self.longest_input:
            return True
        if reply["finish"]:
            self.delivery.fail(
                f"The engine ended a generation ({reply['finish']}) after {len(self.logprobs)} "
                f"of {self.decoding.max_new_tokens} tokens. Its cache may be too small."
            )
        return self.delivery.done

    @override
    def rest(self) -> Call | None:
        if self.delivery.done:
            return None
        tokens = np.concatenate([self.tokens, np.array(self.completion.tokens, np.int32)])
        return replace(self, tokens=tokens, longest_input=sys.maxsize)

    def _finish(self, answer: Answer) -> bool:
        answer.logprobs = [self.logprobs]
        self.delivery.finish(answer)
        return True


def calls_of(delivery: Delivery, rules: StopRules, longest_short: int = sys.maxsize) -> list[Call]:
    """Returns the calls that answer a request.

    A generation that outgrows `longest_short` tokens ends its call there.
    """
    request = delivery.request
    if decoding := request.decoding:
        longest = longest_short if len(request.context) <= longest_short else sys.maxsize
        return [
            GenerateCall(delivery, request.context, decoding, Completion(rules, decoding), longest)
        ]
    by_stem = defaultdict(list)
    for choice, targets in enumerate(request.continuations):
        by_stem[tuple(targets[:-1].tolist())].append(choice)
    count = len(request.continuations)
    answer = Answer([[] for _ in range(count)], [False] * count)
    return [
        ScoreCall(
            delivery,
            np.concatenate([request.context, np.array(stem, np.int32)]),
            list(some),
            answer,
        )
        for stem, choices in by_stem.items()
        for some in batched(choices, MAX_CANDIDATES)
    ]


class PrefixOwners:
    """Finds the call that puts a new call's prefix in the engine's cache.

    Calls that an engine starts together each compute what they share, so a call waits for that one.
    """

    def __init__(self) -> None:
        # Along the latest call's tokens: where each stretch starts, and who computes it.
        self._path: list[tuple[int, Call]] = []

    def place(self, call: Call) -> Iterator[Placed]:
        """Yields the call, with the one that it is to wait for, if any.

        Calls come in an order in which neighbours share the most. Sets `new_tokens`.
        """
        shared = 0
        if self._path:
            shared = shared_length(self._path[-1][1].tokens, call.tokens[: call.reusable])
        while self._path and self._path[-1][0] >= shared:
            self._path.pop()
        worth_it = (
            c for start, c in reversed(self._path) if shared - start >= MIN_TOKENS_TO_WAIT_FOR
        )
        leader = next(worth_it, None)
        self._path.append((shared, call))
        call.new_tokens = len(call.tokens) - shared
        yield call, leader
