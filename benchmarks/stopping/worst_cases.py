"""How often a run that stops early is wrong, on made-up models that are hard to tell apart."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from benchmarks.stopping.replay import ROUNDING, Gate, Outcome, Replays, percentages
from benchmarks.table import Row
from lighteval_batch.metrics.sequential import Design

SECTION = "Stopping early (simulated)"
REPLAYS, ENTRANTS = 2000, 4
# Gives a model's values, from each row's ease between 0 and 1.
type Answers = Callable[[np.random.Generator, np.ndarray], np.ndarray]


def right_or_wrong(draws: np.random.Generator, ease: np.ndarray) -> np.ndarray:
    return (draws.random(len(ease)) < ease) * 1.0


def near_twin(draws: np.random.Generator, ease: np.ndarray) -> np.ndarray:
    return right_or_wrong(draws, np.where(ease > 0.5, 0.995, 0.005))


def near_0(draws: np.random.Generator, ease: np.ndarray) -> np.ndarray:
    return right_or_wrong(draws, 0.04 * ease)


def near_1(draws: np.random.Generator, ease: np.ndarray) -> np.ndarray:
    return 1 - near_0(draws, 1 - ease)


def mean_of_4(draws: np.random.Generator, ease: np.ndarray) -> np.ndarray:
    return draws.binomial(4, ease) / 4


def grade(draws: np.random.Generator, ease: np.ndarray) -> np.ndarray:
    """From 0 to 100: mostly over 80, and 0 one time in 50."""
    return (80 + draws.binomial(20, ease)) * (draws.random(len(ease)) > 0.02) * 1.0


@dataclass(frozen=True)
class Case:
    answers: Answers = right_or_wrong
    margin: float = 0.04
    sizes: tuple[int, ...] = (1200,)  # of tasks that weigh the same
    is_sorted: bool = False
    tolerance: float | None = None  # where the margin is less than a significant drop


CASES = {
    "Sorted by difficulty": Case(sizes=(3000,), margin=0.03, is_sorted=True),
    "Near-twins": Case(near_twin, 0.01),
    "Accuracy near 0": Case(near_0, 0.01),
    "Accuracy near 1": Case(near_1, 0.01),
    "Tasks of 20, 60 and 1,200 rows": Case(margin=0.015, sizes=(20, 60, 1200), tolerance=0.12),
    "57 small tasks": Case(sizes=tuple(range(5, 62))),
    "Means of 4 samples": Case(mean_of_4, 0.02),
    "Skewed, 0 to 100": Case(grade, 1.5),
}


class Trial:
    """A case's replays. Each question is asked of models that one row would give another answer."""

    def __init__(self, case: Case, replays: int, seed: int, confidence: float = 0.95) -> None:
        design = Design([1 / len(case.sizes)] * len(case.sizes), case.sizes)
        self.runs = Replays(design, range(seed * 10**6, seed * 10**6 + replays), confidence)
        self.margin, self.tolerance = case.margin, case.tolerance or case.margin
        draws = np.random.default_rng(seed)
        ease = draws.beta(0.5, 0.5, sum(case.sizes))
        ease = np.sort(ease) if case.is_sorted else ease
        self.model, *self.rivals = (case.answers(draws, ease) for _ in range(ENTRANTS))
        # The order in which rows are changed. A heavy one would jump far over the line.
        self._turns = (draws.random(len(ease)) + (self.runs.shares > 0.002)).argsort().argsort()

    def questions(self) -> dict[str, Iterator[Outcome]]:
        runs, model, margin = self.runs, self.model, self.margin
        tolerated, significant = self.on_line(Gate(self.tolerance)), self.on_line(Gate())
        return {
            "just within the tolerance": tolerated[0],
            "just past the tolerance": tolerated[1],
            "just short of significant": significant[0],
            "just significant": significant[1],
            "rivals one row behind": runs.race([*self.behind(0), model], 0),
            "rivals just past the margin": runs.race([*self.behind(margin), model], margin),
            "a score": runs.precision(model, margin),
        }

    def on_line(self, gate: Gate) -> list[Iterator[Outcome]]:
        """Returns the runs of a candidate that just passes, and of one that just fails."""
        pair = self._around(self.rivals[0], lambda own: not self.runs.passes(self.model, own, gate))
        return [self.runs.gate(self.model, candidate, gate) for candidate in pair]

    def behind(self, margin: float) -> list[np.ndarray]:
        """Returns the rivals, each changed to trail the model by just over the margin."""
        line = self.runs.score(self.model) - margin - 2 * ROUNDING
        return [self._around(r, lambda own: self.runs.score(own) < line)[1] for r in self.rivals]

    def _around(self, rival: np.ndarray, is_over: Callable[[np.ndarray], bool]) -> list[np.ndarray]:
        """Changes a rival's rows until it crosses a line. Returns it before and past the line."""
        was_over = is_over(rival)
        extreme = self.model.max() if was_over else self.model.min()

        def changed(rows: int) -> np.ndarray:
            return np.where(self._turns < rows, extreme, rival)

        rows = bisect_left(range(len(rival)), True, key=lambda n: is_over(changed(n)) != was_over)
        pair = sorted(map(changed, (rows - 1, rows)), key=is_over)
        assert list(map(is_over, pair)) == [False, True]
        return pair


def rows(seed: int) -> Iterator[Row]:
    for name, case in CASES.items():
        most_outside = 0.0
        for question, outcomes in Trial(case, REPLAYS, seed).questions().items():
            share, wrong, outside = percentages(outcomes)
            most_outside = max(most_outside, outside)
            beside = f"{share:.0f}% of the samples, {outside:.2f}% outside the interval"
            yield Row(SECTION, f"{name}: wrong, {question}", wrong, "%", 5, True, beside)
        yield Row(SECTION, f"{name}: outside the interval, at most", most_outside, "%", 5, True)
