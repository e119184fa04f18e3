"""A task's details, one row a sample: their Arrow schema, and how a row is written and read."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, fields
from itertools import zip_longest
from operator import attrgetter
from typing import IO, Any, Self

import pyarrow as pa

from lighteval_batch.results.strict_json import escaped, strict_json
from lighteval_batch.samples import NO_NOTES, Doc, ModelResponse, as_list
from lighteval_batch.storage.pieces import parquet_writer
from lighteval_batch.storage.spool import Spool

COLUMNS = ["doc", "model_response", "metric"]
ROWS_AT_ONCE = 1024
BYTES_AT_ONCE = 4_000_000
_TEXTS = pa.list_(pa.string())
_SHOT_FIELDS = {
    "id": pa.string(),
    "query": pa.string(),
    "choices": _TEXTS,
    "gold_index": pa.int64(),
    "instruction": pa.string(),
}
_DOC_FIELDS = _SHOT_FIELDS | {
    "gold_indexes": pa.list_(pa.int64()),
    "specific": pa.string(),
    "unconditioned_query": pa.string(),
    "original_query": pa.string(),
    "fewshot_sorting_class": pa.string(),
    "task_name": pa.string(),
    "fewshot_samples": pa.list_(pa.struct(_SHOT_FIELDS)),
    "fewshot_seed": pa.int64(),
    "sampling_methods": _TEXTS,
    "generation_size": pa.int64(),
    "stop_sequences": _TEXTS,
    "num_samples": pa.int64(),
}
_RESPONSE_FIELDS = {
    "input": pa.string(),
    "input_tokens": pa.list_(pa.int32()),
    "text": _TEXTS,
    "output_tokens": pa.list_(pa.list_(pa.int32())),
    "text_post_processed": _TEXTS,
    "reasonings": _TEXTS,
    "finish_reasons": _TEXTS,
    "logprobs": pa.list_(pa.float64()),
    "unconditioned_logprobs": pa.list_(pa.float64()),
    "argmax_logits_eq_gold": pa.list_(pa.bool_()),
    "truncated_tokens_count": pa.int64(),
    "padded_tokens_count": pa.int64(),
}
_SCHEMA = pa.schema({"doc": pa.struct(_DOC_FIELDS), "model_response": pa.struct(_RESPONSE_FIELDS)})
_response_row = attrgetter(*_RESPONSE_FIELDS)
_GOLDS = "choices", "gold_indexes"
GRADED_FIELDS = [*(f"doc.{name}" for name in _GOLDS), "metric"]
_READ_OF_DOC = {*_DOC_FIELDS} & {field.name for field in fields(Doc)}


@dataclass(frozen=True)
class Detail:
    """One row: a sample, the model's response to it, and its value of each metric."""

    doc: Doc
    model_response: ModelResponse
    metric: dict[str, Any]

    @classmethod
    def of(cls, row: dict[str, Any]) -> Self:
        """Reads a stored row, also one of lighteval's. A field that it lacks gets its default."""
        response = _known(row.get("model_response"), _RESPONSE_FIELDS)
        return cls(_doc(row["doc"]), ModelResponse(**response), row.get("metric") or {})


class DetailsTable:
    """Collects a task's rows in a spool, and writes them as Parquet.

    The file waits for the last row, since a metric's type rests on all of its values.
    """

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._rows: list[tuple[dict[str, Any], tuple[Any, ...]]] = []
        # Most rows share their shots. Each is held here, so that its id stays its own.
        self._shots: dict[int, tuple[Doc, dict[str, Any]]] = {}
        self._bytes = 0  # about those of the rows
        self._batches: list[Callable[[], pa.RecordBatch]] = []
        self._metrics: defaultdict[str, list[Any]] = defaultdict(list)

    def add(self, doc: Doc, response: ModelResponse, metrics: dict[str, Any]) -> None:
        row = _doc_row(doc, list(map(self._shot, doc.fewshot_samples)))
        self._bytes += _size(row, response)
        self._rows.append((row, _response_row(response)))
        for name, value in metrics.items():
            self._metrics[name].append(value)
        if len(self._rows) == ROWS_AT_ONCE or self._bytes >= BYTES_AT_ONCE:
            self.pack()

    def pack(self) -> None:
        """Moves the rows that are still in memory to the spool."""
        if self._rows:
            columns = list(map(pa.array, zip(*self._rows, strict=True), _SCHEMA.types))
            self._batches.append(self._spool.keep(pa.record_batch(columns, schema=_SCHEMA)))
            self._rows, self._shots, self._bytes = [], {}, 0

    def details(self) -> list[Detail]:
        self.pack()
        rows = (row for read in self._batches for row in read().to_pylist())
        return [
            Detail.of(row | {"metric": {name: of[index] for name, of in self._metrics.items()}})
            for index, row in enumerate(rows)
        ]

    def write(self, file: IO[bytes], column_names: list[str]) -> None:
        schema, batches = self._with_metrics(column_names)
        with parquet_writer(file, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)

    def is_graded_like(self, stored: Iterable[pa.RecordBatch]) -> bool:
        """Tells whether each sample has the same golds and scores in a file's GRADED_FIELDS."""
        _, fresh = self._with_metrics(COLUMNS)
        return all(one == other for one, other in zip_longest(_grades(fresh), _grades(stored)))

    def _shot(self, doc: Doc) -> dict[str, Any]:
        if id(doc) not in self._shots:
            self._shots[id(doc)] = doc, _shot_row(doc)
        return self._shots[id(doc)][1]

    def _with_metrics(self, names: list[str]) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        self.pack()
        values = list(map(_metric_column, self._metrics.values()))
        metrics = pa.StructArray.from_arrays(values, list(self._metrics))
        schema = pa.schema(zip(names, [*_SCHEMA.types, metrics.type], strict=True))

        def batches(rest: pa.StructArray) -> Iterator[pa.RecordBatch]:
            for read in self._batches:
                batch = read()
                scores, rest = rest[: len(batch)], rest[len(batch) :]
                yield pa.record_batch([*batch.columns, scores], schema=schema)

        return schema, batches(metrics)


