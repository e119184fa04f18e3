"""Tables on stdout."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

from lighteval_batch.errors import some
from lighteval_batch.results.health import health_of_scores
from lighteval_batch.results.schema import ResultsFile
from lighteval_batch.results.stops import LEGEND, cut_tasks


def print_scores(results: ResultsFile) -> None:
    rows = list(_score_rows(results))
    columns = 5 if any(row[-1] for row in rows) else 4
    headers = "Task", "Metric", "Value", "Stderr", "Health"
    print_table(headers[:columns], (row[:columns] for row in rows))
    if cut_tasks(results):
        print(LEGEND)


def headline(results: ResultsFile) -> str:
    """Returns the scores that sum a model up, in one line: its suites', or else a few of all.

    The score at which a run stopped early comes first.
    """
    rows = list(_score_rows(results))
    chosen = [row for row in rows if row[0] in results.config_suites]
    chosen = chosen or [row for row in rows if row[0] == "all"] or rows
    if record := results.config_general.stopped_early:
        settled = [row for row in rows if (row[0], row[1]) == (record.score, record.metric)]
        chosen = settled + [row for row in chosen if row not in settled]
    return some([" ".join(filter(None, row)) for row in chosen])


def _score_rows(results: ResultsFile) -> Iterable[Sequence[str]]:
    healths = health_of_scores(results)
    for task, scores in results.results.items():
        for metric, value in scores.items():
            if not metric.endswith("_stderr"):
                error, health = scores.get(f"{metric}_stderr"), healths[task, metric]
                score = "undefined" if value is None else health.mark(f"{value:.4f}")
                yield task, metric, score, "" if error is None else f"± {error:.4f}", str(health)


def print_table(headers: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(
        *(Column(own, no_wrap=True) for own in headers), box=box.SIMPLE_HEAD, show_edge=False
    )
    for row in rows:
        table.add_row(*map(str, row))
    # So wide that no name or number is ever shortened.
    Console(markup=False, emoji=False, highlight=False, width=10_000).print(table)
