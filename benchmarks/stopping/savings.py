"""The share of the samples that a run takes, on published answers of real models."""

from collections.abc import Iterator
from itertools import chain, count
from pathlib import Path

import numpy as np

from benchmarks.stopping.replay import Gate, Outcome, Replays, percentages
from benchmarks.table import Row
from lighteval_batch.metrics.sequential import Design

SECTION = "Stopping early"
ANSWERS = "oracles/item_results"
RUNS, RACES, ENTRANTS = 300, 100, 25
GOALS = {
    "Gate, a drop of 5 to 10 points": 10,
    "Gate, within a point, tolerance 2": 40,
    "Best of 25": 15,
    "Best of 25, without the strongest model": 15,
    "A score to ±2 points": 20,
}


def benchmarks(data: Path) -> Iterator[tuple[str, Design, np.ndarray]]:
    """Yields each one's name, its design, and its models' values."""
    mmlu, arc = (np.load(data / ANSWERS / f"{name}.npz") for name in ("mmlu_pro", "arc_challenge"))
    correct, categories = mmlu["correct"] * 1.0, mmlu["category"]
    yield "MMLU-Pro", Design([1], [correct.shape[1]]), correct
    _, sizes = np.unique(categories, return_counts=True)
    by_category = correct[:, np.argsort(categories, kind="stable")]
    yield "MMLU-Pro by category", Design([1 / len(sizes)] * len(sizes), sizes), by_category
    yield "ARC-Challenge", Design([1], [arc["correct"].shape[1]]), arc["correct"] * 1.0


def questions(design: Design, models: np.ndarray, seed: int) -> dict[str, Iterator[Outcome]]:
    """Returns the runs for each question. Each has its own order of rows and draw of models."""
    draws, seeds = np.random.default_rng(seed), count(seed * 10**6)
    scores = np.array(list(map(Replays(design, range(0)).score, models)))
    drops = scores[:, None] - scores
    np.fill_diagonal(drops, np.nan)

    def runs(many: int) -> Iterator[Replays]:
        return (Replays(design, range(at := next(seeds), at + 1)) for _ in range(many))

    def gates(least: float, most: float, tolerance: float = 0) -> Iterator[Outcome]:
        pairs = np.argwhere((least <= drops) & (drops <= most))
        for run in runs(RUNS):
            yield from run.gate(*models[draws.choice(pairs)], Gate(tolerance))

    def races(entrants: np.ndarray, many: int) -> Iterator[Outcome]:
        for run in runs(RACES):
            yield from run.race(models[draws.choice(entrants, many, replace=False)], margin=0)

    ranked = np.argsort(scores)
    closest = ranked[np.argmin(scores[ranked[7:]] - scores[ranked[:-7]]) :][:8]
    return {
        "Gate, a drop of over 10 points": gates(0.1, 1),
        "Gate, a drop of 5 to 10 points": gates(0.05, 0.1),
        "Gate, within a point, tolerance 2": gates(-0.01, 0.01, 0.02),
        "Gate, within a point, no tolerance": gates(-0.01, 0.01),
        "Best of 25": races(ranked, ENTRANTS),
        "Best of 25, without the strongest model": races(ranked[:-1], ENTRANTS),
        "Best of the closest 8": races(closest, 8),
        "A score to ±2 points": chain.from_iterable(
            run.precision(draws.choice(models), 0.02) for run in runs(RUNS)
        ),
    }


def rows(data: Path, seed: int) -> Iterator[Row]:
    for name, design, models in benchmarks(data):
        for question, outcomes in questions(design, models, seed).items():
            share, wrong, outside = percentages(outcomes)
            goal = GOALS.get(question) if name == "MMLU-Pro" else None
            beside = f"{wrong:.1f}% wrong, {outside:.1f}% outside the interval"
            yield Row(SECTION, f"{name}: {question}", share, "%", goal, True, beside)
