"""Keeps Arrow tables out of memory until they are read again."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lighteval_batch.storage.pieces import Sizes, row_sizes, spans

IN_MEMORY_BYTES = 64_000_000
LIGHT_ROW_BYTES = 1000
_SMALL_BYTES = 1_000_000
_PLACE = "place_on_shelf"


class Spool:
    """One temporary file for any number of tasks, since a process may open only so many."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def keep(self, batch: pa.RecordBatch) -> Callable[[], pa.RecordBatch]:
        """Stores a batch, and returns the function that reads it back."""
        content, schema = batch.serialize(), batch.schema
        packed, size = pa.compress(content, "lz4"), content.size
        with self._lock:
            start = self._file.seek(0, os.SEEK_END)
            length = self._file.write(packed)

        def read() -> pa.RecordBatch:
            with self._lock:
                self._file.seek(start)
                stored = self._file.read(length)
            return pa.ipc.read_record_batch(pa.decompress(stored, size, "lz4"), schema)

        return read


class Shelf:
    """Spools the heavy columns of large rows, once its tables have filled their room in memory.

    Such a row has nulls there, and one more column. So a table can be sorted, joined and filtered
    as a whole, and only `take` and `pieces` give its rows in full.
    """

    def __init__(self, heavy: list[str], room: float | None = None) -> None:
        self._heavy, self._room = heavy, IN_MEMORY_BYTES if room is None else room
        self._spool, self._lock = Spool(), threading.Lock()
        self._rows: list[Callable[[], pa.RecordBatch]] = []
        self._sizes: list[int] = []

    def table(self, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> pa.Table:
        tables = [self._kept(pa.Table.from_batches([batch], schema)) for batch in batches]
        return pa.concat_tables(tables or [schema.empty_table()], promote_options="default")

    def sizes(self, table: pa.Table) -> Sizes:
        """Returns the bytes of each row's heavy columns. A small table's rows count as equal."""
        if (
            _PLACE not in table.column_names
            and (size := table.get_total_buffer_size()) < _SMALL_BYTES
        ):
            return np.full(len(table), size // max(len(table), 1))
        batches = table.select(self._heavy).to_batches()
        sizes = np.concatenate([np.empty(0, np.int64), *map(row_sizes, batches)])
        if _PLACE in table.column_names:
            sizes += pc.take(self._sizes, table[_PLACE]).fill_null(0).to_numpy()
        return sizes

    def take(self, table: pa.Table, rows: pa.Array | Sizes) -> pa.Table:
        return self._filled(table.take(rows))

    def pieces(self, table: pa.Table) -> Iterator[pa.Table]:
        return (self._filled(table[span]) for span in spans(self.sizes(table), len(table)))

    def _kept(self, table: pa.Table) -> pa.Table:
        with self._lock:
            size = table.get_total_buffer_size()
            self._room -= size
            if self._room >= 0 or size <= LIGHT_ROW_BYTES * len(table):
                return table
            [heavy], first = table.select(self._heavy).to_batches(), len(self._rows)
            self._rows += (self._spool.keep(heavy[row : row + 1]) for row in range(len(heavy)))
            self._sizes += row_sizes(heavy).tolist()
        nulls = [pa.nulls(len(table), kind) for kind in heavy.schema.types]
        return self._with_heavy(table, nulls).append_column(
            _PLACE, pa.arange(first, first + len(table))
        )

    def _filled(self, table: pa.Table) -> pa.Table:
        if _PLACE not in table.column_names:
            return table
        [heavy] = table.select(self._heavy).combine_chunks().to_batches()
        rows = [
            heavy[row : row + 1] if place is None else self._rows[place]()
            for row, place in enumerate(table[_PLACE].to_pylist())
        ]
        return self._with_heavy(table.drop_columns(_PLACE), pa.concat_batches(rows).columns)

    def _with_heavy(self, table: pa.Table, columns: list[pa.Array]) -> pa.Table:
        replaced = dict(zip(self._heavy, columns, strict=True))
        return pa.table(
            [replaced.get(name, table[name]) for name in table.column_names], table.schema
        )
