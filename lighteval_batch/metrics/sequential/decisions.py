"""Whether the rows drawn so far settle a score, a gate or a race.

Each answer is about the run over all rows. A value that is not finite settles nothing.
"""

import math
from collections.abc import Mapping

import numpy as np

from lighteval_batch.metrics.sequential.bounds import Drawn, allowance, normal_quantile
from lighteval_batch.metrics.sequential.design import Design, Values

_ROUNDING = 1e-12  # scores that differ by less are equal, as in the full gate
_BOOTSTRAP_NOISE = 1.05  # three times that of the full gate's standard error, from 2,000 draws


def interval(
    design: Design, values: Values, confidence: float, *, at_every_round: bool = True
) -> tuple[float, float]:
    """Returns bounds on the full run's score, which hold whatever made the run stop.

    Without `at_every_round` they are narrower, and hold where `is_precise` stopped the run. They
    are then within its margin of the estimate.
    """
    drawn, seen = Drawn(design, values), _joined(values)
    if not np.isfinite(seen).all():
        return math.nan, math.nan
    errors = allowance(design, (1 - confidence) / 2, at_every_round=at_every_round)
    bottom, top = _scale(seen)
    low = -float(drawn.upper(-seen, design.weights, -bottom, errors))
    high = float(drawn.upper(seen, design.weights, top, errors))
    return max(low, bottom), min(high, top)


def is_precise(design: Design, values: Values, margin: float, confidence: float) -> bool:
    """Tells whether the estimate is within `margin` of the full run's score."""
    drawn, seen = Drawn(design, values), _joined(values)
    if not np.isfinite(seen).all() or _hides_scale(drawn, seen):
        return False
    # This stop depends on the spread and not on the error, so repeated looks cost nothing.
    low, high = interval(design, values, confidence, at_every_round=False)
    score = float(drawn.means(seen) @ design.weights)
    return max(score - low, high - score) <= margin


def gate_verdict(
    design: Design,
    values: Values,
    baseline: Values,
    *,
    tolerance: float,
    gate_confidence: float,
    tests: int,
    confidence: float,
) -> bool | None:
    """Returns whether the full run would pass the gate, or None if that is still open.

    It fails by a drop that exceeds `tolerance` and is significant at `gate_confidence`, after
    Holm's correction for up to `tests` scores. `baseline` has all rows.
    """
    drawn = Drawn(design, values)
    paired = _gains(drawn, values, baseline)
    if not paired or design.sizes.min() < 2:  # the full gate has no test for a task of one row
        return None
    gains, reach = paired
    errors, level = allowance(design, 1 - confidence), 1 - gate_confidence
    largest = drawn.upper(-gains, design.weights, reach, errors)
    if largest <= max(
        tolerance + _ROUNDING, _never_significant(design, drawn, gains, level, errors)
    ):
        return True
    smallest = -drawn.upper(gains, design.weights, reach, errors)
    if smallest <= tolerance + _ROUNDING:
        return None
    line = _surely_significant(design, drawn, gains, reach, level / max(tests, 1), errors)
    return False if smallest > line else None


def is_beaten(
    design: Design, values: Values, incumbent: Values, margin: float, confidence: float
) -> bool:
    """Tells whether a challenger is at most `margin` better than an incumbent with all rows."""
    drawn = Drawn(design, values)
    if not (paired := _gains(drawn, values, incumbent)):
        return False
    gains, reach = paired
    errors = allowance(design, 1 - confidence)
    return bool(drawn.upper(gains, design.weights, reach, errors) <= margin + _ROUNDING)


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
    drawn, seen = Drawn(design, values[keys[0]]), np.array([joined[key] for key in keys])
    if keys[1:] and _hides_scale(drawn, seen):
        return {}
    scores = drawn.means(seen) @ design.weights
    leader = int(np.argmax(scores >= scores.max() - _ROUNDING))
    bottom, top = _scale(seen)
    errors = allowance(design, (1 - confidence) / max(entrants - 1, 1))
    leads = drawn.upper(seen - seen[leader], design.weights, top - bottom, errors)
    leads[leader] = 0
    beaten = {key: "beaten" for key, lead in zip(keys, leads, strict=True) if lead < -_ROUNDING}
    if leads.max() > margin + _ROUNDING or (len(keys) < len(values) and not drawn.is_whole):
        return beaten
    ended = {key: beaten.get(key, "close") if key in keys else "beaten" for key in joined}
    return ended | {keys[leader]: "best"}


def _joined(values: Values) -> np.ndarray:
    return np.concatenate(values, dtype=float)


def _scale(values: np.ndarray) -> tuple[float, float]:
    """Returns the lowest and highest value to expect. They span 0, those seen, and at least 1."""
    bottom, top = min(float(values.min()), 0.0), max(float(values.max()), 0.0)
    return (min(bottom, top - 1), top) if bottom < 0 else (0.0, max(top, 1.0))


def _hides_scale(drawn: Drawn, values: np.ndarray) -> bool:
    """Tells whether all values are equal. After nothing but 0, the next may be 1 or 100."""
    return not drawn.is_whole and values.min() == values.max()


def _gains(drawn: Drawn, values: Values, other: Values) -> tuple[np.ndarray, float] | None:
    """Returns each drawn row's gain over a run with all rows, and the largest possible gain."""
    seen = _joined(values)
    both = np.concatenate([seen, *other])
    if not np.isfinite(both).all() or _hides_scale(drawn, both):
        return None
    bottom, top = _scale(both)
    paired = _joined([own[:count] for own, count in zip(other, drawn.counts, strict=True)])
    return seen - paired, top - bottom


def _never_significant(
    design: Design, drawn: Drawn, gains: np.ndarray, level: float, errors: float
) -> float:
    """Returns a drop below which the full gate's test finds nothing at this level."""
    weights = design.weights**2 / design.sizes
    variance = -float(drawn.upper(-(drawn.deviations(gains) ** 2), weights, 0, errors))
    return normal_quantile(level / 2) * math.sqrt(max(variance, 0)) / _BOOTSTRAP_NOISE


def _surely_significant(
    design: Design, drawn: Drawn, gains: np.ndarray, reach: float, level: float, errors: float
) -> float:
    """Returns a drop above which the full gate's test, McNemar's or Student's, meets this level."""
    if 2.0 ** (1 - np.count_nonzero(gains)) >= level:  # so few rows may all move one way by chance
        return math.inf
    # Wallace's upper bound on the square of Student's quantile, at each stratum's own freedom.
    freedom = design.sizes - 1
    quantiles = freedom * np.expm1(normal_quantile(level / 2) ** 2 / (freedom - 0.5))
    weights = quantiles * design.weights**2 / freedom
    square = float(drawn.upper(gains**2, weights, reach**2, errors))
    return math.sqrt(square) * _BOOTSTRAP_NOISE + reach / design.sizes.sum()  # for continuity
