"""Whether the rows drawn so far settle a score, a gate or a race.

Each answer is about the run over all rows. A value that is not finite settles nothing.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from lighteval_batch.metrics.sequential.bounds import Drawn, allowance, normal_quantile
from lighteval_batch.metrics.sequential.design import Design, Values

_ROUNDING = 1e-12  # scores that differ by less are equal, as in the full gate
_BOOTSTRAP_NOISE = 1.05  # three times that of the full gate's standard error, from 2,000 draws


def interval(
    design: Design,
    values: Values,
    confidence: float,
    *,
    beside: Values = (),
    at_every_round: bool = True,
) -> tuple[float, float]:
    """Returns bounds on the full run's score, which hold whatever made the run stop.

    `beside` are the values of the model that it was compared with. They tell the metric's scale
    where its own do not, as when all are 0. Without `at_every_round` the bounds are narrower, and
    hold where `is_precise` stopped the run. They are then within its margin of the estimate.
    """
    seen = _joined(values)
    if not np.isfinite(seen).all():
        return math.nan, math.nan
    known = _joined([seen, *beside])
    known = known[np.isfinite(known)]
    bottom, top = scale = _scale(float(known.min()), float(known.max()))
    errors = allowance(design, (1 - confidence) / 2, at_every_round=at_every_round)
    low, high = Drawn.of(design, values).bounds(seen, design.weights, scale, errors)
    return max(float(low), bottom), min(float(high), top)


def is_precise(design: Design, values: Values, margin: float, confidence: float) -> bool:
    """Tells whether the estimate is within `margin` of the full run's score."""
    drawn, seen = Drawn.of(design, values), _joined(values)
    if not _reach(drawn, seen):
        return False
    # This stop depends on the spread and hardly on the error, so repeated looks cost little.
    low, high = interval(design, values, confidence, at_every_round=False)
    score = float(drawn.means(seen) @ design.weights)
    return max(score - low, high - score) <= margin + _ROUNDING


def gate_verdict(
    design: Design,
    values: Values,
    baseline: Values,
    *,
    tolerance: float,
    gate_confidence: float,
    tests: int,
    confidence: float,
    sharing: int = 1,
) -> bool | None:
    """Returns whether the full run would pass the gate, or None if that is still open.

    It fails by a drop that exceeds `tolerance` and is significant at `gate_confidence`, after
    Holm's correction for up to `tests` scores. `baseline` has all rows. `sharing` is the most
    strata that have the same samples, whose errors the full gate does not take as independent.
    """
    gains = _Gains.of(design, values, baseline, confidence)
    if not gains or design.sizes.min() < 2:  # the full gate has no test for a task of one row
        return None
    (low, high), level = gains.bounds(), 1 - gate_confidence
    if -low <= tolerance + _ROUNDING:
        return True
    # The line of significance is nearest at Holm's last step, and furthest at the first.
    if sharing == 1 and -low < gains.never_significant(level):
        return True
    if -high <= tolerance + _ROUNDING:
        return None
    return False if -high > gains.surely_significant(level / max(tests, 1), sharing) else None


def is_beaten(
    design: Design, values: Values, incumbent: Values, margin: float, confidence: float
) -> bool:
    """Tells whether a challenger is at most `margin` better than an incumbent with all rows."""
    gains = _Gains.of(design, values, incumbent, confidence)
    return gains is not None and gains.bounds()[1] <= margin + _ROUNDING


