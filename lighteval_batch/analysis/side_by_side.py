"""Several models' scores in one table, for the terminal and for a model card."""

from collections import Counter
from collections.abc import Callable, Sequence

from lighteval_batch.analysis.report.scores import Cell, labels, score_rows, unlike_tasks
from lighteval_batch.errors import some
from lighteval_batch.results.groups import groups_of
from lighteval_batch.results.reading import Results
from lighteval_batch.results.stops import LEGEND

MOST_TASKS = 10  # a larger group is shown by its average alone
MOST_MODELS_ACROSS = 8
_LOWER = " (lower is better)"


class SideBySide:
    """A row for each score and a column for each model, or the reverse for a long sweep."""

    def __init__(self, runs: Sequence[Results]) -> None:
        self._runs = list(runs)
        self._labels = labels(self._runs)
        configs = {task: config for run in runs for task, config in run.tasks.items()}
        groups = {task: groups_of(task, config) for task, config in configs.items()}
        sizes = Counter(group for own in groups.values() for group in own)
        self._all_rows = rows = score_rows(self._runs)
        uses = Counter(row.metric for row in rows if not row.is_group)
        # The average of one task's score would only repeat it.
        rows = [row for row in rows if row.task != "all" or uses[row.metric] > 1]
        large = {
            (row.task, row.metric)
            for row in rows
            if sizes[row.task] > MOST_TASKS and all(row.cells)
        }
        self._rows = [
            row
            for row in rows
            if not any((group, row.metric) in large for group in groups.get(row.task, ()))
            or any(
                cell and cell.health.stopped and cell.health.stopped.interval for cell in row.cells
            )
        ]

    def lines(self, best: str, as_text: Callable[[str], str] = str) -> list[list[str]]:
        """Returns the header and the rows. `best` formats the best score among the models."""

        def shown(cell: Cell | None) -> str:
            if not cell:
                return "-"
            score = as_text(cell.health.mark(f"{cell.value:.4f}"))
            error = "" if cell.stderr is None else f" ± {cell.stderr:.4f}"
            return (best.format(score) if cell.is_best else score) + error

        models = list(map(as_text, self._labels))
        names = [
            [as_text(row.task), as_text(row.metric) + ("" if row.higher_is_better else _LOWER)]
            for row in self._rows
        ]
        cells = [list(map(shown, row.cells)) for row in self._rows]
        if len(models) <= max(MOST_MODELS_ACROSS, len(cells)):
            return [["Task", "Metric", *models], *map(list.__add__, names, cells)]
        return [["Model", *map(" ".join, names)], *map(list, zip(models, *cells, strict=True))]

    def notes(self) -> list[str]:
        """Returns the lines below the table: stops, faults, and what is not comparable."""
        notes = self._stops()
        shown = {(row.task, row.metric) for row in self._rows if row.task != "all"}
        for label, run in zip(self._labels, self._runs, strict=True):
            faults = dict.fromkeys(
                f"{score.task}: {score.health.faults}"
                for score in run.scores
                if (score.task, score.metric) in shown and score.health.faults
            )
            if faults:
                notes.append(f"Health of {label}: {'; '.join(faults)}.")
        if unlike := unlike_tasks(self._runs):
            notes.append(f"The models were scored on different samples of {some(unlike)}.")
        return notes

    def _stops(self) -> list[str]:
        """Says where each model stopped early, by its settled scores or else its first estimate."""
        notes = []
        for label, run in zip(self._labels, self._runs, strict=True):
            stops = [(score, stop) for score in run.scores if (stop := score.health.stopped)]
            stops = [(score, stop) for score, stop in stops if stop.interval] or stops[:1]
            notes += [f"{label}, {s.task} {s.metric}: {stop}." for s, stop in stops]
        return [LEGEND, *notes] if notes else []

    def winner(self, task: str, metric: str) -> str:
        """Says who won a race on this score."""
        rows = (row for row in self._all_rows if (row.task, row.metric) == (task, metric))
        cells = (pair for row in rows for pair in zip(self._labels, row.cells, strict=True))
        best = " and ".join(label for label, cell in cells if cell and cell.is_best)
        return f"Winner on {task} {metric}: {best}." if best else f"No winner on {task} {metric}."
