"""Metrics over a corpus whose samples each have a gold class and a predicted one."""

import math
from collections.abc import Hashable

import numpy as np

from lighteval_batch.metrics.corpus.preparators import CorpusItem
from lighteval_batch.metrics.metric import one_of
from lighteval_batch.metrics.statistics import CountedComputation, Scorer
from lighteval_batch.samples import as_list


class _Classification(CountedComputation):
    num_classes = 0

    def _scorer(self, items: list[CorpusItem]) -> Scorer:
        classes: dict[Hashable, int] = {index: index for index in range(self.num_classes)}
        rows = [[classes.setdefault(c, len(classes)) for c in _classes(item)] for item in items]
        # Samples with the same two classes are added up first.
        cells, cell_of = np.unique(rows, axis=0, return_inverse=True)
        gold, chosen = np.ascontiguousarray(cells.T)
        right, size = gold == chosen, len(classes)

        def score(times: np.ndarray) -> float:
            counts = np.bincount(cell_of.ravel(), times)
            return self._from_counts(
                hits=np.bincount(gold, counts * right, size),
                golds=np.bincount(gold, counts, size),
                chosen=np.bincount(chosen, counts, size),
            )

        return score

    def _from_counts(self, hits: np.ndarray, golds: np.ndarray, chosen: np.ndarray) -> float:
        raise NotImplementedError


class CorpusLevelF1Score(_Classification):
    """F1 over a corpus's classes. With no `average`, it is the best class's F1.

    With `num_classes` other than 2, each class is scored against the rest, and those are averaged.
    """

    def __init__(self, average: str | None, num_classes: int = 2) -> None:
        self.average = one_of("F1's average", average, ("micro", "macro", "weighted", None))
        self.num_classes = num_classes

    def _from_counts(self, hits: np.ndarray, golds: np.ndarray, chosen: np.ndarray) -> float:
        if self.num_classes == 2:
            return self._f1(hits, golds, chosen)
        total = golds.sum()
        rest = total - golds - chosen + hits, total - golds, total - chosen
        pairs = np.stack([(hits, golds, chosen), rest], axis=-1)
        return float(np.mean([self._f1(*pairs[:, index]) for index in range(self.num_classes)]))

    def _f1(self, hits: np.ndarray, golds: np.ndarray, chosen: np.ndarray) -> float:
        if self.average == "micro":
            return hits.sum() / golds.sum()
        sizes = golds + chosen
        scores = 2 * hits / np.maximum(sizes, 1)
        if self.average == "weighted":
            return scores @ golds / golds.sum()
        return scores.sum() / np.count_nonzero(sizes) if self.average else scores.max()


class MatthewsCorrCoef(_Classification):
    def _from_counts(self, hits: np.ndarray, golds: np.ndarray, chosen: np.ndarray) -> float:
        total = golds.sum()
        spread = (total**2 - golds @ golds) * (total**2 - chosen @ chosen)
        return (hits.sum() * total - golds @ chosen) / math.sqrt(spread) if spread else 0.0


def _classes(item: CorpusItem) -> tuple[Hashable, Hashable]:
    """Returns a sample's gold and predicted class.

    Of several golds, the predicted one counts, else the first.
    """
    golds, chosen = as_list(item["golds"]), as_list(item["preds"])[0]
    return chosen if chosen in golds else golds[0], chosen
