"""One task's details as typed Arrow structs, with the same fields for every kind of task."""

import json
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from lighteval_batch.samples import Doc, ModelResponse, as_list
from lighteval_batch.tracking.strict_json import escaped, strict_json

ROWS_AT_ONCE = 1024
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


@dataclass(frozen=True)
class Detail:
    doc: Doc
    model_response: ModelResponse
    metric: dict[str, Any]


class DetailsTable:
    """Rows go into Arrow as they come, which takes a tenth of the memory of Python's objects."""

    def __init__(self) -> None:
        self._rows: list[tuple[dict[str, Any], dict[str, Any]]] = []
        self._docs: list[pa.Array] = []
        self._responses: list[pa.Array] = []
        self._metrics: list[dict[str, Any]] = []

    def add(self, doc: Doc, response: ModelResponse, metrics: dict[str, Any]) -> None:
        self._rows.append((_doc_row(doc), {n: getattr(response, n) for n in _RESPONSE_FIELDS}))
        self._metrics.append(metrics)
        if len(self._rows) == ROWS_AT_ONCE:
            self.pack()

    def pack(self) -> None:
        if self._rows:
            docs, responses = zip(*self._rows, strict=True)
            self._docs.append(pa.array(docs, pa.struct(_DOC_FIELDS)))
            self._responses.append(pa.array(responses, pa.struct(_RESPONSE_FIELDS)))
            self._rows = []

    def details(self) -> list[Detail]:
        self.pack()
        docs = (_doc(row) for chunk in self._docs for row in chunk.to_pylist())
        responses = (ModelResponse(**row) for chunk in self._responses for row in chunk.to_pylist())
        return list(map(Detail, docs, responses, self._metrics))

    def table(self, column_names: list[str]) -> pa.Table:
        self.pack()
        names = list(self._metrics[0])
        values = [_metric_column([row[name] for row in self._metrics]) for name in names]
        columns = [
            pa.chunked_array(self._docs),
            pa.chunked_array(self._responses),
            pa.StructArray.from_arrays(values, names),
        ]
        return pa.table(columns, names=column_names)


def _shot_row(doc: Doc) -> dict[str, Any]:
    return {
        "id": doc.id,
        "query": doc.query,
        "choices": None if doc.choices is None else [_text(choice) for choice in doc.choices],
        "gold_index": next(iter(as_list(doc.gold_index)), None),
        "instruction": doc.instruction,
    }


def _doc_row(doc: Doc) -> dict[str, Any]:
    return (
        {name: getattr(doc, name, None) for name in _DOC_FIELDS}
        | _shot_row(doc)
        | {
            "gold_indexes": as_list(doc.gold_index),
            # JSON, since its shape may differ from row to row.
            "specific": _text(doc.specific),
            "fewshot_sorting_class": _text(doc.fewshot_sorting_class),
            "fewshot_samples": [_shot_row(shot) for shot in doc.fewshot_samples],
        }
    )


def _doc(row: dict[str, Any]) -> Doc:
    if len(golds := row.pop("gold_indexes")) > 1:
        row["gold_index"] = golds
    row["specific"] = row["specific"] and json.loads(row["specific"])
    row["fewshot_samples"] = [Doc(**shot) for shot in row["fewshot_samples"]]
    return Doc(**row)


def _metric_column(values: list[Any]) -> pa.Array:
    """A user's metric may give values that have no Parquet type. Those are kept as JSON."""
    try:
        column = pa.array(values)
    except (pa.ArrowException, TypeError, OverflowError, UnicodeError):
        column = None
    if column is None or "struct<>" in str(column.type):
        return pa.array(map(_text, values), pa.string())
    return column


def _text(value: Any) -> str | None:
    return (
        escaped(value) if value is None or isinstance(value, str) else strict_json(value).decode()
    )
