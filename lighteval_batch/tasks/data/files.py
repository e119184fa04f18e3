"""Reads the rows of a JSONL, JSON, CSV, Excel or Parquet file, with cells as they were typed."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import PurePosixPath
from typing import IO, Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from lighteval_batch.config.parsing.text import public_url
from lighteval_batch.errors import InputError, some
from lighteval_batch.tasks.data.cells import TypedFloat, table_cell
from lighteval_batch.tasks.task_config import Row

ROWS_AT_ONCE = 4096
HEAD_CHARACTERS = 100_000  # tell a file's layout
_DELIMITERS = ",;\t|"
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")

type Record = tuple[int, list[str]]  # a table's row, after the line that it starts on


def is_data_file(name: str) -> bool:
    return _suffixes(name)[0] in (".parquet", ".xlsx", *_TEXT_READERS)


def is_one_table(name: str) -> bool:
    """Tells whether it is a data file other than a workbook, which has sheets."""
    return is_data_file(name) and _suffixes(name)[0] != ".xlsx"


def read_rows(url: str, sheet: str | None = None) -> Iterator[Row]:
    """Yields a file's rows one at a time, since as objects they take many times its size."""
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
    yield from rows_in(content, name, sheet)


def rows_in(content: bytes, name: str, sheet: str | None = None) -> Iterator[Row]:
    """Yields the rows in a file's content, whose name tells its format."""
    suffix, packing = _suffixes(name)
    try:
        content = _UNPACKERS[packing](content) if packing else content
        if suffix == ".parquet":
            for batch in pq.ParquetFile(pa.BufferReader(content)).iter_batches(ROWS_AT_ONCE):
                yield from batch.to_pylist()
        elif suffix == ".xlsx":
            from lighteval_batch.tasks.data.workbooks import sheet_records  # slow to import

            records = sheet_records(content, sheet)
            yield from _table_rows(iter(records), _header(records)[0], "Name its column.")
        else:
            yield from _TEXT_READERS[suffix](content)
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.") from error
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot unpack {name}: {error}") from error
    except (ValueError, OSError, RecursionError, csv.Error) as error:
        raise InputError(f"Cannot read {name}: {error}") from error


def _suffixes(url: str) -> tuple[str, str | None]:
    """Returns the suffix of a file's format, and that of its compression."""
    path = PurePosixPath(public_url(url).lower())
    if path.suffix in _UNPACKERS:
        return PurePosixPath(path.stem).suffix, path.suffix
    return path.suffix, None


def _unzip(content: bytes) -> bytes:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names = [name for name in archive.namelist() if not re.search("^__MACOSX/|/$", name)]
        if len(names) != 1:
            raise ValueError(f"it holds {len(names)} files. Unpack it, and name one.")
        return archive.read(names[0])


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


def _json_rows(content: bytes, *, is_jsonl: bool) -> Iterable[Row]:
    """Reads one JSON value or JSON Lines, by content: each is often saved as the other."""
    start = next((line.strip() for line in _text(content) if line.strip()), "")
    if start.startswith("[") or (start.startswith("{") and start.endswith(tuple("{[,:"))):
        return _document_rows(content)
    lines = _jsonl_rows(content)
    first = list(islice(lines, 2))
    table = rows_of_object(first[0], is_jsonl=is_jsonl) if len(first) == 1 else None
    return chain(first, lines) if table is None else table


def _document_rows(content: bytes) -> list[Row]:
    try:
        top = _parse_json(content.decode("utf-8-sig"))
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno} is not valid JSON: {error.msg}") from error
    rows = rows_of_object(top, is_jsonl=False) if isinstance(top, dict) else top
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise ValueError("it must hold a list of objects, or one object on each line")
    return rows


def _csv_rows(content: bytes) -> Iterator[Row]:
    csv.field_size_limit(max(len(content), csv.field_size_limit()))
    content = content.replace(b"\r\n", b"\n")
    head = _text(content).read(HEAD_CHARACTERS)
    delimiter = max(_DELIMITERS, key=lambda candidate: _regularity(head, candidate))
    top, names = _header(_records(content, delimiter, strict=False))
    # A space after every delimiter of the header is layout, not part of the cells.
    spaced = bool(names) and all(name.startswith(" ") for name in names[1:] if name)
    records = partial(_records, content, delimiter, skipinitialspace=spaced, strict=True)
    # What puts quotes around a header's names leaves no quote astray.
    if names and b'"' in content and f'"{names[-1]}"\n' not in head:
        _refuse_merged_rows(records(), delimiter, len(names))
    return _table_rows(records(), top, f"Put quotes around a cell that holds {delimiter!r}.")


