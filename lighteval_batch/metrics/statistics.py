"""Standard errors. The sample is the unit, however many answers were drawn for it."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

BOOTSTRAP_DRAWS = 1000
_MEANS = np.mean, statistics.mean, statistics.fmean


def score_and_error(
    aggregation: Callable[[list[Any]], float], values: list[Any], seeds: int = 1
) -> tuple[float, float | None]:
    """`values` has every sample once for each few-shot seed. The seeds' scores are averaged."""
    count = len(values) // seeds
    runs = [values[start : start + count] for start in range(0, len(values), count)]
    if seeds > 1 and aggregation in _MEANS:
        runs = [np.mean(runs, axis=0).tolist()]
    errors = [error for run in runs if (error := standard_error(aggregation, run)) is not None]
    score = sum(float(aggregation(run)) for run in runs) / len(runs)
    # The seeds share their samples, so their errors do not cancel.
    return score, sum(errors) / len(errors) if errors else None


def standard_error(aggregation: Callable[[list[Any]], float], values: list[Any]) -> float | None:
    if len(values) < 2:
        return None
    if aggregation in _MEANS:
        return float(np.std(values, ddof=1) / math.sqrt(len(values)))
    return bootstrap_error(aggregation, values)


def bootstrap_error(aggregation: Callable[[list[Any]], float], values: list[Any]) -> float:
    generator = np.random.default_rng(0)
    count = len(values)
    scores = [
        aggregation([values[index] for index in generator.integers(count, size=count).tolist()])
        for _ in range(BOOTSTRAP_DRAWS)
    ]
    with np.errstate(all="ignore"):  # an infinite perplexity has no error
        return float(np.std(scores, ddof=1))


def error_of_average(errors: Sequence[float]) -> float:
    """For an unweighted average of independent scores."""
    return math.hypot(*errors) / len(errors)
