"""The rows of a JSON file that is a single object."""

from typing import Any

from lighteval_batch.errors import some
from lighteval_batch.tasks.task_config import Row

_NAMES_OF_ROWS = {"data", "examples", "instances", "items", "questions", "records", "rows"}
_ADVICE = "Save a list of objects, one for each row, as to_json(orient='records') does"


def rows_of_object(top: dict[str, Any], *, is_jsonl: bool) -> list[Row] | None:
    """None if it is laid out as no table. One line of a JSONL file is more likely one row."""
    if top.keys() - {"index"} == {"columns", "data"} and _all(top["data"], list):
        return [dict(zip(top["columns"], cells, strict=True)) for cells in top["data"]]
    parts = list(top.values())
    if _all(parts, dict):
        return _from_mappings(top, is_jsonl)
    tables = [key for key, part in top.items() if _all(part, dict)]
    if len(tables) == 1 and (len(top) == 1 or not is_jsonl):
        rows = top[tables[0]]
        is_named = tables[0] in _NAMES_OF_ROWS
        if (is_named or (len(top) == 1 and not is_jsonl)) and top.keys().isdisjoint(rows[0]):
            return rows
    if not _all(parts, list):
        return None
    are_equally_long = len(set(map(len, parts))) == 1
    if is_jsonl:
        if are_equally_long and len(parts) > 1:
            raise ValueError(f"its one line may be one row, or a list for each column. {_ADVICE}.")
        return None
    if len(tables) == len(top):
        raise ValueError(f"it holds several tables: {some(tables)}. Save each in its own file.")
    if not are_equally_long:
        lengths = some([f"{key} has {len(part)}" for key, part in top.items()])
        raise ValueError(f"its lists differ in length: {lengths}. {_ADVICE}.")
    return [dict(zip(top, cells, strict=True)) for cells in zip(*parts, strict=True)]


def _from_mappings(top: dict[str, dict[str, Any]], is_jsonl: bool) -> list[Row] | None:
    """pandas' layouts by column and by index differ only in which level has the row numbers."""
    labels = dict.fromkeys(label for part in top.values() for label in part)
    outer, inner = (all(key.lstrip("-").isdecimal() for key in keys) for keys in (top, labels))
    if inner and not outer:
        return [{name: part.get(label) for name, part in top.items()} for label in labels]
    if outer and not inner:
        return list(top.values())
    if is_jsonl and (len(top) == 1 or any(len(part) < len(labels) for part in top.values())):
        return None
    raise ValueError(f"its keys ({some(list(top))}) may name columns or rows. {_ADVICE}.")


def _all(items: Any, kind: type) -> bool:
    return isinstance(items, list) and bool(items) and all(isinstance(i, kind) for i in items)
