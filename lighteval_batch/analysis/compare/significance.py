"""Tests of a paired difference. A cluster, which is a sample with all its repeats, is the unit."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from statistics import fmean

import numpy as np
from scipy import special

from lighteval_batch.metrics.statistics import bootstrap_spread

DRAWS = 2000
POWER = 0.8


@dataclass(frozen=True)
class Difference:
    """The difference between two runs' scores, with what is needed to test it."""

    value: float
    error: float  # the standard error
    freedom: float  # the degrees of freedom
    clusters: int
    differing: int  # clusters in which the two runs differ at all
    flips: tuple[int, int] | None = None  # down and up, where every cluster is right or wrong
    is_paired: bool = True

    @property
    def test(self) -> str:
        return "McNemar" if self.flips else "bootstrap" if self.is_paired else "unpaired"

    def p_value(self) -> float:
        """Returns the two-sided p-value."""
        if not self.differing:
            return 1.0
        if self.flips:
            return min(2 * float(special.bdtr(min(self.flips), self.differing, 0.5)), 1.0)
        ratio = abs(self.value) / self.error if self.error else math.inf if self.value else 0
        # So few clusters may all move one way by chance, however alike their moves are.
        return max(2 * float(special.stdtr(self.freedom, -ratio)), 2.0 ** (1 - self.differing))

    def interval(self, confidence: float) -> tuple[float, float]:
        centre, width = self._centre_and_width(self._quantile((1 + confidence) / 2))
        if self.flips:
            return max(centre - width, -1), min(centre + width, 1)
        return centre - width, centre + width

    def detectable(self, level: float) -> float | None:
        """Returns the smallest true difference that a test at this level finds 4 times in 5."""
        fewest = math.ceil(1 - math.log2(level))
        if self.clusters < fewest or not (self.flips or self.error):
            return None
        _, width = self._centre_and_width(self._quantile(1 - level / 2) + self._quantile(POWER))
        return max(width, fewest / self.clusters) if self.flips else width

    def _quantile(self, share: float) -> float:
        return float(special.ndtri(share) if self.flips else special.stdtrit(self.freedom, share))

    def _centre_and_width(self, errors: float) -> tuple[float, float]:
        if not self.flips:
            return self.value, errors * self.error
        # Bonett and Price's interval, which keeps its coverage with few flips or none.
        down, up = ((count + 1) / (self.clusters + 2) for count in self.flips)
        return up - down, errors * math.sqrt((up + down - (up - down) ** 2) / (self.clusters + 2))


def of_means(first: np.ndarray, second: np.ndarray) -> Difference:
    """Compares two scores that are means, given each cluster's value in both runs."""
    changes, count = second - first, len(first)
    value, differing = float(changes.mean()), int(np.count_nonzero(changes))
    if np.isin(first, (0, 1)).all() and np.isin(second, (0, 1)).all():
        flips = int((changes < 0).sum()), int((changes > 0).sum())
        error = float(changes.std(ddof=1)) / math.sqrt(count)
        return Difference(value, error, count - 1, count, differing, flips)
    error = _error(lambda draws: changes[draws].mean(axis=1).tolist(), count)
    return Difference(value, error, count - 1, count, differing)


def of_corpus(change: Callable[[np.ndarray], float], count: int, differing: int) -> Difference:
    """Compares two corpus scores.

    `change` gives their difference in a corpus that holds each cluster so many times.
    """

    def of_draws(draws: np.ndarray) -> list[float]:
        return [change(np.bincount(drawn, minlength=count) * 1.0) for drawn in draws]

    error = _error(of_draws, count)
    return Difference(change(np.ones(count)), error, count - 1, count, differing)


def of_scores(value: float, errors: Sequence[float], count: int, differing: int) -> Difference:
    """Compares two scores by their standard errors, with no use of the samples that they share."""
    return Difference(value, math.hypot(*errors), count - 1, count, differing, is_paired=False)


def of_average(families: Sequence[Sequence[tuple[Difference, float]]]) -> Difference:
    """Averages weighted differences. A family shares its samples, so its errors may not cancel."""
    members, weights = zip(*chain(*families), strict=True)
    errors = [
        (sum(m.error * weight for m, weight in family), min(m.freedom for m, _ in family))
        for family in families
    ]
    error, freedom = _in_quadrature(errors)
    return Difference(
        fmean([member.value for member in members], weights),
        error / sum(weights),
        freedom,
        sum(member.clusters for member in members),
        sum(member.differing for member in members),
    )


def across_seeds(difference: Difference, by_seed: Sequence[np.ndarray]) -> Difference:
    """Adds the chance of the seeds to that of the samples, given each side's scores by seed.

    A seed may lift all samples at once, which no number of samples averages out. A side with
    one seed is taken to vary as the other side's do.
    """
    lone = sum(len(scores) == 1 for scores in by_seed)
    spreads = [
        (float(scores.std(ddof=1)) * math.sqrt(1 / len(scores) + lone), len(scores) - 1)
        for scores in by_seed
        if np.ptp(scores)
    ]
    if not spreads:
        return difference
    error, freedom = _in_quadrature([(difference.error, difference.freedom), *spreads])
    return replace(difference, error=error, freedom=freedom, flips=None)


def _in_quadrature(errors: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """Combines independent errors, and their degrees of freedom by Satterthwaite's rule."""
    error = math.hypot(*(part for part, _ in errors))
    shares = sum((part / error) ** 4 / freedom for part, freedom in errors) if error else 1
    return error, 1 / shares


def corrected(p_values: Sequence[float]) -> list[float]:
    """Applies Holm's correction, which bounds false findings however the tests are related."""
    order = np.argsort(p_values)
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    return np.minimum(np.maximum.accumulate(scaled), 1)[np.argsort(order)].tolist()


def _error(scores_of: Callable[[np.ndarray], Iterable[float]], count: int) -> float:
    """Returns the bootstrap's spread, unbiased. Its tails are too noisy at a corrected level."""
    return bootstrap_spread(scores_of, count, DRAWS) * math.sqrt(count / (count - 1))
