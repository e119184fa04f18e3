"""What a worker and its engine's process say to each other, one JSON object a line."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, Protocol, TypedDict


@dataclass(frozen=True)
class Setup:
    """The first message: all that the engine is started with."""

    backend: str
    weights: str
    tokenizer: str
    adapter: str | None
    dtype: str
    device: str
    window: int  # the most positions that a call takes
    config_changes: dict[str, Any]  # to the model's config.json
    tp_size: int
    pp_size: int
    batch_size: int
    trust_remote_code: bool
    end_tokens: list[int]
    arguments: dict[str, Any]


class Ready(TypedDict):
    """The engine's first reply, once it has started."""

    engine: str
    device: str
    cache_tokens: int
    # A recurrent state is saved at a multiple of the step, so many tokens or more before the end
    # of a prompt.
    state_step: int
    state_overhang: int


class Scores(TypedDict):
    """The log-probabilities of a prompt's last tokens, and of each candidate for the next."""

    logprobs: list[float]
    greedy: bool
    candidates: list[float]
    likeliest: int
    cached: int  # prompt tokens that the engine did not compute


class NewTokens(TypedDict):
    """What a generation has gained since its last reply."""

    tokens: list[int]
    logprobs: list[float]
    finish: str | None
    cached: int


class RefusedError(Exception):
    """The engine will not answer one request, and goes on with the others."""


class Engine(Protocol):
    """What the host needs of vLLM or SGLang."""

    loop: Any
    ready: Ready

    async def score(
        self, name: str, tokens: list[int], start: int, candidates: list[int]
    ) -> Scores:
        """Scores the tokens from `start` on, and each candidate after them.

        Reads as much of `tokens[: start - 1]` from the prefix cache as is there.
        """

    def generate(
        self, name: str, tokens: list[int], decoding: dict[str, Any]
    ) -> AsyncIterator[NewTokens]:
        """Streams a generation. It knows no stop strings: the worker aborts it."""

    async def abort(self, name: str) -> None: ...

    async def swap(self, folder: str) -> None:
        """Loads other weights, or another adapter if it has one, and empties the prefix cache."""

    def shutdown(self) -> None: ...
