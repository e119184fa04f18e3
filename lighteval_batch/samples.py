"""A sample, the model's response to it, and what its metrics noted. The names are lighteval's."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class SamplingMethod(StrEnum):
    """What a metric needs of the model: a text, its choices' log-probabilities, or a perplexity."""

    GENERATIVE = "GENERATIVE"
    LOGPROBS = "LOGPROBS"
    PERPLEXITY = "PERPLEXITY"
    SCORED_GOLD = "SCORED_GOLD"  # the gold's log-probability alone; lighteval lacks it


def as_list(value: Any) -> list[Any]:
    """Returns a list of the items, for a field that may hold none, one or several."""
    if value is None:
        return []
    # A union would be built anew for each call, which takes longer than all the rest.
    return list(value) if isinstance(value, (list, tuple)) else [value]


@dataclass(frozen=True, slots=True)
class Notes:
    """What metrics report about a sample besides its scores, with `doc.notes |= Notes(...)`.

    The results count them, and the details show them in the column `specific`.
    """

    extracted_predictions: list[Any] | None = None  # read from each answer; None or "" if nothing
    extracted_golds: list[Any] | None = None
    other: dict[str, Any] = field(default_factory=dict)  # shown only, such as a judge's replies
    timed_out: int = 0  # answers that could not be scored in time
    no_verdict: int = 0  # replies of a judge that held no verdict

    def __or__(self, later: "Notes") -> "Notes":
        """Adds a later metric's notes. An answer that times out in both is counted once."""
        if self is NO_NOTES:
            return later
        predictions, golds = later.extracted_predictions, later.extracted_golds
        return Notes(
            self.extracted_predictions if predictions is None else predictions,
            self.extracted_golds if golds is None else golds,
            self.other | later.other,
            max(self.timed_out, later.timed_out),
            self.no_verdict + later.no_verdict,
        )


NO_NOTES = Notes()


@dataclass(slots=True)
class Doc:
    """One sample. A prompt function sets the fields up to `messages`; the task sets the rest."""

    query: str
    choices: list[str] | None = None
    gold_index: int | list[int] | None = None
    instruction: str | None = None
    images: list[Any] | None = None  # refused: models read only text
    specific: dict[str, Any] | None = None  # the task's own data, for its metrics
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
    notes: Notes = field(default=NO_NOTES, repr=False)

    def get_golds(self) -> list[str]:
        choices = self.choices or []
        if isinstance(self.gold_index, int):
            return as_list(choices[self.gold_index])
        return [gold for index in as_list(self.gold_index) for gold in as_list(choices[index])]


def question_of(doc: Doc) -> str:
    """Returns a sample's query without the instruction, which a prompt shows only once."""
    if doc.instruction is not None and doc.query.startswith(doc.instruction):
        return doc.query.removeprefix(doc.instruction).strip()
    return doc.query


@dataclass(slots=True)
class ModelResponse:
    """The model's response to a sample. A list has an item for each choice, answer or window."""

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
    extracted: list[str] | None = None  # by the task's `extract`; empty where it found nothing

    @property
    def final_text(self) -> list[str]:
        """The generations without their thoughts, or the part of each that the task extracts."""
        if self.extracted is not None:
            return self.extracted
        return self.text if self.text_post_processed is None else self.text_post_processed
