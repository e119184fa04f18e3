"""Which rows a run that may stop early takes, and in which rounds."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

type Values = Sequence[np.ndarray]
"""For each stratum, the values of its rows in the order drawn. Higher is better."""


def row_order(task: str, size: int, seed: int) -> np.ndarray:
    """Returns a task's row numbers in a random order that only its name and the seed decide.

    Rows are sorted by SplitMix64, which has no ties. NumPy's generators may change with a release.
    """
    start = int.from_bytes(hashlib.sha256(f"{seed}:{task}".encode()).digest()[:8])
    keys = np.arange(size, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(start)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return np.argsort(keys ^ (keys >> np.uint64(31)))


class Design:
    """The rounds for a score that is a weighted sum of the means of strata, one for each task.

    `counts` has, for each round, how many rows of each stratum are taken by its end.
    """

    def __init__(self, weights: Sequence[float], sizes: Sequence[int]) -> None:
        self.weights, self.sizes = np.array(weights, float), np.array(sizes, int)
        assert self.weights.shape == self.sizes.shape
        assert self.weights.min() >= 0 and self.sizes.min() > 0
        early = list(self._early_counts())
        self.counts: list[tuple[int, ...]] = [tuple(c.tolist()) for c in (*early, self.sizes)]
        # The estimate's variance after each round but the last, if every row's is 1.
        self.variances = tuple(float(self.weights**2 @ (1 / c - 1 / self.sizes)) for c in early)

    def _early_counts(self) -> Iterator[np.ndarray]:
        """Shares out each round by weight. What a stratum has no rows for goes to the others."""
        counted = self.weights > 0
        ends = np.unique([0, *(self.sizes[counted] / self.weights[counted])])
        totals = np.minimum(np.outer(ends, self.weights), self.sizes).sum(axis=1)
        total, taken = 100.0, 0
        while total < totals[-1]:
            shares = np.rint(np.interp(total, totals, ends) * self.weights).astype(int)
            counts = np.minimum(np.maximum(shares, 2), self.sizes)
            # A round costs time and a chance to err, so none is close to the one before or the end.
            if 1.1 * taken < counts.sum() and 1.1 * counts[counted].sum() < totals[-1]:
                taken = counts.sum()
                yield counts
            total *= 1.5 if total < np.clip(totals[-1] / 4, 300, 1000) else 1.2
