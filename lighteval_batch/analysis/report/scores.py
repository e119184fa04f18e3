"""The table of scores, and the curves of checkpoint sweeps."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from lighteval_batch.analysis.results import Results, Score, group_of


@dataclass(frozen=True)
class Cell:
    value: float
    stderr: float | None
    is_best: bool
    bar: list[float]  # low, middle and high, in percent of the row's range


@dataclass(frozen=True)
class ScoreRow:
    task: str
    metric: str
    higher_is_better: bool
    is_group: bool
    cells: list[Cell | None]  # one for each run


def score_rows(runs: list[Results]) -> list[ScoreRow]:
    """`all`, then groups, then tasks."""
    scores: defaultdict[tuple[str, str], dict[int, Score]] = defaultdict(dict)
    for index, run in enumerate(runs):
        for score in run.scores:
            scores[score.task, score.metric][index] = score
    tasks = {task for run in runs for task in run.tasks}
    rows = []
    for (task, metric), own in scores.items():
        is_higher = next(iter(own.values())).higher_is_better
        # Each run's average is over its own tasks, so those of unlike runs have no best.
        is_fair = task in tasks or len({_members(runs[index], task) for index in own}) == 1
        cells = _cells(own, is_higher, is_fair)
        ordered = [cells.get(index) for index in range(len(runs))]
        rows.append(ScoreRow(task, metric, is_higher, task not in tasks, ordered))
    return sorted(rows, key=lambda row: (row.task != "all", not row.is_group, row.task))


def _members(run: Results, group: str) -> frozenset[str]:
    return frozenset(task for task in run.tasks if group in ("all", group_of(task)))


def _cells(scores: dict[int, Score], higher_is_better: bool, is_fair: bool) -> dict[int, Cell]:
    spans = {
        index: [score.value + side * (score.stderr or 0) for side in (-1, 0, 1)]
        for index, score in scores.items()
        if score.value is not None
    }
    if not spans:
        return {}
    lows, values, highs = zip(*spans.values(), strict=True)
    best = max(values) if higher_is_better else min(values)
    least, width = min(lows), max(highs) - min(lows)
    return {
        index: Cell(
            span[1],
            scores[index].stderr,
            is_best=is_fair and span[1] == best and len(set(values)) > 1,
            bar=[round(5 + 90 * (end - least) / width, 1) if width else 50 for end in span],
        )
        for index, span in spans.items()
    }


def curves(runs: list[Results], rows: list[ScoreRow]) -> list[dict[str, Any]]:
    """For each row that has a sweep of two steps or more: its points of step, value and error."""
    sweeps = defaultdict(list)
    for index, run in enumerate(runs):
        if run.step is not None:
            sweeps[_sweep_name(run)].append((run.step, index))
    found = []
    for row in rows:
        lines = {}
        for name, steps in sweeps.items():
            cells = [(step, row.cells[index]) for step, index in sorted(steps)]
            points = [(step, cell.value, cell.stderr) for step, cell in cells if cell]
            if len({step for step, _, _ in points}) > 1:
                lines[name] = points
        if lines:
            better = "higher" if row.higher_is_better else "lower"
            title = f"{row.task} · {row.metric} ({better} is better)"
            found.append({"title": title, "lines": list(lines.items())})
    return found


def _sweep_name(run: Results) -> str:
    """The model's name with * for its step."""
    step = rf"(?<!\d)0*{run.step}(?!\d)"
    named = rf"(?is)(.*(?:step|checkpoint|ckpt|iter|iteration|epoch)[-_=]?){step}"
    return re.sub(named, r"\1*", run.model_name, count=1)