def _grades(batches: Iterable[pa.RecordBatch]) -> Iterator[str]:
    """Yields each row's golds and scores as text, in which NaN equals itself."""
    for batch in batches:
        columns = *map(batch["doc"].field, _GOLDS), batch["metric"]
        yield from map(repr, zip(*(column.to_pylist() for column in columns), strict=True))


def _size(doc_row: dict[str, Any], response: ModelResponse) -> int:
    """Estimates a row's bytes. It holds its prompt twice, and each answer twice."""
    texts = len(response.input or "") + sum(map(len, response.text))
    tokens = len(response.input_tokens) + sum(map(len, response.output_tokens))
    return 2 * texts + 4 * tokens + len(doc_row["specific"] or "")


def _shot_row(doc: Doc) -> dict[str, Any]:
    return {
        "id": doc.id,
        "query": doc.query,
        "choices": None if doc.choices is None else [_text(choice) for choice in doc.choices],
        "gold_index": next(iter(as_list(doc.gold_index)), None),
        "instruction": doc.instruction,
    }


def _doc_row(doc: Doc, shots: list[dict[str, Any]]) -> dict[str, Any]:
    return _shot_row(doc) | {
        "gold_indexes": as_list(doc.gold_index),
        "specific": _text(_specific(doc)),  # JSON, since its shape may differ from row to row
        "unconditioned_query": doc.unconditioned_query,
        "original_query": doc.original_query,
        "fewshot_sorting_class": _text(doc.fewshot_sorting_class),
        "task_name": doc.task_name,
        "fewshot_samples": shots,
        "fewshot_seed": doc.fewshot_seed,
        "sampling_methods": doc.sampling_methods,
        "generation_size": doc.generation_size,
        "stop_sequences": doc.stop_sequences,
        "num_samples": doc.num_samples,
    }


def as_stored(doc: Doc) -> Doc:
    """Returns a sample as it would be read back from the details."""
    return _doc(_doc_row(doc, list(map(_shot_row, doc.fewshot_samples))))


def _specific(doc: Doc) -> dict[str, Any] | None:
    """Returns the task's own data with the metrics' notes, which is where lighteval shows them."""
    if (notes := doc.notes) is NO_NOTES:
        return doc.specific
    shown: dict[str, Any] = {
        "extracted_predictions": notes.extracted_predictions,
        "extracted_golds": notes.extracted_golds,
    }
    counts = {"timed_out": notes.timed_out, "no_verdict": notes.no_verdict}
    shown = {key: value for key, value in shown.items() if value is not None} | notes.other
    shown |= {key: count for key, count in counts.items() if count}
    return (doc.specific or {}) | shown if shown else doc.specific


def _known(stored: dict[str, Any] | None, names: Container[str]) -> dict[str, Any]:
    return {k: value for k, value in (stored or {}).items() if value is not None and k in names}


def _doc(stored: dict[str, Any]) -> Doc:
    known = _known(stored, _READ_OF_DOC)
    doc = Doc(known.pop("query", ""), id=str(known.pop("id", "")), **known)
    if len(golds := stored.get("gold_indexes") or ()) > 1:
        doc.gold_index = list(golds)
    if isinstance(specific := known.get("specific"), str):  # lighteval stores a struct
        with contextlib.suppress(ValueError):
            doc.specific = json.loads(specific)
    if shots := known.get("fewshot_samples"):
        doc.fewshot_samples = list(map(_doc, shots))
    return doc


def _metric_column(values: list[Any]) -> pa.Array:
    """Returns a metric's values as a column, which holds JSON if Parquet has no type for them."""
    try:
        column = pa.array(values)
    except (pa.ArrowException, TypeError, OverflowError, UnicodeError):
        column = None
    if column is None or "struct<>" in str(column.type):
        return pa.array(map(_text, values), pa.string())
    return column


def _text(value: Any) -> str | None:
    if value is None:
        return None
    return escaped(value) if isinstance(value, str) else strict_json(value).decode()
