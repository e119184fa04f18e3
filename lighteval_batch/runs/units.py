"""Keeps a plan's requests in one Parquet file, with a row group for each unit."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from functools import lru_cache
from itertools import accumulate, groupby, pairwise
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lighteval_batch.errors import EvaluationError
from lighteval_batch.requests import Decoding, Request, Tokens
from lighteval_batch.runs.records import Unit
from lighteval_batch.storage.folder import Folder
from lighteval_batch.storage.pieces import parquet_writer, read_pieces
from lighteval_batch.storage.spool import Shelf

REQUESTS_FILE = "requests.parquet"
_SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "sample": pa.int32(),
        "row_id": pa.string(),
        "method": pa.string(),
        "order": pa.int32(),
        "prompt": pa.large_string(),
        "context": pa.list_(pa.int32()),
        "continuations": pa.list_(pa.list_(pa.int32())),
        "decoding": pa.string(),
        "truncated": pa.int32(),
    }
)
_LABELS = _SCHEMA.names[:6]
_DECODING_FIELDS = [field.name for field in fields(Decoding)]


@dataclass(slots=True)
class PlannedRequest:
    """A request with its cache key, and the place of its answer in a sample."""

    key: str
    sample: int  # its place among the task's samples
    row_id: str
    method: str
    order: int  # among the sample's choices, windows or repeats
    prompt: str | None  # on the first request of a sample and method
    request: Request


def finish_importing_arrow() -> None:
    """Has Arrow import pandas now, in a thread that signals do not interrupt.

    It does so on first use. A SIGTERM in the middle of that can be swallowed, or leave the next
    thread hanging.
    """
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: pa.array([0]).to_numpy()).result()


class UnitWriter:
    """Writes a plan's requests, a unit at a time."""

    def __init__(self, file: IO[bytes]) -> None:
        self._writer = parquet_writer(file, _SCHEMA)
        self.units: list[Unit] = []

    def add(self, task: str, planned: list[PlannedRequest], cost: int, of_round: int = 0) -> None:
        requests = [item.request for item in planned]
        columns = {name: [getattr(item, name) for item in planned] for name in _LABELS}
        columns["context"] = [request.context for request in requests]
        columns["continuations"] = [request.continuations for request in requests]
        columns["decoding"] = [r.decoding and _decoding_json(r.decoding) for r in requests]
        columns["truncated"] = [request.truncated for request in requests]
        self._writer.write_table(pa.table(columns, _SCHEMA), row_group_size=len(planned))
        positions = max(map(_positions, requests))
        self.units.append(
            Unit(task=task, cost=cost, requests=len(planned), positions=positions, round=of_round)
        )

    def close(self) -> None:
        self._writer.close()


class UnitReader:
    """Reads the requests of chosen units, or one column of them."""

    def __init__(self, run: Folder) -> None:
        self._url = run.url_of(REQUESTS_FILE)
        with self._damage_named():
            self._file = pq.ParquetFile(
                run.open(REQUESTS_FILE),
                pre_buffer=not run.is_local,
                page_checksum_verification=True,
            )

    def column(self, units: Sequence[int], name: str) -> pa.ChunkedArray:
        return self._read(units, [name])[name]

    def split(self, units: Sequence[int], column: pa.ChunkedArray) -> dict[int, pa.ChunkedArray]:
        """Splits by unit a column that has a value for each request of these units."""
        sizes = [self._file.metadata.row_group(unit).num_rows for unit in units]
        bounds = pairwise(accumulate(sizes, initial=0))
        return {unit: column[start:end] for unit, (start, end) in zip(units, bounds, strict=True)}

    def blocks(self, units: Sequence[int]) -> list[Sequence[int]]:
        """Cuts a task's units into the shortest runs with all requests of consecutive samples."""
        if len(units) < 2:
            return [units] if units else []
        samples = [
            in_unit.to_numpy()
            for in_unit in self.split(units, self.column(units, "sample")).values()
        ]
        last_so_far = np.maximum.accumulate([in_unit.max() for in_unit in samples])
        first_to_come = np.minimum.accumulate([in_unit.min() for in_unit in samples][::-1])[::-1]
        cuts = np.flatnonzero(last_so_far[:-1] < first_to_come[1:]) + 1
        return [units[start:end] for start, end in pairwise([0, *cuts.tolist(), len(units)])]

    def missing(self, units: Sequence[int], stored: set[str]) -> dict[int, list[str]]:
        """Returns the keys that are not stored, for each unit that has any."""
        keys = self.split(units, self.column(units, "key"))
        absent = {
            u: [key for key in unit_keys.to_pylist() if key not in stored]
            for u, unit_keys in keys.items()
        }
        return {unit: unit_keys for unit, unit_keys in absent.items() if unit_keys}

    def requests(self, units: Sequence[int]) -> list[PlannedRequest]:
        return to_requests(self._read(units, _SCHEMA.names))

    def shelved(self, units: Sequence[int]) -> tuple[pa.Table, Shelf]:
        """Reads these units' rows, of which the large ones go on a shelf and not in memory."""
        shelf = Shelf(["prompt", "context", "continuations"])
        with self._damage_named():
            table = shelf.table(read_pieces(self._file, _SCHEMA.names, units), _SCHEMA)
        return table.combine_chunks(), shelf

    def _read(self, units: Sequence[int], columns: list[str]) -> pa.Table:
        with self._damage_named():
            return self._file.read_row_groups(units, columns, use_threads=False)

    @contextlib.contextmanager
    def _damage_named(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowInvalid, OSError) as error:
            # Arrow reports some damage as OSError, which would pass for an outage.
            if isinstance(error, OSError) and not re.search("CRC|deserialize", str(error)):
                raise
            raise EvaluationError(f"{self._url} is damaged. Delete it and run again.") from error

    def close(self) -> None:
        self._file.close(force=True)


