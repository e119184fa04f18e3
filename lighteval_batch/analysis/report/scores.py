"""The table of scores, and the curves of checkpoint sweeps."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lighteval_batch.analysis.report.winners import race_winners
from lighteval_batch.config.steps import sweep_name
from lighteval_batch.requests import common_prefix
from lighteval_batch.results.groups import groups_of
from lighteval_batch.results.health import Health
from lighteval_batch.results.reading import Results, Score

type Behind = frozenset[tuple[str, str | None]]  # a row's tasks, each with what tells its questions


@dataclass(frozen=True)
class Cell:
    """One model's score in the table."""

    value: float
    stderr: float | None
    health: Health
    is_best: bool
    bar: list[float]  # low, middle and high, in percent of the row's range


@dataclass(frozen=True)
class ScoreRow:
    """One metric of a task or an average, for all models."""

    task: str
    metric: str
    higher_is_better: bool
    is_group: bool
    cells: list[Cell | None]  # one for each run


def labels(runs: list[Results]) -> list[str]:
    """Labels the models without the folder that they share. Equal names get dates or numbers."""
    names = [run.model_name.rstrip("/") for run in runs]
    shared = common_prefix(names).rfind("/") + 1 if len(set(names)) > 1 else 0
    counts = Counter(names)
    found: list[str] = []
    for name, run in zip(names, runs, strict=True):
        label = first = name[shared:] + (_when(run) if counts[name] > 1 else "")
        number = 1
        while label in found:
            label = f"{first} #{(number := number + 1)}"
        found.append(label)
    return found


def _when(run: Results) -> str:
    day, _, time = run.date.partition("T")
    return run.date and f" ({day} {time[:8].replace('-', ':')})"


def score_rows(runs: list[Results]) -> list[ScoreRow]:
    """Returns the table's rows: the suites, `all`, the groups, and then the tasks."""
    scores: defaultdict[tuple[str, str], dict[int, Score]] = defaultdict(dict)
    for index, run in enumerate(runs):
        for score in run.scores:
            scores[score.task, score.metric][index] = score
    tasks = {task for run in runs for task in run.tasks}
    rows, behind = [], list(map(_samples_by_row, runs))
    planned = [_samples_by_row(run, _full_size) for run in runs]
    for (task, metric), by_run in scores.items():
        is_higher = next(iter(by_run.values())).higher_is_better
        whole = [index for index, score in by_run.items() if not score.health.stopped]
        is_fair = len({behind[index][task] for index in whole}) <= 1
        if len(whole) < len(by_run):
            is_fair &= len({planned[index][task] for index in by_run}) == 1
        cells = _cells(by_run, is_higher, is_fair)
        ordered = [cells.get(index) for index in range(len(runs))]
        rows.append(ScoreRow(task, metric, is_higher, task not in tasks, ordered))
    suites = {key for run in runs for key in run.suites}
    return sorted(
        rows,
        key=lambda row: (row.task not in suites, row.task != "all", not row.is_group, row.task),
    )


def _examples(run: Results, task: str) -> str | None:
    return hashes.hash_examples if (hashes := run.content.summary(task).hashes) else None


def _full_size(run: Results, task: str) -> str | None:
    config = run.tasks.get(task)
    return str(config.full_num_docs or config.effective_num_docs) if config else None


def _samples_by_row(
    run: Results, examples: Callable[[Results, str], str | None] = _examples
) -> defaultdict[str, Behind]:
    """Identifies the samples behind each row. Scores over different ones have no best."""
    found = defaultdict(list)
    for task, config in run.tasks.items():
        for row in task, "all", *groups_of(task, config), *config.parts:
            found[row].append((task, examples(run, task)))
    for row, suite in run.suites.items():
        found[row] = [
            (f"{task} {metric} {share:.9f}", examples(run, task))
            for (task, metric), share in suite.shares.items()
        ]
    return defaultdict(frozenset, {row: frozenset(own) for row, own in found.items()})


def unlike_tasks(runs: list[Results]) -> list[str]:
    """Returns the tasks on which the models were scored with different samples."""
    tasks = sorted({task for run in runs for task in run.tasks})
    behind = list(map(_samples_by_row, runs))
    return [task for task in tasks if len({own[task] for own in behind} - {frozenset()}) > 1]


def _cells(scores: dict[int, Score], higher_is_better: bool, is_fair: bool) -> dict[int, Cell]:
    spans = {
        index: [score.value + side * (score.stderr or 0) for side in (-1, 0, 1)]
        for index, score in scores.items()
        if score.value is not None
    }
    if not spans:
        return {}
    lows, values, highs = zip(*spans.values(), strict=True)
    if any(score.health.stopped for score in scores.values()):
        best = race_winners({index: scores[index] for index in spans}) if values[1:] else set()
    else:
        top = max(values) if higher_is_better else min(values)
        best = {index for index, span in spans.items() if span[1] == top and len(set(values)) > 1}
    is_fair &= not any(score.health.unsound for score in scores.values())
    least, width = min(lows), max(highs) - min(lows)
    return {
        index: Cell(
            span[1],
            scores[index].stderr,
            scores[index].health,
            is_best=is_fair and index in best,
            bar=[round(5 + 90 * (end - least) / width, 1) if width else 50 for end in span],
        )
        for index, span in spans.items()
    }


def curves(runs: list[Results], rows: list[ScoreRow]) -> list[dict[str, Any]]:
    """Returns a chart for each row with a sweep of two steps or more.

    A point is a step, a value and an error, and for an estimate also where its run stopped.
    """
    sweeps = defaultdict(list)
    for index, run in enumerate(runs):
        if run.step is not None:
            sweeps[sweep_name(run.model_name)].append((run.step, index))
    found, behind = [], list(map(_samples_by_row, runs))
    for row in rows:
        lines = {}
        for name, steps in sweeps.items():
            # An average over other tasks than the last checkpoint's would show a false change.
            tasks = {i: {task for task, _ in behind[i][row.task]} for _, i in steps}
            last = tasks[max(steps)[1]] if row.is_group else {row.task}
            cells = [(step, row.cells[i]) for step, i in sorted(steps) if tasks[i] == last]
            points = [
                (
                    step,
                    cell.value,
                    cell.stderr,
                    *([str(stop)] if (stop := cell.health.stopped) else []),
                )
                for step, cell in cells
                if cell and not cell.health.unsound
            ]
            if len({step for step, *_ in points}) > 1:
                lines[name] = points
        if lines:
            better = "higher" if row.higher_is_better else "lower"
            title = f"{row.task} · {row.metric} ({better} is better)"
            found.append({"title": title, "lines": list(lines.items())})
    return found
