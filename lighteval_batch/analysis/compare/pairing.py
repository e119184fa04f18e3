"""Matches runs' samples of a task, and finds what else differs between them."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from lighteval_batch.results.details import Detail, as_stored
from lighteval_batch.results.reading import Key, Results, Sample, digest
from lighteval_batch.samples import Doc, ModelResponse, as_list

_FIELDS = [
    *(f"doc.{name}" for name in ("choices", "gold_index", "gold_indexes")),
    *("doc.instruction", "doc.fewshot_samples.list.element.query", "model_response.input"),
]


class Samples:
    """One run's rows of a task. Texts are kept as their hashes."""

    def __init__(self, results: Results, task: str) -> None:
        self._metrics = results.details(task, ["metric"])["metric"].combine_chunks()
        # lighteval records no hash, and its bootstrap errors are far too small.
        self.has_true_errors = bool(results.general.model_hash)
        self.is_cut = task in results.cut_tasks
        self._values: dict[str, list[Any]] = {}
        self.rows: dict[Key, int] = {}
        self.aspects: list[dict[str, int]] = []
        for key, row in results.keyed_rows(task, _FIELDS):
            self.rows[key] = len(self.aspects)
            self.aspects.append(_aspects(Detail.of(row)))

    def values(self, metric: str) -> list[Any] | None:
        """Returns each row's value of the metric, or None if the details lack it."""
        if metric not in self._values and self._metrics.type.get_field_index(metric) >= 0:
            self._values[metric] = self._metrics.field(metric).to_pylist()
        return self._values.get(metric)


@dataclass(frozen=True)
class Pairs:
    """The rows that all runs share. A cluster is a sample with all of its repeats."""

    rows: list[np.ndarray]  # for each run, its row of each pair
    clusters: np.ndarray  # of each pair, counted from 0
    ids: list[str]  # of each cluster's row
    differences: list[list[str]]  # between the first run and each other

    @property
    def count(self) -> int:
        return len(self.ids)

    def within(self, rows: list[int]) -> Self:
        """Returns the pairs that hold these rows of the last run."""
        kept = np.isin(self.rows[-1], rows)
        numbers, clusters = np.unique(self.clusters[kept], return_inverse=True)
        ids = [self.ids[number] for number in numbers]
        return replace(self, rows=[own[kept] for own in self.rows], clusters=clusters, ids=ids)


def pair(first: Samples, *others: Samples) -> Pairs:
    """Pairs the rows that have the same key, and says what else differs between the runs."""
    common = list(first.rows)
    for other in others:
        common = [key for key in common if key in other.rows]
    rows = [np.array([run.rows[key] for key in common], int) for run in (first, *others)]
    numbers: dict[Sample, int] = {}
    clusters = [numbers.setdefault(sample, len(numbers)) for sample, _ in common]
    differences = [_differences(first, other, common) for other in others]
    return Pairs(rows, np.array(clusters), [row_id for row_id, _ in numbers], differences)


def differences_from(run: Samples, docs: Iterable[Doc]) -> list[str]:
    """Says how samples that have no answers yet differ from those of a run."""

    def with_aspects() -> Iterator[tuple[Key, dict[str, int]]]:
        repeats: Counter[Sample] = Counter()
        for doc in map(as_stored, docs):
            sample = doc.id, digest(doc.query)
            yield (sample, repeats[sample]), _aspects(Detail(doc, ModelResponse(), {}))
            repeats[sample] += 1

    return _unlike((pair for pair in with_aspects() if pair[0] in run.rows), run)


def _differences(first: Samples, second: Samples, common: list[Key]) -> list[str]:
    of_first = ((key, first.aspects[first.rows[key]]) for key in common)
    return _unmatched(first, second) + _unlike(of_first, second)


def _unlike(samples: Iterable[tuple[Key, dict[str, int]]], other: Samples) -> list[str]:
    unlike: dict[str, list[str]] = {}
    for key, aspects in samples:
        (row_id, _), _ = key
        theirs = other.aspects[other.rows[key]]
        for aspect, value in aspects.items():
            if value != theirs.get(aspect, value):
                unlike.setdefault(aspect, []).append(row_id)
    return [
        f"the {aspect} differ in {len(ids)} samples, such as row {ids[0]}"
        for aspect, ids in unlike.items()
        if aspect != "prompts" or len(unlike) == 1  # the other aspects say why
    ]


def _unmatched(first: Samples, second: Samples) -> list[str]:
    only = first.rows.keys() - second.rows.keys(), second.rows.keys() - first.rows.keys()
    if not any(only):
        return []
    ids = [{row_id for (row_id, _), _ in keys} for keys in only]
    if reworded := ids[0] & ids[1]:
        return [f"the questions differ in {len(reworded)} samples, such as row {min(reworded)}"]
    if (second.is_cut or not only[0]) and (first.is_cut or not only[1]):
        return []  # stopping early is told once, and not for each task
    return [
        f"{len(only[0])} samples are only in the baseline, and {len(only[1])} only in the other"
    ]


def _aspects(row: Detail) -> dict[str, int]:
    """Returns a hash of each thing that must be equal in a pair."""
    doc = row.doc
    aspects: dict[str, object] = {
        "choices": list(map(_choice, as_list(doc.choices))),
        "golds": as_list(doc.gold_index),
        "instructions": doc.instruction or None,
        "shots": [shot.query for shot in doc.fewshot_samples],
    }
    if isinstance(prompt := row.model_response.input, str):  # lighteval often leaves it out
        aspects["prompts"] = prompt
    return {name: digest(value) for name, value in aspects.items()}


def _choice(choice: object) -> object:
    """Returns a choice in one form. Several golds are a list in lighteval's, JSON in ours."""
    with contextlib.suppress(ValueError):
        if isinstance(choice, str) and choice.startswith("["):
            return json.loads(choice)
    return choice
