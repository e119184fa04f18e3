"""What a metric is: a function of one sample, and a function of all the samples' values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lighteval_batch.samples import Doc, ModelResponse, SamplingMethod


@dataclass(frozen=True)
class Metric:
    """Each function may also be an object with `compute` or `compute_corpus`, as in lighteval."""

    metric_name: str
    higher_is_better: bool
    category: SamplingMethod
    sample_level_fn: Any
    corpus_level_fn: Any = np.mean
    needs_gold: bool = False

    def compute_sample(self, doc: Doc, model_response: ModelResponse) -> Any:
        compute = getattr(self.sample_level_fn, "compute", self.sample_level_fn)
        return compute(doc=doc, model_response=model_response)

    @property
    def aggregation(self) -> Callable[[list[Any]], float]:
        return getattr(self.corpus_level_fn, "compute_corpus", self.corpus_level_fn)


class SampleLevelMetric(Metric):
    """Each sample has a score."""


class CorpusLevelMetric(Metric):
    """Each sample gives only the ingredients of the task's score."""
