"""A task's definition, with lighteval's fields."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from lighteval_batch.config.generation import TaskSampling
from lighteval_batch.metrics.metric import Metric
from lighteval_batch.samples import Doc, SamplingMethod, as_list

type Row = dict[str, Any]


@dataclass
class LightevalTaskConfig:
    """A task's definition: where its rows are, how one becomes a sample, and its metrics."""

    name: str
    prompt_function: Callable[[Row, str], Doc | None]  # None skips the row
    hf_repo: str  # a Hub id, a folder, or a JSONL, JSON, CSV or Parquet file or URL
    hf_subset: str | None = None
    metrics: Sequence[Metric] = ()
    hf_revision: str | None = None
    hf_filter: Callable[[Row], bool] | None = None
    hf_avail_splits: Sequence[str] = ("train", "validation", "test")
    evaluation_splits: Sequence[str] = ("validation",)
    few_shots_split: str | None = None
    few_shots_dataset: str | None = None
    few_shots_select: str | None = None
    generation_size: int | None = None
    stop_sequence: Sequence[str] | None = None  # not applied under a chat template
    num_samples: int | Sequence[int] | None = None
    sampling: TaskSampling = field(default_factory=TaskSampling)
    cells_as_typed: bool = False  # in a folder, and not with the types that `datasets` guesses
    version: int | float | str = 0
    packages: dict[str, str] = field(default_factory=dict)  # that define it, with their versions
    refusal: str = ""  # why it cannot run, which matters only if a manifest names it
    source: str = ""  # the benchmark's authors and year
    licence: str = ""  # of its data
    optional_metrics: Sequence[Metric] = ()  # scored only if a task entry names them
    added_metrics: Sequence[str] = ()  # the names of those that it has only for a suite
    extract: str | None = None  # a regular expression for the part of a reply that is scored
    scores_by: Sequence[str] = ()  # keys of `Doc.specific`, each value of which gets its scores
    # Refused in a custom task.
    generation_grammar: Any = None
    must_remove_duplicate_docs: bool = False
    # Accepted from tasks written for lighteval. They have no effect on its own pipeline either.
    num_fewshots: int = 0
    solver: Any = None
    scorer: Any = None
    sample_fields: Any = None
    sample_to_fewshot: Any = None
    filter: Any = None

    def __post_init__(self) -> None:
        self.metrics = tuple(as_list(self.metrics))
        self.optional_metrics = tuple(as_list(self.optional_metrics))
        self.evaluation_splits = tuple(as_list(self.evaluation_splits))
        self.stop_sequence = tuple(as_list(self.stop_sequence))
        self.scores_by = tuple(as_list(self.scores_by))

    @property
    def methods(self) -> list[SamplingMethod]:
        return sorted({SamplingMethod(metric.category) for metric in self.metrics})

    def shots_split(self) -> str | None:
        """Returns the split that shots come from. None means the evaluated rows themselves."""
        if self.few_shots_split:
            return self.few_shots_split
        spare = [s for s in self.hf_avail_splits or () if s not in self.evaluation_splits]
        preferred = ("train", "dev", "valid", "default")
        return next((split for word in preferred for split in spare if word in split), None)
