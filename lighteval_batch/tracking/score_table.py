"""Tables on stdout."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table


def print_scores(results: dict[str, Any]) -> None:
    print_table(("Task", "Metric", "Value", "Stderr"), _score_rows(results))


def _score_rows(results: dict[str, Any]) -> Iterable[Sequence[str]]:
    for task, scores in results["results"].items():
        for metric, value in scores.items():
            if not metric.endswith("_stderr"):
                error = scores.get(f"{metric}_stderr")
                score = "undefined" if value is None else f"{value:.4f}"
                yield task, metric, score, "" if error is None else f"± {error:.4f}"


def print_table(headers: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    # So wide that no name or number is ever shortened.
    Console(markup=False, emoji=False, highlight=False, width=10_000).print(table)
