"""One row a score, as CSV or Parquet."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq

from lighteval_batch.config.outputs import Target
from lighteval_batch.results.reading import Results
from lighteval_batch.results.stops import Stop
from lighteval_batch.storage.folder import folder_and_name

_TOKEN_COLUMNS = {f"{kind}_tokens": kind for kind in ("prompt", "answer", "thought")}
SCHEMA = pa.schema(
    {
        "model": pa.string(),
        "step": pa.int64(),
        "task": pa.string(),
        "is_group": pa.bool_(),
        "metric": pa.string(),
        "value": pa.float64(),
        "stderr": pa.float64(),
        "higher_is_better": pa.bool_(),
        "samples": pa.int64(),
        "date": pa.string(),
        "results": pa.string(),
        "health": pa.string(),
        "is_sound": pa.bool_(),
        **dict.fromkeys(_TOKEN_COLUMNS, pa.int64()),
        "mean_answer_tokens": pa.float64(),
        "stopped_early": pa.bool_(),
        "stopped_samples": pa.int64(),
        "stopped_of": pa.int64(),
        "interval_low": pa.float64(),
        "interval_high": pa.float64(),
        "confidence": pa.float64(),
        "verdict": pa.string(),
    }
)
# Some spreadsheets skip blanks first, and some take the full-width signs too.
_FORMULA = r"^([\t\r\n]|[\s\p{Z}]*[-=+@\x{FF0D}\x{FF1D}\x{FF0B}\x{FF20}])"


def export(results: Sequence[Results], target: Target, prefix: str) -> None:
    table = pa.Table.from_pylist([row for model in results for row in _rows(model)], SCHEMA)
    folder, name = folder_and_name(target.place)
    with folder.writing(name) as file:
        if target.kind == "csv":
            csv.write_csv(pa.table(list(map(_inert, table.columns)), schema=SCHEMA), file)
        else:
            pq.write_table(table, file)


def _rows(results: Results) -> Iterator[dict[str, Any]]:
    for score in results.scores:
        source = results.source(score.task)
        yield vars(score) | {
            "model": results.model_name,
            "step": results.step,
            "is_group": score.task not in results.tasks,
            "samples": results.content.summary(score.task).samples,
            "date": source.date or None,
            "results": source.url if len(source.files) == 1 else None,
            "health": str(score.health),
            "is_sound": not score.health.unsound,
            **_tokens(source, score.task),
            "stopped_early": bool(stop := score.health.stopped),
            **(_stop_cells(stop) if stop else {}),
        }


def _tokens(results: Results, task: str) -> dict[str, float | None]:
    usage = results.content.config_general.usage
    if not (usage and usage.model and (own := usage.model.tasks.get(task))):
        return {}
    columns = _TOKEN_COLUMNS | {"mean_answer_tokens": "mean_answer"}
    return {column: getattr(own.tokens, name) for column, name in columns.items()}


def _stop_cells(stop: Stop) -> dict[str, Any]:
    low, high = stop.interval or (None, None)
    return {
        "stopped_samples": stop.samples,
        "stopped_of": stop.of,
        "interval_low": low,
        "interval_high": high,
        "confidence": stop.confidence,
        "verdict": stop.verdict,
    }


def _inert(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Puts an apostrophe before text that a spreadsheet would run as a formula, even in quotes."""
    if column.type != pa.string():
        return column
    return pc.replace_substring_regex(column, _FORMULA, r"'\1")