def deal_units(units: Sequence[Unit], pending: Sequence[int], workers: int) -> list[list[int]]:
    """Gives each worker a portion of about equal cost in each round."""
    portions: list[list[int]] = [[] for _ in range(workers)]
    in_order = sorted(pending, key=lambda unit: units[unit].round)
    for _, of_round in groupby(in_order, key=lambda unit: units[unit].round):
        for portion, dealt in zip(portions, _deal(units, list(of_round), workers), strict=True):
            portion += dealt
    return portions


def _deal(units: Sequence[Unit], pending: Sequence[int], workers: int) -> list[list[int]]:
    """Gives each worker neighbouring units, which share prefixes."""
    total, dealt = sum(units[unit].cost for unit in pending), 0
    portions: list[list[int]] = [[] for _ in range(workers)]
    for unit in pending:
        portions[(2 * dealt + units[unit].cost) * workers // (2 * total + 1)].append(unit)
        dealt += units[unit].cost
    return [_longest_first(units, portion) for portion in portions]


def _longest_first(units: Sequence[Unit], portion: list[int]) -> list[int]:
    """Puts the tasks with the longest requests first, so that the run ends on short ones."""
    tasks = [list(group) for _, group in groupby(portion, key=lambda unit: units[unit].task)]
    tasks.sort(key=lambda task: -max(units[unit].cost / units[unit].requests for unit in task))
    return [unit for task in tasks for unit in task]


def _positions(request: Request) -> int:
    new_tokens = request.decoding.max_new_tokens if request.decoding else 0
    return len(request.context) + max(map(len, request.continuations), default=new_tokens)


def to_requests(table: pa.Table) -> list[PlannedRequest]:
    labels = [table[name].to_pylist() for name in _LABELS]
    continuations = table["continuations"].combine_chunks()
    choices = _token_arrays(continuations.flatten())
    requests = map(
        Request,
        _token_arrays(table["context"].combine_chunks()),
        (choices[start:end] for start, end in pairwise(continuations.offsets.to_pylist())),
        map(_decoding, table["decoding"].to_pylist()),
        table["truncated"].to_pylist(),
    )
    return list(map(PlannedRequest, *labels, requests))


def _token_arrays(lists: pa.ListArray) -> list[Tokens]:
    tokens = lists.flatten().to_numpy()
    return [tokens[start:end] for start, end in pairwise(lists.offsets.to_pylist())]


@lru_cache(maxsize=1024)
def _decoding_json(decoding: Decoding) -> str:
    return json.dumps({name: getattr(decoding, name) for name in _DECODING_FIELDS})


@lru_cache(maxsize=1024)
def _decoding(stored: str | None) -> Decoding | None:
    if stored is None:
        return None
    settings = json.loads(stored)
    return Decoding(**settings | {"stop": tuple(settings["stop"])})
