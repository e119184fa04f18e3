"""Finds, from a run's files alone, the rule that made a task's score of its samples' values."""

import math
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import Any

import numpy as np

from lighteval_batch.analysis.compare.pairing import Samples
from lighteval_batch.metrics.builtin import corpus_computations
from lighteval_batch.metrics.statistics import Scorer

_OF_NUMBERS: list[Callable[[np.ndarray], Any]] = [np.median, np.sum, np.max, np.min]
type Rule = Callable[[list[Any]], Scorer]


def is_mean(values: list[Any], score: float) -> bool:
    """Tells whether the score is the mean of the samples' values."""
    return _are_numbers(values) and _agrees(fmean(values), score)


def corpus_scorer(samples: Samples, metric: str, values: list[Any], score: float) -> Scorer | None:
    """Finds the known rule that gives the stored score, since no code of a task is loaded."""
    repeats = np.array([repeat for _, repeat in samples.rows])
    # Few-shot seeds are scored apart. A question that a corpus merely holds twice is no seed.
    sizes = np.bincount(repeats)
    seeds = repeats if (sizes == sizes[0]).all() else np.zeros_like(repeats)
    runs = [np.flatnonzero(seeds == seed) for seed in range(seeds.max() + 1)]
    for rule in _rules(metric, values):
        try:
            scorer = _averaged(rule, values, runs)
            if _agrees(scorer(np.ones(len(values))), score):
                return scorer
        except Exception:  # the values are another rule's
            continue
    return None


def _rules(metric: str, values: list[Any]) -> Iterator[Rule]:
    if _are_numbers(values):
        yield from map(_of_numbers, _OF_NUMBERS)
    elif all(isinstance(value, list) for value in values):
        yield _of_pooled_lists
    else:
        yield from (computation.scorer for computation in corpus_computations(metric))


def _of_numbers(function: Callable[[np.ndarray], Any]) -> Rule:
    return lambda values: lambda times: float(function(np.repeat(values, times.astype(int))))


def _of_pooled_lists(values: list[Any]) -> Scorer:
    """Averages all rows' items together, such as the verdicts on a prompt's instructions."""
    sums, lengths = np.array([(sum(row), len(row)) for row in values], float).T
    return lambda times: float(times @ sums / (times @ lengths))


def _averaged(rule: Rule, values: list[Any], runs: list[np.ndarray]) -> Scorer:
    """Applies a rule to each few-shot seed's rows, and averages the scores."""
    scorers = [(rule([values[row] for row in rows]), rows) for rows in runs]
    return lambda times: fmean(of(times[rows]) for of, rows in scorers if times[rows].any())


def _are_numbers(values: list[Any]) -> bool:
    return all(isinstance(value, int | float) for value in values)


def _agrees(computed: float, stored: float) -> bool:
    return math.isclose(computed, stored, rel_tol=1e-6, abs_tol=1e-9)
