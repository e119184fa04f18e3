"""How far the mean of all rows can be from the mean of those drawn."""

import math
from functools import cache, lru_cache
from itertools import pairwise
from statistics import NormalDist

import numpy as np

from lighteval_batch.metrics.sequential.design import Design, Values

# The share of the permitted errors that is planned for. The rest is for the normal approximation.
_SPENT = 0.8
# Less for a single look whose round the spread has chosen, since a mean near 0 or 1 has less of it.
_SPENT_AT_ONCE = 0.7


def normal_quantile(tail: float) -> float:
    """Returns what a standard normal exceeds with this chance."""
    return -NormalDist().inv_cdf(tail)


def allowance(design: Design, risk: float, *, at_every_round: bool = True) -> float:
    """Returns the standard errors by which an estimate is too high with at most this chance."""
    if at_every_round:
        return boundary(design.variances, _SPENT * risk)
    return normal_quantile(_SPENT_AT_ONCE * risk)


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

    def __init__(self, design: Design, counts: tuple[int, ...]) -> None:
        assert counts in design.counts, "Only a complete round is decided on"
        self.is_whole = counts == design.counts[-1]
        self.counts = np.array(counts)
        self._starts = self.counts.cumsum() - self.counts
        self._unseen = 1 - self.counts / design.sizes
        self._is_open = self.counts < design.sizes
        self._bessel = self.counts / np.maximum(self.counts - 1, 1)

    @staticmethod
    def of(design: Design, values: Values) -> "Drawn":
        return _drawn(design, tuple(map(len, values)))

    def means(self, values: np.ndarray) -> np.ndarray:
        """Returns each stratum's mean."""
        return self._sums(values) / self.counts

    def deviations(self, values: np.ndarray) -> np.ndarray:
        """Returns each value less its stratum's mean."""
        return values - self.means(values).repeat(self.counts, axis=-1)

    def bounds(
        self, values: np.ndarray, weights: np.ndarray, scale: tuple[float, float], errors: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the least and the most that the weighted sum of all rows' means can be.

        Each is so many standard errors from the estimate. As in Wilson's interval, the error is the
        one that would hold at the bound, which the skew tells. One more row is imagined at that end
        of the `scale`, in the stratum where it counts most, since a run of ties proves little.
        Half of that row's step is added for continuity.
        """
        means = self.means(values)
        deviations = values - means.repeat(self.counts, axis=-1)
        squares = deviations * deviations
        # What one row's squared and cubed deviation add to the estimate's variance and skew.
        pull = weights / self.counts
        second = pull * pull * self._unseen
        third = second * pull * (1 + 2 * self._unseen) / 3  # the few rows left are skewed too
        variance = self._sums(squares) @ (second * self._bessel)
        skew = self._sums(squares * deviations) @ (third * self._bessel)

        def distance(room: np.ndarray, skew: np.ndarray) -> np.ndarray:
            spread = variance + (second * room**2).max(axis=-1)
            skew = np.maximum(skew + (third * room**3).max(axis=-1), 0)
            shift = errors**2 / 2 * skew / (spread + 1e-300)
            continuity = (pull * room * self._is_open).max(axis=-1) / 2
            return continuity + shift + (shift**2 + errors**2 * spread) ** 0.5

        estimate, (bottom, top) = means @ weights, scale
        return estimate - distance(means - bottom, -skew), estimate + distance(top - means, skew)

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self._starts, axis=-1)


_drawn = lru_cache(Drawn)
