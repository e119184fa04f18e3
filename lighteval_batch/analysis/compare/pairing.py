"""Matches two runs' samples of a task, and finds what else differs between them."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from lighteval_batch.results.reading import Results
from lighteval_batch.samples import as_list

_FIELDS = [
    *(f"doc.{name}" for name in ("id", "query", "choices", "gold_index", "gold_indexes")),
    *("doc.instruction", "doc.fewshot_samples.list.element.query", "model_response.input"),
]
# A row's id and question, then which repeat of it this is. Splits may repeat an id.
type Key = tuple[tuple[str, int], int]


def sample_keys(results: Results, task: str) -> Iterator[Key]:
    """Of each row. Few-shot seeds count as repeats, since lighteval does not record them."""
    repeats: Counter[tuple[str, int]] = Counter()
    for doc in (row["doc"] for row in _rows(results.details_pieces(task, ["doc.id", "doc.query"]))):
        sample = str(doc.get("id")), _hash(doc.get("query"))
        yield sample, repeats[sample]
        repeats[sample] += 1


class Samples:
    """One run's rows of a task. Texts are kept as their hashes."""

    def __init__(self, results: Results, task: str) -> None:
        self._metrics = results.details(task, ["metric"])["metric"].combine_chunks()
        # lighteval records no hash, and its bootstrap errors are far too small.
        self.has_true_errors = bool(results.general.get("model_hash"))
        self.rows = {key: row for row, key in enumerate(sample_keys(results, task))}
        self.aspects = [
            _aspects(row["doc"], row.get("model_response") or {})
            for row in _rows(results.details_pieces(task, _FIELDS))
        ]

    def values(self, metric: str) -> list[Any] | None:
        has_it = self._metrics.type.get_field_index(metric) >= 0
        return self._metrics.field(metric).to_pylist() if has_it else None


@dataclass(frozen=True)
class Pairs:
    rows: tuple[np.ndarray, np.ndarray]  # of each pair, in the first run and in the second
    clusters: np.ndarray  # of each pair, counted from 0
    differences: list[str]

    @property
    def count(self) -> int:
        return int(self.clusters.max(initial=-1)) + 1


def pair(first: Samples, second: Samples) -> Pairs:
    common = [key for key in first.rows if key in second.rows]
    rows = [[samples.rows[key] for key in common] for samples in (first, second)]
    numbers: dict[tuple[str, int], int] = {}
    clusters = [numbers.setdefault(sample, len(numbers)) for sample, _ in common]
    unlike: dict[str, list[str]] = {}
    for ((row_id, _), _), one, other in zip(common, *rows, strict=True):
        for aspect, value in first.aspects[one].items():
            if value != second.aspects[other].get(aspect, value):
                unlike.setdefault(aspect, []).append(row_id)
    differences = _unmatched(first, second) + [
        f"the {aspect} differ in {len(ids)} samples, such as row {ids[0]}"
        for aspect, ids in unlike.items()
        if aspect != "prompts" or len(unlike) == 1  # the other aspects say why
    ]
    return Pairs((np.array(rows[0], int), np.array(rows[1], int)), np.array(clusters), differences)


def _rows(batches: Iterable[pa.RecordBatch]) -> Iterator[dict[str, Any]]:
    for batch in batches:
        yield from batch.to_pylist()


def _unmatched(first: Samples, second: Samples) -> list[str]:
    only = first.rows.keys() - second.rows.keys(), second.rows.keys() - first.rows.keys()
    if not any(only):
        return []
    ids = [{row_id for (row_id, _), _ in own} for own in only]
    if reworded := ids[0] & ids[1]:
        return [f"the questions differ in {len(reworded)} samples, such as row {min(reworded)}"]
    return [
        f"{len(only[0])} samples are only in the baseline, and {len(only[1])} only in the other"
    ]


def _aspects(doc: dict[str, Any], response: dict[str, Any]) -> dict[str, int]:
    aspects = {
        "choices": list(map(_choice, as_list(doc.get("choices")))),
        "golds": doc.get("gold_indexes") or as_list(doc.get("gold_index")),
        "instructions": doc.get("instruction") or None,
        "shots": [shot["query"] for shot in doc.get("fewshot_samples") or ()],
    }
    if isinstance(prompt := response.get("input"), str):  # lighteval often leaves it out
        aspects["prompts"] = prompt
    return {name: _hash(value) for name, value in aspects.items()}


def _choice(choice: object) -> object:
    """Several golds as one choice are a list in lighteval's details, and JSON text in ours."""
    with contextlib.suppress(ValueError):
        if isinstance(choice, str) and choice.startswith("["):
            return json.loads(choice)
    return choice


def _hash(value: object) -> int:
    return xxhash.xxh3_64_intdigest(repr(value).encode())
