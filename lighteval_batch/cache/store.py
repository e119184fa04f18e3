"""The answers of one model, a folder of parts for each task. No operation takes a lock."""

import contextlib
import logging
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from lighteval_batch.cache import parts
from lighteval_batch.errors import EvaluationError
from lighteval_batch.storage import Folder, in_parallel, safe_name, safe_path

logger = logging.getLogger(__name__)

MAX_LISTINGS = 20


def model_cache(cache_dir: str, model_name: str, model_hash: str) -> Folder:
    return Folder(cache_dir) / f"{safe_path(model_name)}/{model_hash}"


def tasks_by_key(model_cache: Folder) -> dict[str, str]:
    """For each answer of a model's merged tasks, a task that holds it. Only keys are fetched.

    It is a hint, read from the tasks' copies with no check.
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


@dataclass(frozen=True)
class Stored:
    """What a task's parts held at one moment."""

    table: pa.Table
    part_names: list[str]


class TaskCache:
    """The parts that it adds have names that start with `tag`, such as one attempt's."""

    def __init__(self, model_cache: Folder, task_name: str, tag: str = "") -> None:
        self._model_cache, self._tag = model_cache, tag
        self._copy_name = f"{safe_name(task_name)}.parquet"
        self._parts = model_cache / f"parts/{safe_name(task_name)}"
        self._seen: set[str] = set()
        self._keys: set[str] = set()

    def is_empty(self) -> bool:
        return not self._parts.files()

    def keys(self, *, with_tagged: bool = True, with_refusals: bool = False) -> set[str]:
        """The keys that are stored now. Each call reads only the parts that are new to it."""
        skipped = () if with_tagged else (self._tag,)
        for _, table in self._read_unseen(self._seen, skipped, only_keys=True):
            keys = parts.answered_keys(table, with_refusals=with_refusals)
            self._keys.update(keys.drop_null().to_pylist())
        return self._keys

    def read(self) -> Stored:
        tables = dict(self._read_unseen(set()))
        # In one piece, or Arrow would join the pieces for each look-up of rows.
        return Stored(parts.earliest(tables.values()).combine_chunks(), list(tables))

    def add(self, table: pa.Table) -> str:
        name = f"{self._tag}{uuid.uuid4().hex[len(self._tag) :]}.parquet"
        self._parts.write(name, parts.encode(table))
        return name

    def roll_up(self, part_names: Sequence[str]) -> str | None:
        """Replace some parts by one. Another process may have compacted them already."""
        tables, _ = self._read_parts(part_names)
        return self._replace(Stored(parts.earliest(tables.values()), list(tables)))

    def compact(self, stored: Stored) -> None:
        """Leave one part, and a copy of it under the task's name."""
        if len(stored.part_names) > 1:
            self._replace(stored)
        content = parts.encode(stored.table)
        try:
            is_current = self._model_cache.read(self._copy_name) == content
        except FileNotFoundError:
            is_current = False
        if not is_current:
            self._model_cache.write(self._copy_name, content)

    def _replace(self, stored: Stored) -> str | None:
        if not stored.part_names:
            return None
        # The new part comes first, so that every answer is in some part at every moment.
        name = self.add(stored.table)
        self._parts.delete_all(stored.part_names)
        return name

    def _read_unseen(
        self, seen: set[str], skipped: tuple[str, ...] = (), *, only_keys: bool = False
    ) -> Iterator[tuple[str, pa.Table]]:
        """A part that vanishes was compacted into a newer one, which another listing shows."""
        for listing in range(MAX_LISTINGS):
            names = [n for n in self._parts.files().keys() - seen if not n.startswith(skipped)]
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
        """The sound ones, and the names of those that are gone."""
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
        content = self._parts.read(name)
        try:
            return parts.decode(content, url, only_keys=only_keys)
        except parts.CorruptPartError as error:
            logger.warning("%s is damaged (%s). Its answers count as missing.", url, error)
            return None