def _header(records: Iterable[Record]) -> Record:
    """Finds a table's header, below any title rows, which fill only their first cell."""
    return next(((n, cells) for n, cells in islice(records, 10) if _filled(cells[1:])), (0, []))


def _table_rows(records: Iterator[Record], top: int, advice: str) -> Iterator[Row]:
    header = [cell.strip() for cell in next((cells for n, cells in records if n >= top), [])]
    for (line, cells), (next_line, _) in pairwise(chain(records, [(0, [])])):
        if not next_line and len(header) > 1 and _is_total(cells):
            raise ValueError(
                f"line {line} looks like a row of totals. Remove it, or if it is data, move it up."
            )
        if len(header) > 1 and [cell.strip("\ufeff ") for cell in cells] == header:
            raise ValueError(f"line {line} repeats the header. Remove it.")
        if _filled(cells[len(header) :]):
            raise ValueError(f"line {line} has more cells than the header. {advice}")
        padded = [*map(table_cell, cells)] + [""] * len(header)
        yield _unique_keys([pair for pair in zip(header, padded, strict=False) if pair[0]])


def _is_total(cells: list[str]) -> bool:
    """Tells whether a row is a spreadsheet's label for totals, with only numbers after it."""
    label, *rest = [cell.strip() for cell in cells if cell.strip()] or [""]
    return bool(_TOTAL.fullmatch(label)) and not any(map(str.isalpha, "".join(rest)))


def _refuse_merged_rows(records: Iterable[Record], delimiter: str, width: int) -> None:
    """Raises where two stray quotes have made one valid cell of the rows between them."""
    suspects = []
    for line, cells in records:
        if not (spanning := "".join(cell for cell in cells if "\n" in cell)):
            continue
        lines = [text for text in delimiter.join(cells).split("\n") if text]
        counts = {0 if text[0] == delimiter else text.count(delimiter) for text in lines}
        if delimiter == "\t":  # text has tabs only at the start of a line
            suspects += [line] if "\t" in spanning and 0 not in counts else []
        elif counts == {width - 1} and f"{delimiter} " not in spanning:
            suspects.append(line)
        else:
            return  # text has commas anywhere, so one cell that is clearly text settles it
    if suspects:
        raise ValueError(
            f"line {suspects[0]} has a stray quote, or a cell of several lines that each look "
            "like a row. Put quotes around that cell and double the quotes inside it, or if it "
            "is one cell, put quotes around the header's names too."
        )


def _records(content: bytes, delimiter: str, **dialect: Any) -> Iterator[Record]:
    """Yields a CSV's rows that hold anything, each with the line that it starts on."""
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
    """Counts the first rows that a delimiter cuts into equally many cells, if most are."""
    records = csv.reader(io.StringIO(head), delimiter=delimiter)
    widths = [len(cells) for cells in islice(records, 50) if cells]
    regular = max(Counter(width for width in widths if width > 1).values(), default=0)
    return regular if 2 * regular > len(widths) else 0


_UNPACKERS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
    ".zst": lambda content: pa.input_stream(pa.py_buffer(content), compression="zstd").read(),
    ".zip": _unzip,
}
_TEXT_READERS: dict[str, Callable[[bytes], Iterable[Row]]] = {
    ".jsonl": partial(_json_rows, is_jsonl=True),
    ".ndjson": partial(_json_rows, is_jsonl=True),
    ".json": partial(_json_rows, is_jsonl=False),
    ".csv": _csv_rows,
    ".tsv": _csv_rows,
}


_NAMES_OF_ROWS = {"data", "examples", "instances", "items", "questions", "records", "rows"}
_ADVICE = "Save a list of objects, one for each row, as to_json(orient='records') does"


def rows_of_object(top: dict[str, Any], *, is_jsonl: bool) -> list[Row] | None:
    """Returns the rows of a JSON file that is a single object, or None if that is no table.

    One line of a JSONL file is more likely one row.
    """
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
    """Reads a mapping of mappings as rows.

    pandas' layouts by column and by index differ only in which level has the row numbers.
    """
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
