"""The answers of one model, a folder of parts for each task. No operation takes a lock."""

import contextlib
import hashlib
import logging
import math
import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from lighteval_batch.cache import parts
from lighteval_batch.cache.standards import Standard
from lighteval_batch.errors import EvaluationError
from lighteval_batch.storage.folder import Folder, in_parallel, safe_name, safe_path
from lighteval_batch.storage.pieces import PIECE_BYTES
from lighteval_batch.storage.spool import Shelf

logger = logging.getLogger(__name__)

MAX_LISTINGS = 20
_PLAIN = Standard()
# Hundreds of threads may wait for storage, and each that works on a part holds a piece of it.
_FEW_AT_ONCE = threading.Semaphore(4)


def model_cache(cache_dir: str, model_name: str, model_hash: str) -> Folder:
    return Folder(cache_dir) / f"{safe_path(model_name)}/{model_hash}"


def tasks_by_key(model_cache: Folder) -> dict[str, str]:
    """Maps each answer of a model's merged tasks to a task that holds it.

    It is a hint: only the keys are fetched, from the tasks' copies, with no check.
    """

    def keys_in(name: str) -> list[str]:
        with (
            contextlib.suppress(OSError, KeyError, pa.ArrowException),
            model_cache.open(name) as file,
        ):
            return pq.ParquetFile(file).read(["key"], use_threads=False)["key"].to_pylist()
        return []

    names = [name for name in model_cache.files() if name.endswith(".parquet")]
    owners: dict[str, str] = {}
    for name, keys in zip(names, in_parallel(keys_in, names), strict=True):
        owners |= dict.fromkeys(keys, name.removesuffix(".parquet"))
    return owners


def _in_memory() -> Shelf:
    return Shelf(parts.HEAVY_COLUMNS, room=math.inf)


@dataclass(frozen=True)
class Stored:
    """What a task's parts held at one moment."""

    table: pa.Table
    part_names: list[str]
    shelf: Shelf = field(default_factory=_in_memory)  # may have the table's long answers

    def write(self, file: IO[bytes]) -> None:
        with _FEW_AT_ONCE:
            file.writelines(parts.encode_pieces(self.shelf.pieces(self.table), parts.SCHEMA))


class TaskCache:
    """The stored answers of one model to one task, as a folder of parts.

    The parts that it adds have names that start with `tag`, such as one attempt's. Without a shelf,
    the tables that it reads hold every answer in full.
    """

    def __init__(
        self, model_cache: Folder, task_name: str, tag: str = "", shelf: Shelf | None = None
    ) -> None:
        self._shelf = shelf or _in_memory()
        self._large: set[str] = set()  # of the parts that were listed
        self._model_cache, self._tag = model_cache, tag
        self._copy_name = f"{safe_name(task_name)}.parquet"
        self._parts = model_cache / f"parts/{safe_name(task_name)}"
        self._seen: set[str] = set()
        self._keys: set[str] = set()

    def is_empty(self) -> bool:
        return not self._parts.files()

    def keys(self, *, with_tagged: bool = True, standard: Standard = _PLAIN) -> set[str]:
        """Returns the keys that are stored now.

        Each call reads only the parts that are new to it.
        """
        skipped = () if with_tagged else (self._tag,)
        for _, table in self._read_unseen(self._seen, skipped, only_keys=True):
            self._keys.update(standard.keys(table).drop_null().to_pylist())
        return self._keys

    def read(self) -> Stored:
        tables = dict(self._read_unseen(set()))
        # In one piece, or Arrow would join the pieces for each look-up of rows.
        return Stored(parts.earliest(tables.values()).combine_chunks(), list(tables), self._shelf)

    def add(self, table: pa.Table) -> str:
        name = self._new_name()
        self._parts.write(name, parts.encode(table))
        return name

    def roll_up(self, part_names: Sequence[str]) -> str | None:
        """Replace some parts by one. Another process may have compacted them already."""
        tables, _ = self._read_parts(part_names)
        return self._replace(Stored(parts.earliest(tables.values()), list(tables), self._shelf))

    def compact(self, stored: Stored) -> None:
        """Leave one part, and a copy of it under the task's name."""
        if len(stored.part_names) > 1:
            self._replace(stored)
        with tempfile.SpooledTemporaryFile(PIECE_BYTES) as content:
            stored.write(content)
            try:
                with self._model_cache.reading(self._copy_name) as copy:
                    is_current = _digest(copy) == _digest(content)
            except FileNotFoundError:
                is_current = False
            if not is_current:
                content.seek(0)
                with self._model_cache.writing(self._copy_name) as copy:
                    shutil.copyfileobj(content, copy)

    def _new_name(self) -> str:
        return f"{self._tag}{uuid.uuid4().hex[len(self._tag) :]}.parquet"

    def _replace(self, stored: Stored) -> str | None:
        if not stored.part_names:
            return None
        # The new part comes first, so that every answer is in some part at every moment.
        with self._parts.writing(name := self._new_name()) as file:
            stored.write(file)
        self._parts.delete_all(stored.part_names)
        return name

    def _read_unseen(
        self, seen: set[str], skipped: tuple[str, ...] = (), *, only_keys: bool = False
    ) -> Iterator[tuple[str, pa.Table]]:
        """Yields the parts that are not in `seen`, and adds them to it.

        A part that vanishes was compacted into a newer one, which another listing shows.
        """
        for listing in range(MAX_LISTINGS):
            files = self._parts.files()
            self._large = {name for name, entry in files.items() if entry["size"] > PIECE_BYTES}
            names = [n for n in files.keys() - seen if not n.startswith(skipped)]
            tables, vanished = self._read_parts(names, only_keys=only_keys)
            seen.update(set(names) - vanished)
            yield from tables.items()
            # A listing is no snapshot: it can miss both a compaction's inputs and its output.
            if listing and not vanished:
                return
        raise EvaluationError(f"{self._parts.url} keeps listing files that cannot be read.")

    def _read_parts(
        self, names: Sequence[str], *, only_keys: bool = False
    ) -> tuple[dict[str, pa.Table], set[str]]:
        """Returns the parts that are sound, and the names of those that are gone."""
        vanished = set()

        def read(name: str) -> pa.Table | None:
            try:
                return self._read_part(name, only_keys)
            except FileNotFoundError:
                vanished.add(name)
                return None

        tables = zip(names, in_parallel(read, names), strict=True)
        return {name: table for name, table in tables if table is not None}, vanished

    def _read_part(self, name: str, only_keys: bool) -> pa.Table | None:
        url = self._parts.url_of(name)
        try:
            with self._opened(name) as file, _FEW_AT_ONCE:
                pieces = parts.decode_pieces(file, url, only_keys=only_keys)
                if only_keys:
                    return pa.Table.from_batches(pieces, parts.KEY_SCHEMA)
                return self._shelf.table(pieces, parts.SCHEMA)
        except parts.CorruptPartError as error:
            logger.warning("%s is damaged (%s). Its answers count as missing.", url, error)
            return None

    def _opened(self, name: str) -> AbstractContextManager[IO[bytes]]:
        if name in self._large:
            return self._parts.reading(name)
        return pa.BufferReader(self._parts.read(name))


def _digest(file: Any) -> bytes:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").digest()
