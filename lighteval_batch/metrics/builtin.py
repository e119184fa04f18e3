"""The built-in metrics: by lighteval's names in Python, by their results keys in YAML."""

from typing import Any

from lighteval_batch.errors import InputError, suggestion
from lighteval_batch.metrics import choices, exact_match, extractive, perplexity
from lighteval_batch.metrics.judge import JUDGE
from lighteval_batch.metrics.metric import (
    CorpusLevelMetric,
    Metric,
    SampleLevelComputation,
    SampleLevelMetric,
)
from lighteval_batch.samples import SamplingMethod


class _AgainstGold(SampleLevelComputation):
    needs_gold = True

    def __init__(self, function: Any, category: SamplingMethod) -> None:
        self.compute = function  # type: ignore[method-assign]
        self.ranks_choices = category == SamplingMethod.LOGPROBS


def _against_gold(name: str, category: SamplingMethod, function: object) -> Metric:
    return SampleLevelMetric(name, True, category, _AgainstGold(function, category))


def _perplexity(name: str, prepare: object, aggregate: object) -> Metric:
    return CorpusLevelMetric(name, False, SamplingMethod.PERPLEXITY, prepare, aggregate)


class Metrics:
    exact_match = _against_gold("em", SamplingMethod.GENERATIVE, exact_match.exact_match)
    expr_gold_metric = _against_gold(
        "extractive_match", SamplingMethod.GENERATIVE, extractive.extractive_match
    )
    loglikelihood_acc = _against_gold("acc", SamplingMethod.LOGPROBS, choices.accuracy)
    loglikelihood_acc_norm = _against_gold(
        "acc_norm", SamplingMethod.LOGPROBS, choices.accuracy_per_character
    )
    judge = JUDGE
    word_perplexity = _perplexity(
        "word_perplexity", perplexity.per_word, perplexity.weighted_perplexity
    )
    byte_perplexity = _perplexity(
        "byte_perplexity", perplexity.per_byte, perplexity.weighted_perplexity
    )
    bits_per_byte = _perplexity("bits_per_byte", perplexity.per_byte, perplexity.bits_per_byte)


_BY_KEY = {m.metric_name: m for m in vars(Metrics).values() if isinstance(m, Metric)}


def find_metric(name: str, own: tuple[Metric, ...] = ()) -> Metric:
    """A task's own metric of that name comes before a built-in one."""
    known = _BY_KEY | {name: metric for metric in own for name in metric.names}
    if name not in known:
        raise InputError(f"Unknown metric {name!r}. {suggestion(name, known)}")
    return known[name]
