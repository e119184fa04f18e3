"""The standard error of a weighted sum of scores that were measured on the same rows."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lighteval_batch.metrics.statistics import ByRow, Scorer

# A corpus score is taken again without each block of rows.
MOST_BLOCKS = 200


@dataclass(frozen=True)
class Term:
    """One score of a sum."""

    error: float  # its standard error, times its weight
    rows: Sequence[str]  # their ids
    by_row: ByRow | None  # None if nothing tells how the score depends on its rows


def error_of_sum(terms: Sequence[Term]) -> float:
    """Combines the terms' errors by how far the same rows raise and lower their scores.

    A score is a vector with each row's pull on it, whose length is its error, and the vectors
    add. So terms with no row in common combine in quadrature, and equal ones add up.
    """
    numbers: dict[tuple[str, int], int] = {}
    places = [
        np.array([numbers.setdefault(row, len(numbers)) for row in _told_apart(term.rows)])
        for term in terms
    ]
    has_corpus = any(callable(term.by_row) for term in terms)
    count = min(len(numbers), MOST_BLOCKS) if has_corpus else len(numbers)
    total, unknown = np.zeros(count), 0.0
    for term, place in zip(terms, places, strict=True):
        pulls = _pulls(term.by_row, place % count, count)
        if 0 < (length := math.hypot(*pulls.tolist())) < math.inf:
            total += pulls * (term.error / length)
        else:
            unknown += term.error  # which is the most that it can add
    return math.hypot(*total.tolist()) + unknown


def _told_apart(ids: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Numbers the repeats of each id, which a task with several splits has."""
    seen: Counter[str] = Counter()
    for row in ids:
        yield row, seen[row]
        seen[row] += 1


def _pulls(by_row: ByRow | None, blocks: np.ndarray, count: int) -> np.ndarray:
    """Returns how far each block of rows moves the score, or zeros if that is unknown."""
    if by_row is None:
        return np.zeros(count)
    if isinstance(by_row, np.ndarray):
        return np.bincount(blocks, by_row - by_row.mean(), count)
    try:
        return _jackknife(by_row, blocks, count)
    except Exception:  # the rest may lack what the corpus has, such as its one positive row
        return np.zeros(count)


def _jackknife(scorer: Scorer, blocks: np.ndarray, count: int) -> np.ndarray:
    pulls, present = np.zeros(count), np.unique(blocks)
    with np.errstate(all="ignore"):
        without = np.array([scorer((blocks != block) * 1.0) for block in present])
        pulls[present] = without.mean() - without
    return pulls
