"""A sample and the model's response to it, with lighteval's field names."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class SamplingMethod(StrEnum):
    GENERATIVE = "GENERATIVE"
    LOGPROBS = "LOGPROBS"
    PERPLEXITY = "PERPLEXITY"


def as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    # A union would be built anew for each call, which takes longer than all the rest.
    return list(value) if isinstance(value, (list, tuple)) else [value]


@dataclass(slots=True)
class Doc:
    """One sample. A prompt function sets the fields up to `messages`; the task sets the rest."""

    query: str
    choices: list[str] | None = None
    gold_index: int | list[int] | None = None
    instruction: str | None = None
    images: list[Any] | None = None  # refused: models read only text
    specific: dict[str, Any] | None = None
    unconditioned_query: str | None = None
    original_query: str | None = None
    fewshot_sorting_class: str | int | None = None
    task_name: str = ""
    gold_prefix: str = " "  # between a shot's query and its gold, in a plain prompt
    messages: list[dict[str, str]] | None = None  # a whole conversation, in place of the query
    id: str = ""
    fewshot_samples: list["Doc"] = field(default_factory=list)
    fewshot_seed: int = 0
    sampling_methods: list[SamplingMethod] = field(default_factory=list)
    generation_size: int | None = None
    stop_sequences: list[str] | None = None
    num_samples: int = 1
    use_logits: bool = False  # accepted from lighteval's tasks; has no effect

    def get_golds(self) -> list[str]:
        choices = self.choices or []
        if isinstance(self.gold_index, int):
            return as_list(choices[self.gold_index])
        return [gold for index in as_list(self.gold_index) for gold in as_list(choices[index])]


@dataclass(slots=True)
class ModelResponse:
    """Lists have an item for each choice, generated sample or window of text."""

    input: str | None = None
    input_tokens: list[int] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    output_tokens: list[list[int]] = field(default_factory=list)
    text_post_processed: list[str] | None = None
    reasonings: list[str | None] = field(default_factory=list)
    finish_reasons: list[str] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    unconditioned_logprobs: list[float] = field(default_factory=list)
    argmax_logits_eq_gold: list[bool] = field(default_factory=list)
    truncated_tokens_count: int = 0
    padded_tokens_count: int = 0

    @property
    def final_text(self) -> list[str]:
        """The generations without their thoughts."""
        return self.text if self.text_post_processed is None else self.text_post_processed
