"""On simulated runs: how often the gate's tests fire without cause, and intervals cover."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.table import Row
from lighteval_batch.analysis.compare import significance
from lighteval_batch.analysis.compare.comparison import Change, averages, with_corrected_p
from lighteval_batch.results.groups import weights_in_groups
from lighteval_batch.results.schema import TaskConfig

SECTION = "Gate (simulated)"
TASKS, CONFIDENCE = 57, 0.95
# Gives one task's difference, where the true one is as given.
Simulation = Callable[[np.random.Generator, int, float], significance.Difference]


def _chances(draws: np.random.Generator, samples: int, gain: float) -> list[np.ndarray]:
    """Samples differ in difficulty, and both models feel it."""
    chances = 0.1 + 0.8 * draws.beta(0.5, 0.5, samples)
    return [chances, chances + gain]


def right_or_wrong(
    draws: np.random.Generator, samples: int, gain: float
) -> significance.Difference:
    return significance.of_means(
        *(draws.binomial(1, p) * 1.0 for p in _chances(draws, samples, gain))
    )


def repeats(draws: np.random.Generator, samples: int, gain: float) -> significance.Difference:
    return significance.of_means(
        *(draws.binomial(4, p) / 4 for p in _chances(draws, samples, gain))
    )


def corpus(draws: np.random.Generator, samples: int, gain: float) -> significance.Difference:
    """Bits for each byte, over texts of skewed lengths."""
    lengths = draws.lognormal(5, 1, samples)
    extra_bits = lengths * draws.normal(gain, 0.2, samples)
    return significance.of_corpus(
        lambda times: times @ extra_bits / (times @ lengths), samples, samples
    )


def false_alarms(simulation: Simulation, runs: int) -> float:
    """The share of runs with any significant drop, in a task or an average."""
    draws, alarms = np.random.default_rng(0), 0
    tasks = {f"mmlu:{number}|5": TaskConfig(metrics=[]) for number in range(TASKS)}
    weights = weights_in_groups(tasks)
    for _ in range(runs):
        changes = [
            Change(task, "acc", True, size, 0, 0, None, simulation(draws, size, 0))
            for task, size in zip(tasks, draws.integers(100, 400, TASKS).tolist(), strict=True)
        ]
        alarms += any(
            change.corrected_p < 1 - CONFIDENCE and change.difference.value < 0
            for change in with_corrected_p([*changes, *averages(changes, weights)])
        )
    return alarms / runs


def coverage(simulation: Simulation, runs: int, samples: int = 200, gain: float = -0.05) -> float:
    draws = np.random.default_rng(1)
    intervals = [simulation(draws, samples, gain).interval(CONFIDENCE) for _ in range(runs)]
    return sum(low <= gain <= high for low, high in intervals) / runs


def rows(datasets_dir: Path, scratch: Path) -> Iterator[Row]:
    for name, simulation, gates, intervals in (
        ("Right or wrong", right_or_wrong, 1000, 4000),
        ("Four repeats", repeats, 200, 2000),
        ("A corpus metric", corpus, 0, 600),
    ):
        if gates:
            share, label = false_alarms(simulation, gates), f"{name}: false alarms, {TASKS} tasks"
            yield Row(SECTION, label, 100 * share, "%", 5, True, f"{gates:,} runs")
        share, label = coverage(simulation, intervals), f"{name}: coverage of the 95% interval"
        yield Row(SECTION, label, 100 * share, "%", beside=f"{intervals:,} runs of 200 samples")