def race(
    design: Design, values: Mapping[int, Values], entrants: int, margin: float, confidence: float
) -> dict[int, str]:
    """Returns the models that stop at this round, each as "beaten", "close" or "best".

    `values` has those that are still in the race, of `entrants` at its start. The margin is used
    only to end the race, so it cannot add up from one leader to the next. A wrong winner thus
    needs the true best to be underrated against one of the others, and they share the risk.
    """
    joined = {key: _joined(values[key]) for key in sorted(values)}
    keys = [key for key, seen in joined.items() if np.isfinite(seen).all()]
    if not keys:
        return {}
    drawn, seen = Drawn.of(design, values[keys[0]]), np.array([joined[key] for key in keys])
    reach = _reach(drawn, seen)
    if keys[1:] and not reach:
        return {}
    scores = drawn.means(seen) @ design.weights
    leader = int(np.argmax(scores >= scores.max() - _ROUNDING))
    errors = allowance(design, (1 - confidence) / max(entrants - 1, 1))
    _, leads = drawn.bounds(seen - seen[leader], design.weights, (-reach, reach), errors)
    leads[leader] = 0
    beaten = {key: "beaten" for key, lead in zip(keys, leads, strict=True) if lead < -_ROUNDING}
    if leads.max() > margin + _ROUNDING or (len(keys) < len(values) and not drawn.is_whole):
        return beaten
    ended = {key: beaten.get(key, "close") if key in keys else "beaten" for key in joined}
    return ended | {keys[leader]: "best"}


@dataclass(frozen=True)
class _Gains:
    """Each drawn row's gain over a run that has all rows."""

    design: Design
    drawn: Drawn
    values: np.ndarray
    reach: float  # the largest possible gain or loss
    errors: float

    @classmethod
    def of(cls, design: Design, values: Values, other: Values, confidence: float) -> Self | None:
        drawn, seen = Drawn.of(design, values), _joined(values)
        if not (reach := _reach(drawn, _joined([seen, *other]))):
            return None
        paired = _joined([own[: len(its)] for own, its in zip(other, values, strict=True)])
        return cls(design, drawn, seen - paired, reach, allowance(design, 1 - confidence))

    def bounds(self) -> tuple[float, float]:
        """Returns the least and the most that the full run gains."""
        return self._bounds(self.values, self.design.weights, (-self.reach, self.reach))

    def never_significant(self, level: float) -> float:
        """Returns a drop below which the full gate's test does not meet this level."""
        squares = self.drawn.deviations(self.values) ** 2
        weights = self.design.weights**2 / self.design.sizes
        variance, _ = self._bounds(squares, weights, (0, self.reach**2))
        return normal_quantile(level / 2) * math.sqrt(max(variance, 0)) / _BOOTSTRAP_NOISE

    def surely_significant(self, level: float, sharing: int) -> float:
        """Returns a drop above which the full gate's test, McNemar's or Student's, meets it."""
        if 2.0 ** (1 - np.count_nonzero(self.values) / sharing) >= level:
            return math.inf  # so few rows may all move one way by chance
        # Wallace's upper bound on the square of Student's quantile, at each stratum's own freedom.
        freedom = self.design.sizes - 1
        quantiles = freedom * np.expm1(normal_quantile(level / 2) ** 2 / (freedom - 0.5))
        weights = quantiles * self.design.weights**2 / freedom
        _, square = self._bounds(self.values**2, weights, (0, self.reach**2))
        continuity = self.reach / int(self.design.sizes.sum())
        return math.sqrt(sharing * square) * _BOOTSTRAP_NOISE + continuity

    def _bounds(
        self, values: np.ndarray, weights: np.ndarray, scale: tuple[float, float]
    ) -> tuple[float, float]:
        low, high = self.drawn.bounds(values, weights, scale, self.errors)
        return float(low), float(high)


def _joined(values: Values) -> np.ndarray:
    return np.concatenate(values, dtype=float)


def _scale(least: float, most: float) -> tuple[float, float]:
    """Returns the lowest and highest value to expect: those seen, 0, and 1 or -1 on their side."""
    is_positive, is_negative = least >= 0 and most > 0, most <= 0 and least < 0
    return 0.0 if is_positive else min(least, -1.0), 0.0 if is_negative else max(most, 1.0)


def _reach(drawn: Drawn, values: np.ndarray) -> float:
    """Returns the width of the values' scale, or 0 where they allow no decision.

    That is also so where all are equal. After nothing but 0, the next may be 1 or 100.
    """
    least, most = float(values.min()), float(values.max())
    if not math.isfinite(most - least) or (least == most and not drawn.is_whole):
        return 0
    bottom, top = _scale(least, most)
    return top - bottom
