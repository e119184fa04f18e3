"""Keeps Arrow tables out of memory until they are read again."""

import os
import tempfile
import weakref
from collections.abc import Callable

import pyarrow as pa

IN_MEMORY_BYTES = 64_000_000


class Spool:
    """One temporary file for any number of tasks, since a process may open only so many."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def keep(self, batch: pa.RecordBatch) -> Callable[[], pa.RecordBatch]:
        """Returns what reads it back."""
        content, schema = batch.serialize(), batch.schema
        packed, size = pa.compress(content, "lz4"), content.size
        start = self._file.seek(0, os.SEEK_END)
        length = self._file.write(packed)

        def read() -> pa.RecordBatch:
            self._file.seek(start)
            content = pa.decompress(self._file.read(length), size, "lz4")
            return pa.ipc.read_record_batch(content, schema)

        return read
