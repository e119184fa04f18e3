"""Has an engine save a hybrid's recurrent state wherever calls part ways.

An engine saves a state at the end of a prompt. So what calls share is first sent as a prompt of
its own, and they wait for it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, override

from lighteval_batch.backends.engines.calls import Call, Placed
from lighteval_batch.requests import shared_length

# A state that saves fewer tokens is not worth its call and its memory.
MIN_TOKENS_TO_SAVE = 16


@dataclass(eq=False)
class PrefixCall(Call):
    """A call that only leaves its tokens' state in the engine's cache."""

    @override
    def message(self) -> dict[str, Any]:
        return {"start": len(self.tokens), "candidates": [0]}

    @override
    def record(self, reply: dict[str, Any]) -> bool:
        return True


class SavedStates:
    """Puts a `PrefixCall` before a call for each point at which other calls leave it.

    States are saved at multiples of `step`, and `overhang` tokens before a prompt's end.
    """

    def __init__(self, step: int, overhang: int) -> None:
        self._step, self._overhang = step, overhang
        self._latest: Call | None = None
        # Along the latest call's tokens: where a state is saved, and by which call.
        self._path: list[tuple[int, Call | None]] = [(0, None)]

    def place(self, call: Call) -> Iterator[Placed]:
        """Yields what to send for a call, each with the call that it resumes from."""
        shared = _shared(self._latest, call) if self._latest else 0
        self._latest = call
        while self._path[-1][0] > shared:
            self._path.pop()
        for branch in sorted({shared, *call.branches}):
            depth = min(branch, call.reusable) // self._step * self._step
            if depth - self._path[-1][0] >= MIN_TOKENS_TO_SAVE:
                prefix = PrefixCall(call.delivery, call.tokens[: depth + self._overhang])
                yield self._resumed(prefix)
                self._path.append((depth, prefix))
        yield self._resumed(call)

    def _resumed(self, call: Call) -> Placed:
        depth, leader = self._path[-1]
        call.new_tokens = len(call.tokens) - depth
        return call, leader


def mark_branches(calls: list[Call]) -> None:
    """Tells each call where the later ones leave it, since a state cannot be saved in hindsight."""
    for call, following in reversed(list(pairwise(calls))):
        shared = _shared(call, following)
        call.branches = [*(depth for depth in following.branches if depth < shared), shared]


def _shared(earlier: Call, later: Call) -> int:
    return shared_length(earlier.tokens, later.tokens[: later.reusable])
