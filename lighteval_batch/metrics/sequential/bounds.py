"""How far the mean of all rows can be from the mean of those drawn."""

import math
from functools import cache
from itertools import pairwise
from statistics import NormalDist

import numpy as np

from lighteval_batch.metrics.sequential.design import Design, Values

# The share of the permitted errors that is planned for. The rest is for the normal approximation.
_SPENT = 0.8


def normal_quantile(tail: float) -> float:
    """Returns what a standard normal exceeds with this chance."""
    return -NormalDist().inv_cdf(tail)


def allowance(design: Design, risk: float, *, at_every_round: bool = True) -> float:
    """Returns the standard errors by which an estimate is too high with at most this chance."""
    return boundary(design.variances if at_every_round else (), _SPENT * risk)


@cache
def boundary(variances: tuple[float, ...], risk: float) -> float:
    """Returns Pocock's one-sided boundary for estimates from nested samples with these variances.

    With chance `risk`, one or more of them are too high by so many of their standard errors.
    """
    low, high = normal_quantile(risk), normal_quantile(risk / max(len(variances), 1))
    # A lower correlation only raises the boundary, and keeps the integrand smooth.
    correlations = [min(math.sqrt(new / old), 0.97) for old, new in pairwise(variances)]
    while high - low > 1e-4:
        middle = (low + high) / 2
        low, high = (middle, high) if _crossing(correlations, middle) > risk else (low, middle)
    return high


def _crossing(correlations: list[float], limit: float) -> float:
    """Returns the chance that a Markov chain of standard normals ever exceeds the limit."""
    nodes, widths = _quadrature()
    half = (limit + 8) / 2
    points, widths = limit + half * (nodes - 1), half * widths / math.sqrt(math.tau)
    masses = widths * np.exp(-(points**2) / 2)
    for correlation in correlations:
        spread = math.sqrt(1 - correlation**2)
        steps = (points[:, None] - correlation * points) / spread
        masses = widths / spread * (np.exp(-(steps**2) / 2) @ masses)
    return 1 - float(masses.sum())


@cache
def _quadrature() -> tuple[np.ndarray, np.ndarray]:
    return np.polynomial.legendre.leggauss(128)


class Drawn:
    """The rows drawn by the end of a round. Its methods take their values, strata end to end.

    Values may have a first axis, with one entry for each model.
    """

    def __init__(self, design: Design, values: Values) -> None:
        counts = tuple(map(len, values))
        assert counts in design.counts, "Only a complete round is decided on"
        self.is_whole = counts == design.counts[-1]
        self.counts = np.array(counts)
        self._starts = self.counts.cumsum() - self.counts
        self._unseen = 1 - self.counts / design.sizes

    def means(self, values: np.ndarray) -> np.ndarray:
        """Returns each stratum's mean."""
        return np.add.reduceat(values, self._starts, axis=-1) / self.counts

    def deviations(self, values: np.ndarray) -> np.ndarray:
        """Returns each value less its stratum's mean."""
        return values - self.means(values).repeat(self.counts, axis=-1)

    def upper(
        self, values: np.ndarray, weights: np.ndarray, top: float, errors: float
    ) -> np.ndarray:
        """Returns the most that the weighted sum of the strata's means over all rows can be.

        That is so many standard errors above the estimate. As in Wilson's interval, the error is
        the one that would hold at the bound, which the skew tells. One more row is imagined at
        `top`, the highest possible value, where it would count most: a run of ties proves little.
        """
        means = self.means(values)
        deviations = values - means.repeat(self.counts, axis=-1)
        squares = deviations * deviations
        pull = weights / self.counts  # of one row on the estimate
        second = pull**2 * self._unseen
        third = pull**3 * self._unseen**2
        rows = self.counts**2 / np.maximum(self.counts - 1, 1)  # with Bessel's correction
        room = top - means
        variance = self.means(squares) @ (second * rows) + (second * room**2).max(axis=-1)
        skew = self.means(squares * deviations) @ (third * rows) + (third * room**3).max(axis=-1)
        shift = errors**2 / 2 * np.maximum(skew, 0) / np.maximum(variance, 1e-300)
        return means @ weights + shift + np.sqrt(shift**2 + errors**2 * variance)
