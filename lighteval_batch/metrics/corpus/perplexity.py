"""Perplexities over a corpus: all the log-probability over all the samples, words or bytes."""

import math

import numpy as np

from lighteval_batch.errors import EvaluationError
from lighteval_batch.metrics.corpus.preparators import CorpusItem
from lighteval_batch.metrics.metric import one_of
from lighteval_batch.metrics.statistics import CountedComputation, Scorer


class CorpusLevelPerplexityMetric(CountedComputation):
    def __init__(self, metric_type: str) -> None:
        kinds = "perplexity", "weighted_perplexity", "bits_per_byte"
        self.metric_type = one_of("A perplexity's metric_type", metric_type, kinds)

    def _scorer(self, items: list[CorpusItem]) -> Scorer:
        per_sample = self.metric_type == "perplexity"
        nats = np.array([-item["logprobs"] for item in items], float)
        units = np.array([1 if per_sample else item["weights"] for item in items], float)
        if np.isnan(nats).any():
            raise EvaluationError("A log-probability is NaN, so there is no perplexity.")

        def score(times: np.ndarray) -> float:
            if not times @ units:  # only empty texts
                return math.nan
            rate = float(times @ nats) / float(times @ units)
            try:
                return rate / math.log(2) if self.metric_type == "bits_per_byte" else math.exp(rate)
            except OverflowError:
                return math.inf

        return score
