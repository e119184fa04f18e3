"""Finds, from a run's details alone, the rows behind each of a task's scores by a column."""

import contextlib
from collections import defaultdict
from collections.abc import Container
from typing import Any

from lighteval_batch.errors import InputError
from lighteval_batch.results.reading import Results
from lighteval_batch.tasks.data.cells import is_list_text, labels_of, parse_list
from lighteval_batch.tasks.task import part_key


def rows_of_parts(results: Results, task: str) -> dict[str, list[int]]:
    """Returns each part's rows by its key. One that the details do not give whole is left out."""
    config, found = results.tasks[task], defaultdict(list)
    for number, row in enumerate(results.rows(task, ["doc.specific"]) if config.parts else ()):
        for column, cell in (row.doc.specific or {}).items():
            with contextlib.suppress(InputError):  # it is no column of scores_by
                for key in _keys(task, column, cell, config.parts):
                    found[key].append(number)
    seeds = config.num_fewshot_seeds
    return {
        key: found[key] for key, size in config.parts.items() if len(found[key]) == size * seeds
    }


def _keys(task: str, column: str, cell: Any, known: Container[str]) -> list[str]:
    keys = [part_key(task, column, label) for label in labels_of(cell)]
    if keys[0] not in known and is_list_text(cell):  # a table's list, which is stored as text
        return _keys(task, column, parse_list(cell), known)
    return keys
