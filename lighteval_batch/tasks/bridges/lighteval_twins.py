"""Puts a built-in metric in the place of lighteval's of the same class, without its faults."""

import inspect
from typing import Any

import numpy as np
from lighteval.metrics.metrics_corpus import CorpusLevelPerplexityMetric as TheirPerplexity
from lighteval.metrics.metrics_sample import SamplingMetric as TheirSamplingMetric
from lighteval.utils.language import Language

from lighteval_batch.errors import InputError
from lighteval_batch.metrics import choices, sampling
from lighteval_batch.metrics.corpus import preparators
from lighteval_batch.metrics.corpus.perplexity import CorpusLevelPerplexityMetric
from lighteval_batch.metrics.extraction import matching, maths
from lighteval_batch.metrics.metric import (
    CorpusLevelMetric,
    Metric,
    SampleLevelMetric,
    SampleLevelMetricGrouping,
)
from lighteval_batch.metrics.text import f1, rouge
from lighteval_batch.metrics.text.exact_match import ExactMatches
from lighteval_batch.metrics.text.multilingual import QuasiExactMatches, QuasiF1
from lighteval_batch.samples import SamplingMethod

_TWINS: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        *(ExactMatches, f1.F1_score, f1.DropMetrics, rouge.ROUGE),
        *(choices.Recall, choices.MRR, choices.AccGoldLikelihood),
        *(sampling.AvgAtN, sampling.MajAtN, sampling.PassAtK, sampling.GPassAtK),
        *(matching.MultilingualExtractiveMatchMetric, matching.IndicesExtractionConfig),
        *(maths.ExprExtractionConfig, maths.LatexExtractionConfig),
        *(preparators.TargetPerplexityPreparator, CorpusLevelPerplexityMetric),
    )
}
_KEEPING_NUMBERS = {ExactMatches: QuasiExactMatches, f1.F1_score: QuasiF1}


class _NoTwinError(Exception):
    """lighteval's object has a class or a setting that no built-in one has."""


def twin_of(theirs: Any, names: Any) -> Metric | None:
    """Returns the built-in metric with the settings of lighteval's, or None if there is none."""
    try:
        function = _twin(theirs.sample_level_fn)
        function.check()
    except (_NoTwinError, InputError):
        return None
    category, whole = SamplingMethod(theirs.category.value), theirs.corpus_level_fn
    if isinstance(function, preparators.TargetPerplexityPreparator):
        is_known = type(whole) is TheirPerplexity
        return (
            CorpusLevelMetric(names, False, category, function, _twin(whole)) if is_known else None
        )
    # lighteval gives DROP the score of its best row.
    means = [np.mean, max] if isinstance(function, f1.DropMetrics) else [np.mean]
    aggregations = theirs.get_corpus_aggregations().values()
    if theirs.batched_compute or any(aggregation not in means for aggregation in aggregations):
        return None
    direction = theirs.higher_is_better
    if not isinstance(names, list):
        is_one = len(getattr(function, "metric_names", ())) < 2
        return SampleLevelMetric(names, direction, category, function) if is_one else None
    is_higher = all(direction.values()) if isinstance(direction, dict) else direction
    names = getattr(function, "metric_names", names)
    return SampleLevelMetricGrouping(names, True, category, function) if is_higher else None


def _twin(theirs: Any) -> Any:
    kind = type(theirs)
    if not kind.__module__.startswith("lighteval.metrics.") or kind.__name__ not in _TWINS:
        raise _NoTwinError
    built_in = _TWINS[kind.__name__]
    normalizer = getattr(getattr(theirs, "normalize_pred", None), "__qualname__", "")
    if normalizer.startswith("get_multilingual_normalizer."):  # it drops signs and decimal points
        built_in = _KEEPING_NUMBERS.get(built_in, built_in)
    try:
        return built_in(**_settings(theirs))
    except (TypeError, AttributeError) as error:
        raise _NoTwinError from error


def _settings(theirs: Any) -> dict[str, Any]:
    """Recovers the arguments with which lighteval's object was made."""
    kind = type(theirs).__name__
    if kind == "Recall":
        return {"k": getattr(theirs, "k", theirs.recall_depth)}
    settings = {
        name: getattr(theirs, name)
        for name in inspect.signature(type(theirs)).parameters
        if name not in ("kwargs", "name_prefix", "normalization_config")
    }
    if isinstance(theirs, TheirSamplingMetric):
        scorer = theirs.type_exact_match or _twin(getattr(theirs.compute_score, "__self__", None))
        settings |= {"normalize": theirs.normalize, "strip_strings": theirs.strip_strings}
        settings["sample_scoring_function"] = scorer
    if kind == "GPassAtK":
        settings["name_prefix"] = theirs.name.removesuffix("g-pass@").removesuffix("_")
    if isinstance(language := settings.get("language"), Language):
        settings["language"] = language.value
        for name in "gold_extraction_target", "pred_extraction_target":
            settings[name] = tuple(map(_twin, settings[name]))
        if settings["aggregation_function"] is max:  # the best of a row's answers
            del settings["aggregation_function"]
    return settings
