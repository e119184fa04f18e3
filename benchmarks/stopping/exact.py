"""The exact chance of a wrong score on one task of right and wrong answers, with no replays."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy.special import gammaln

from benchmarks.stopping.replay import ROUNDING
from benchmarks.table import Row
from lighteval_batch.metrics import sequential
from lighteval_batch.metrics.sequential import Design

SECTION = "Stopping early (exact)"
SIZE, MARGINS = 1000, (0.01, 0.02, 0.05)


def worst_risks(size: int, confidence: float, margins: tuple[float, ...]) -> tuple[float, float]:
    """Returns two chances, each at the accuracy where it is highest.

    One is that the interval of any round misses. The other is that a run stops for its precision
    with an interval that misses, as it does whenever the score is off by more than the margin.
    """
    design = Design([1], [size])
    rounds = [
        [[(np.arange(count) < right) * 1.0] for right in range(count + 1)]
        for [count] in design.counts[:-1]
    ]

    def misses(at_every_round: bool) -> Iterator[np.ndarray]:
        scores = np.arange(size + 1)[:, None] / size
        for possible in rounds:
            low, high = np.transpose(
                [
                    sequential.interval(design, values, confidence, at_every_round=at_every_round)
                    for values in possible
                ]
            )
            yield (scores < low - ROUNDING) | (scores > high + ROUNDING)

    def precise(margin: float) -> list[np.ndarray]:
        return [
            np.array([sequential.is_precise(design, v, margin, confidence) for v in possible])
            for possible in rounds
        ]

    wide, narrow = list(misses(True)), list(misses(False))
    of_precision = max(_risk(size, precise(margin), narrow) for margin in margins)
    return _risk(size, wide, wide), of_precision


def _risk(size: int, stops: list[np.ndarray], misses: list[np.ndarray]) -> float:
    """Returns the highest chance of a miss at the first stop.

    Each round's arrays are by the right answers among all rows, and then among those drawn.
    """
    # Given the right answers drawn, the share of the orders that have not stopped before.
    going, risk = np.ones((1, 1)), np.zeros(size + 1)
    for stop, miss in zip(stops, misses, strict=True):
        drawn, before = miss.shape[1] - 1, going.shape[1] - 1
        going = going @ _hypergeometric(drawn, before).T
        risk += (_hypergeometric(size, drawn) * going * stop * miss).sum(axis=1)
        going = going * ~stop
    return float(risk.max())


@cache
def _hypergeometric(size: int, drawn: int) -> np.ndarray:
    """Returns the chances, by the right answers among all rows and then among those drawn."""
    total, right = np.ogrid[: size + 1, : drawn + 1]

    def ways(many: np.ndarray | int, chosen: np.ndarray | int) -> np.ndarray:
        return gammaln(many + 1) - gammaln(chosen + 1) - gammaln(many - chosen + 1)

    return np.exp(ways(total, right) + ways(size - total, drawn - right) - ways(size, drawn))


def rows() -> Iterator[Row]:
    for confidence in 0.5, 0.95, 0.9999:
        risks = worst_risks(SIZE, confidence, MARGINS)
        for name, risk in zip(("at any round", "at a stop for precision"), risks, strict=True):
            label = f"Confidence {confidence}: outside the interval {name}"
            beside = f"{SIZE:,} rows, the worst accuracy"
            yield Row(SECTION, label, 100 * risk, "%", 100 * (1 - confidence), True, beside)
