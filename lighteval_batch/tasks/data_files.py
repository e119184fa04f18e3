"""Rows of a JSONL, JSON, CSV or Parquet file. Cells stay as they were typed."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import PurePosixPath
from typing import IO, Any, Self

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from lighteval_batch.config.text import public_url
from lighteval_batch.errors import InputError
from lighteval_batch.tasks.task_config import Row

ROWS_AT_ONCE = 4096
HEAD_CHARACTERS = 100_000  # tell a file's layout
_DELIMITERS = ",;\t|"
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class TypedFloat(float):
    """A JSON number that prints as it was typed: 1.50, not 1.5."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = str(text)
        return number

    def __str__(self) -> str:
        return self.text


def is_data_file(name: str) -> bool:
    return _suffix(name) in (".parquet", *_TEXT_READERS)


def read_rows(url: str) -> Iterator[Row]:
    """One at a time: as Python's objects, they take many times the memory of their file."""
    name = public_url(url)
    try:
        filesystem, path = fsspec.url_to_fs(url)
        content = filesystem.cat_file(path)
    except FileNotFoundError:
        raise InputError(f"The data file {name} does not exist. Check the path.") from None
    except Exception as error:
        # Not its message, where an HTTP client repeats the signed URL.
        cause = getattr(error, "status", None) or getattr(error, "strerror", None) or ""
        raise InputError(f"Cannot read {name}: {type(error).__name__} {cause}") from None
    try:
        if _suffix(url) == ".parquet":
            for batch in pq.ParquetFile(pa.BufferReader(content)).iter_batches(ROWS_AT_ONCE):
                yield from batch.to_pylist()
        else:
            yield from _TEXT_READERS[_suffix(url)](content)
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, OSError, RecursionError, csv.Error) as error:
        raise InputError(f"Cannot read {name}: {error}") from error


def _suffix(url: str) -> str:
    return PurePosixPath(public_url(url)).suffix.lower()


def _text(content: bytes, newline: str | None = None) -> IO[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline=newline)


def _unique_keys(pairs: list[tuple[str, Any]]) -> Row:
    row = dict(pairs)
    if len(row) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the column {repeated!r} is repeated")
    return row


_JSON = json.JSONDecoder(parse_float=TypedFloat, object_pairs_hook=_unique_keys)


def _parse_json(text: str) -> Any:
    value = _JSON.decode(text)
    if _SURROGATE_ESCAPE.search(text):
        try:
            json.dumps(value, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise ValueError("it holds half of a surrogate pair, which is not text") from None
    return value


def _jsonl_rows(content: bytes) -> Iterator[Row]:
    # Not splitlines: a JSON string may hold other line separators.
    for number, line in enumerate(_text(content), 1):
        if not line.strip():
            continue
        try:
            row = _parse_json(line)
        except ValueError as error:
            raise ValueError(
                f"line {number} is not valid JSON: {getattr(error, 'msg', error)}"
            ) from error
        if not isinstance(row, dict):
            raise ValueError(f"line {number} is not a JSON object")
        yield row


def _json_rows(content: bytes) -> Iterable[Row]:
    """A list or JSON Lines, by content: each is often saved with the other's extension."""
    if not re.match(r"\s*(\[|\{\s*\n)", _text(content, "").read(HEAD_CHARACTERS)):
        return _jsonl_rows(content)
    try:
        rows = _parse_json(content.decode("utf-8-sig"))
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno} is not valid JSON: {error.msg}") from error
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise ValueError("it must hold a list of objects, or one object on each line")
    return rows


def _csv_rows(content: bytes) -> Iterator[Row]:
    csv.field_size_limit(max(len(content), csv.field_size_limit()))
    content = content.replace(b"\r\n", b"\n")
    head = _text(content).read(HEAD_CHARACTERS)
    delimiter = max(_DELIMITERS, key=lambda candidate: _regularity(head, candidate))
    # Title rows above the header fill only their first cell.
    first = list(islice(_records(content, delimiter, strict=False), 10))
    top, names = next(((n, cells) for n, cells in first if _filled(cells[1:])), (0, []))
    # A space after every delimiter of the header is layout, not part of the cells.
    spaced = bool(names) and all(name.startswith(" ") for name in names[1:] if name)
    records = _records(content, delimiter, skipinitialspace=spaced, strict=True)
    header = [cell.strip() for cell in next((cells for n, cells in records if n >= top), [])]
    for line, cells in records:
        if len(header) > 1 and [cell.strip("\ufeff ") for cell in cells] == header:
            raise ValueError(f"line {line} repeats the header. Remove it.")
        if _filled(cells[len(header) :]):
            raise ValueError(
                f"line {line} has more cells than the header. "
                f"Put quotes around a cell that holds {delimiter!r}."
            )
        padded = cells + [""] * len(header)
        yield _unique_keys([pair for pair in zip(header, padded, strict=False) if pair[0]])


def _records(content: bytes, delimiter: str, **dialect: Any) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, each with the line that it starts on."""
    reader, line = csv.reader(_text(content), delimiter=delimiter, **dialect), 1
    try:
        for cells in reader:
            if _filled(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"line {line} has a stray quote ({error}). "
            "Put quotes around that cell, and double the quotes inside it."
        ) from error


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _regularity(head: str, delimiter: str) -> int:
    """How many of the first rows this delimiter cuts into the same number of cells, if most."""
    records = csv.reader(io.StringIO(head), delimiter=delimiter)
    widths = [len(cells) for cells in islice(records, 50) if cells]
    regular = max(Counter(width for width in widths if width > 1).values(), default=0)
    return regular if 2 * regular > len(widths) else 0


_TEXT_READERS: dict[str, Callable[[bytes], Iterable[Row]]] = {
    ".jsonl": _json_rows,
    ".ndjson": _json_rows,
    ".json": _json_rows,
    ".csv": _csv_rows,
    ".tsv": _csv_rows,
}
