"""What a model is asked, and what it answers."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

type Tokens = NDArray[np.int32]
type Turns = list[dict[str, str]]  # a conversation: each turn has a role and content


@dataclass(frozen=True, slots=True)
class Decoding:
    """How to complete one prompt. Every field is final: no backend adds a default of its own."""

    max_new_tokens: int  # 0 leaves it to an endpoint, whose window is unknown
    min_new_tokens: int = 0
    stop: tuple[str, ...] = ()
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    seed: int = 0
    thinking: bool = False  # the prompt ends with an open reasoning tag
    # Within max_new_tokens, the budgets of a first thought and of the answer. 0 is none.
    max_thinking_tokens: int = 0
    max_answer_tokens: int = 0
    # These keep a tokenizer's answers apart from those that were stored without regard to them.
    has_own_markers: bool = False  # for thoughts, in place of the reasoning tags
    adds_first_space: bool = False
    penalizes_prompt: bool = False  # likewise, on SGLang, whose own penalty does not
    # If a server's model turns out to think, it is asked again with room for that. In no key,
    # since the other fields and the model hash decide it.
    may_think: bool = False


@dataclass(slots=True, eq=False)
class Request:
    """Score the continuations of a context or, given `decoding`, complete it."""

    context: Tokens
    continuations: list[Tokens] = field(default_factory=list)
    decoding: Decoding | None = None
    truncated: int = 0  # tokens cut from the context to fit the model's window

    @property
    def prompt_tokens(self) -> int:
        return len(self.context) + sum(map(len, self.continuations))


@dataclass(slots=True)
class Answer:
    logprobs: list[list[float]]  # for each continuation, or the one generation: one a token
    greedy: list[bool] = field(default_factory=list)  # is each continuation the likeliest?
    text: str = ""
    tokens: list[int] = field(default_factory=list)
    finish_reason: Literal["stop", "length", "refusal"] | None = None
    padding: int = 0
    engine: str = field(default="", compare=False)  # where it differs from its backend's
    # Counts that `tokens` does not give, where they are known. The first two are a server's.
    billed_prompt: int | None = field(default=None, compare=False)
    billed_generated: int | None = field(default=None, compare=False)  # thoughts included
    thought_tokens: int | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Failure:
    reason: str


def shared_length(first: Tokens, second: Tokens) -> int:
    """The length of the longest common prefix."""
    length = min(len(first), len(second))
    [differences] = (first[:length] != second[:length]).nonzero()
    return int(differences[0]) if len(differences) else length


def common_prefix[Items: (str, list[Any], tuple[Any, ...])](sequences: Sequence[Items]) -> Items:
    """The longest start that all share. It halves its way there, since prompts are long."""
    first, last = min(sequences), max(sequences)
    differs = bisect_left(range(len(first)), True, key=lambda at: first[: at + 1] != last[: at + 1])
    return first[:differs]
