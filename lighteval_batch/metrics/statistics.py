"""Standard errors. The sample is the unit, however many answers were drawn for it."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

BOOTSTRAP_DRAWS = 1000


def standard_error(aggregation: Callable[[list[Any]], float], values: list[Any]) -> float | None:
    if len(values) < 2:
        return None
    if aggregation in (np.mean, statistics.mean, statistics.fmean):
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
