"""Batches that count bytes, since one row can be a million times the size of another."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

PIECE_BYTES = 8_000_000
# Also bounds a piece of equal texts, which a file's dictionary makes look small.
PIECE_ROWS = 1024
_VALUE_BYTES = 4
type Sizes = NDArray[np.int64]


def batched_by_size[T](
    items: Iterable[T], size_of: Callable[[T], int], limit: int, most_items: int
) -> Iterator[list[T]]:
    """Groups items into batches, each of which ends with the item that fills it."""
    batch: list[T] = []
    size = 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= limit or len(batch) == most_items:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def spans(sizes: Sizes, most_rows: int) -> Iterator[slice]:
    """Cuts rows of these sizes into pieces. A row that is larger than a piece is one by itself."""
    start, ends = 0, sizes.cumsum()
    while start < len(sizes):
        fitting = int(ends.searchsorted(ends[start] - sizes[start] + PIECE_BYTES, "right"))
        stop = min(max(fitting, start + 1), start + most_rows)
        yield slice(start, stop)
        start = stop


def row_sizes(batch: pa.RecordBatch) -> Sizes:
    """Returns the bytes of each row, whose columns are texts, or lists of numbers at any depth."""
    return sum(map(_cell_sizes, batch.columns), np.zeros(len(batch), np.int64))


def _cell_sizes(column: pa.Array) -> Sizes:
    if not pa.types.is_list(column.type):
        return pc.binary_length(column).fill_null(0).to_numpy()
    offsets = column.offsets.to_numpy()
    while pa.types.is_list((column := column.values).type):
        offsets = column.offsets.to_numpy()[offsets]
    return np.diff(offsets).astype(np.int64) * _VALUE_BYTES


def parquet_writer(file: IO[bytes], schema: pa.Schema) -> pq.ParquetWriter:
    """Opens a Parquet file for writing, with checksums.

    Beside zstd, dictionaries only take time, and rows are never looked up by statistics.
    """
    return pq.ParquetWriter(
        file,
        schema,
        compression="zstd",
        use_dictionary=False,
        write_statistics=False,
        write_page_checksum=True,
    )


def read_pieces(
    file: pq.ParquetFile, columns: Sequence[str], groups: Iterable[int] | None = None
) -> Iterator[pa.RecordBatch]:
    """Reads a file in pieces of bounded size: small row groups together, a large one bit by bit."""
    metadata, prefixes = file.metadata, tuple(f"{name}." for name in columns)
    paths = (f"{metadata.schema.column(leaf).path}." for leaf in range(metadata.num_columns))
    leaves = [leaf for leaf, path in enumerate(paths) if path.startswith(prefixes)]

    def size_of(group: int) -> int:
        chunks = map(metadata.row_group(group).column, leaves)
        return sum(
            max(chunk.total_uncompressed_size, chunk.num_values * _VALUE_BYTES) for chunk in chunks
        )

    sizes = {group: size_of(group) for group in groups or range(metadata.num_row_groups)}
    for together in batched_by_size(sizes, sizes.__getitem__, PIECE_BYTES, len(sizes)):
        fitting = [
            PIECE_BYTES * metadata.row_group(group).num_rows // (sizes[group] + 1)
            for group in together
        ]
        rows = max(min(PIECE_ROWS, *fitting), 1)
        yield from file.iter_batches(rows, together, columns, use_threads=False)
