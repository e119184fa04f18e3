"""Standard errors. The sample is the unit, however many answers were drawn for it."""

import logging
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from itertools import batched, compress
from typing import Any

import numpy as np

from lighteval_batch.errors import describe
from lighteval_batch.metrics.each_answer import PerAnswer, by_answer
from lighteval_batch.metrics.metric import CorpusLevelComputation

logger = logging.getLogger(__name__)

BOOTSTRAP_DRAWS = 1000
_DRAWN_AT_ONCE = 50_000  # indexes, which stay in the processor's cache
_MEANS = np.mean, statistics.mean, statistics.fmean
# The corpus's score, given how many times each sample is in it.
type Scorer = Callable[[np.ndarray], float]
# How a score depends on its rows: the values that it is the mean of, or else its scorer.
type ByRow = np.ndarray | Scorer


class CountedComputation(CorpusLevelComputation):
    """Reads its samples once, so that a bootstrap draw costs only arithmetic on arrays."""

    def scorer(self, items: list[Any]) -> Scorer:
        """Returns a function that scores the corpus, given how often each sample is in it.

        With several answers a row, the mean of the scores of `by_answer`'s corpora.
        """
        scorers = list(map(self._scorer, by_answer(list(map(_apart, items)))))
        return lambda times: sum(scorer(times) for scorer in scorers) / len(scorers)

    def _scorer(self, items: list[Any]) -> Scorer:
        raise NotImplementedError

    def compute_corpus(self, items: list[Any]) -> float:
        return float(self.scorer(items)(np.ones(len(items))))


def _apart(item: Any) -> Any:
    texts = item.get("preds") if isinstance(item, dict) else None
    if isinstance(texts, list) and len(texts) > 1 and isinstance(texts[0], str):
        return PerAnswer(item | {"preds": [text]} for text in texts)
    return item


class _MeanOverAnswers(CorpusLevelComputation):
    def __init__(self, aggregation: Callable[[list[Any]], Any]) -> None:
        self._aggregation = aggregation
        self.most_draws = getattr(getattr(aggregation, "__self__", None), "most_draws", None)

    def compute_corpus(self, items: list[Any]) -> Any:
        scores = list(map(self._aggregation, by_answer(items)))
        if isinstance(scores[0], dict):  # a grouping's, by name
            return {
                name: statistics.fmean(by_name[name] for by_name in scores) for name in scores[0]
            }
        return statistics.fmean(scores)


def fitted_to(
    values: list[Any], aggregation: Callable[[list[Any]], float]
) -> Callable[[list[Any]], float]:
    """Adapts an aggregation to rows that have a value for each answer, if any has."""
    if _is_counted(aggregation) or not any(isinstance(value, PerAnswer) for value in values):
        return aggregation
    return _MeanOverAnswers(aggregation).compute_corpus


def _is_counted(aggregation: Callable[[list[Any]], float]) -> bool:
    """Tells whether it is a `CountedComputation`'s, and no subclass has replaced it."""
    return getattr(aggregation, "__func__", None) is CountedComputation.compute_corpus


def is_mean(aggregation: object) -> bool:
    return aggregation in _MEANS


def score_and_error(
    aggregation: Callable[[list[Any]], float],
    values: list[Any],
    seeds: int = 1,
    draws: int = BOOTSTRAP_DRAWS,
) -> tuple[float, float | None]:
    """Returns a task's score and its standard error.

    `values` has every sample once for each few-shot seed. The seeds' scores are averaged.
    """
    count = len(values) // seeds
    runs = [values[start : start + count] for start in range(0, len(values), count)]
    if seeds > 1 and is_mean(aggregation):
        runs = [np.mean(runs, axis=0).tolist()]
    scores, errors = zip(*(_of_one_run(aggregation, run, draws) for run in runs), strict=True)
    # The seeds share their samples, so their errors do not cancel.
    return sum(scores) / len(runs), None if None in errors else sum(errors) / len(runs)


def by_row(aggregation: Callable[[list[Any]], float], values: list[Any], seeds: int) -> ByRow:
    """Returns how a task's score depends on its rows. The scorer takes each at most once."""
    runs = list(map(list, batched(values, count := len(values) // seeds)))
    if is_mean(aggregation):
        return np.reshape(np.array(values, float), (seeds, count, -1)).mean(axis=(0, 2))
    if (owner := getattr(aggregation, "__self__", None)) and _is_counted(aggregation):
        scorers = list(map(owner.scorer, runs))
        return lambda times: statistics.fmean(scorer(times) for scorer in scorers)
    return lambda times: statistics.fmean(aggregation(list(compress(run, times))) for run in runs)


def _of_one_run(
    aggregation: Callable[[list[Any]], float], values: list[Any], draws: int
) -> tuple[float, Any]:
    count, owner = len(values), getattr(aggregation, "__self__", None)
    if (most := getattr(owner, "most_draws", None)) is not None:
        draws = min(draws, most)
    if owner and _is_counted(aggregation):
        scorer = owner.scorer(values)
        error = _spread(
            lambda drawn: scorer(np.bincount(drawn, minlength=count) * 1.0), count, draws
        )
        return float(scorer(np.ones(count))), error
    if is_mean(aggregation) and count > 1:
        return float(aggregation(values)), float(np.std(values, ddof=1) / math.sqrt(count))
    return float(aggregation(values)), bootstrap_error(aggregation, values, draws)


def bootstrap_error(
    aggregation: Callable[[list[Any]], float], values: list[Any], draws: int = BOOTSTRAP_DRAWS
) -> float | None:
    return _spread(
        lambda drawn: aggregation([values[i] for i in drawn.tolist()]), len(values), draws
    )


def _spread(
    score_of_indexes: Callable[[np.ndarray], float], count: int, draws: int
) -> float | None:
    if count < 2 or draws < 2:
        return None
    try:
        return bootstrap_spread(lambda batch: map(score_of_indexes, batch), count, draws)
    except Exception as error:
        # A draw may lack what the corpus has, such as its one positive row.
        logger.warning("A score has no standard error: a bootstrap draw raised %s", describe(error))
        return None


def bootstrap_spread(
    scores_of: Callable[[np.ndarray], Iterable[float]], count: int, draws: int
) -> float:
    """Returns the standard deviation of a score over draws of `count` samples, with replacement.

    `scores_of` gets several draws at once, each a row of indexes. The draws are always the same.
    """
    generator, at_once = np.random.default_rng(0), max(_DRAWN_AT_ONCE // count, 1)
    scores: list[float] = []
    with np.errstate(all="ignore"):  # an infinite perplexity has no error
        for done in range(0, draws, at_once):
            scores.extend(
                scores_of(generator.integers(count, size=(min(at_once, draws - done), count)))
            )
        return float(np.std(scores, ddof=1))


def error_of_average(
    errors: Sequence[float], weights: Sequence[float], origins: Sequence[str]
) -> float:
    """Returns the standard error of a weighted average of scores.

    Those of one origin share their rows, so their errors add up. Others are independent.
    """
    sums = dict.fromkeys(origins, 0.0)
    for origin, error, weight in zip(origins, errors, weights, strict=True):
        sums[origin] += error * weight
    return math.hypot(*sums.values()) / sum(weights)
