"""Runs of known answers, round by round, through the product's deciding functions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lighteval_batch.analysis.compare import significance
from lighteval_batch.analysis.compare.comparison import Change, Comparison
from lighteval_batch.config.baseline import ComparisonRules
from lighteval_batch.metrics import sequential
from lighteval_batch.metrics.sequential import Design, Values

ROUNDING = 1e-9


class Outcome(NamedTuple):
    share: float  # of the samples
    is_wrong: bool  # unlike the full run
    is_outside: bool  # the full run's score, of the interval at the stop


@dataclass(frozen=True)
class Gate:
    tolerance: float = 0
    other_p_values: tuple[float, ...] = ()  # of the gate's other scores
    confidence: float = 0.95


class Replays:
    """Runs of one score, with a seed each. A model is its values of all rows, task after task."""

    def __init__(self, design: Design, seeds: range, confidence: float = 0.95) -> None:
        self.design, self.confidence = design, confidence
        self._ends = design.sizes.cumsum().tolist()
        self._starts = [0, *self._ends[:-1]]
        self.shares = (design.weights / design.sizes).repeat(design.sizes)
        self.orders = [self._order(seed) for seed in seeds]

    def score(self, model: np.ndarray) -> float:
        return float(model @ self.shares)

    def passes(self, baseline: np.ndarray, model: np.ndarray, gate: Gate) -> bool:
        """Returns the full gate's verdict."""
        members = list(map(significance.of_means, self._split(baseline), self._split(model)))
        families = [[each] for each in zip(members, self.design.weights, strict=True)]
        difference = significance.of_average(families) if members[1:] else members[0]
        p_value, *_ = significance.corrected([difference.p_value(), *gate.other_p_values])
        change = Change("", "", True, len(model), 0, 0, None, difference, corrected_p=p_value)
        rules = ComparisonRules(tolerance=gate.tolerance, confidence=gate.confidence)
        return Comparison(None, None, rules).verdict(change) != "worse"

    def precision(self, model: np.ndarray, margin: float) -> Iterator[Outcome]:
        for order in self.orders:
            for values in self._rounds(model[order]):
                if sequential.is_precise(self.design, values, margin, self.confidence):
                    break
            estimate = self.design.weights @ [own.sum() / len(own) for own in values]
            is_wrong = abs(estimate - self.score(model)) > margin + ROUNDING
            yield self._outcome(model, values, is_wrong, at_every_round=False)

    def gate(self, baseline: np.ndarray, model: np.ndarray, gate: Gate) -> Iterator[Outcome]:
        full = self.passes(baseline, model, gate)
        for order in self.orders:
            known = self._split(baseline[order])
            for values in self._rounds(model[order]):
                verdict = sequential.gate_verdict(
                    self.design,
                    values,
                    known,
                    tolerance=gate.tolerance,
                    gate_confidence=gate.confidence,
                    tests=1 + len(gate.other_p_values),
                    confidence=self.confidence,
                )
                if verdict is not None:
                    break
            yield self._outcome(model, values, verdict not in (None, full), beside=known)

    def challenge(
        self, incumbent: np.ndarray, model: np.ndarray, margin: float
    ) -> Iterator[Outcome]:
        is_better = self.score(model) - self.score(incumbent) > margin + ROUNDING
        for order in self.orders:
            known = self._split(incumbent[order])
            for values in self._rounds(model[order]):
                is_out = sequential.is_beaten(self.design, values, known, margin, self.confidence)
                if is_out:
                    break
            yield self._outcome(model, values, is_out and is_better, beside=known)

    def race(self, models: Sequence[np.ndarray], margin: float) -> Iterator[Outcome]:
        """The interval is the winner's, whose estimate its luck has raised."""
        scores = list(map(self.score, models))
        for order in self.orders:
            running = {key: self._rounds(model[order]) for key, model in enumerate(models)}
            taken = 0
            while running:
                values = {key: next(rounds) for key, rounds in running.items()}
                stopped = sequential.race(self.design, values, len(models), margin, self.confidence)
                for key in stopped:
                    taken += sum(map(len, values[key]))
                    del running[key]
            [winner] = (key for key, why in stopped.items() if why == "best")
            is_wrong = max(scores) - scores[winner] > margin + ROUNDING
            outcome = self._outcome(models[winner], values[winner], is_wrong)
            yield outcome._replace(share=taken / len(order) / len(models))

    def _order(self, seed: int) -> np.ndarray:
        orders = [
            start + sequential.row_order(f"task{start}", end - start, seed)
            for start, end in zip(self._starts, self._ends, strict=True)
        ]
        return np.concatenate(orders)

    def _split(self, rows: np.ndarray) -> Values:
        return [rows[start:end] for start, end in zip(self._starts, self._ends, strict=True)]

    def _rounds(self, rows: np.ndarray) -> Iterator[Values]:
        for counts in self.design.counts:
            yield [rows[at : at + count] for at, count in zip(self._starts, counts, strict=True)]

    def _outcome(self, model: np.ndarray, values: Values, is_wrong: bool, **kind) -> Outcome:
        low, high = sequential.interval(self.design, values, self.confidence, **kind)
        is_inside = low - ROUNDING <= self.score(model) <= high + ROUNDING
        return Outcome(sum(map(len, values)) / len(model), is_wrong, not is_inside)


def percentages(outcomes: Iterator[Outcome]) -> np.ndarray:
    """Returns the mean of each of the outcomes' fields, in percent."""
    return 100 * np.mean(list(outcomes), axis=0)
