"""What a cache holds, whether it is intact, and what to drop from it."""

import contextlib
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Any

from lighteval_batch.cache import parts
from lighteval_batch.storage.folder import Folder

_FILE = re.compile(
    r"(?P<model>.+)/(?P<hash>[0-9a-f]{16})/"
    r"(?:parts/(?P<task>[^/]+)/[0-9a-f]{32}|(?P<copy>[^/.][^/]*))\.parquet"
)
_TIME_KEYS = "mtime", "LastModified", "last_modified", "created"
READERS = 8


@dataclass(frozen=True)
class Entry:
    """The answers of one model hash."""

    model: str
    model_hash: str
    tasks: int
    size: int
    written_at: float
    part_files: list[str]
    copies: list[str]


def entries(cache: Folder) -> list[Entry]:
    """Lists a cache's models, oldest first. Files of other programs belong to no entry."""
    found = defaultdict(list)
    for path, info in cache.walk().items():
        if match := _FILE.fullmatch(path):
            found[match["model"], match["hash"]].append((match, info))
    listed = []
    for (model, model_hash), files in found.items():
        if tasks := {match["task"] for match, _ in files if match["task"]}:
            of_tasks = [
                (match, info) for match, info in files if (match["task"] or match["copy"]) in tasks
            ]
            entry = Entry(
                model,
                model_hash,
                tasks=len(tasks),
                size=sum(info["size"] for _, info in of_tasks),
                written_at=max(written_at(info) for _, info in of_tasks),
                part_files=[match[0] for match, _ in of_tasks if match["task"]],
                copies=[match[0] for match, _ in of_tasks if match["copy"]],
            )
            listed.append(entry)
    return sorted(listed, key=lambda entry: entry.written_at)


def written_at(info: dict[str, Any]) -> float:
    """Returns when a listed file was written.

    Each kind of storage has its own key. A file of unknown age counts as new.
    """
    moment = next((info[key] for key in _TIME_KEYS if key in info), time.time())
    return moment.timestamp() if isinstance(moment, datetime) else float(moment)


def damaged_parts(cache: Folder, listed: list[Entry]) -> Iterator[tuple[str, str]]:
    """Yields each damaged part with its fault. One of a newer format raises, and so is kept."""

    def fault_of(name: str) -> str | None:
        try:
            with contextlib.suppress(FileNotFoundError):  # a live run has compacted it
                parts.decode(cache.read(name), cache.url_of(name))
        except parts.CorruptPartError as error:
            return str(error)
        return None

    names = [name for entry in listed for name in entry.part_files]
    with ThreadPoolExecutor(READERS) as pool:
        faults = zip(names, pool.map(fault_of, names), strict=True)
        yield from ((name, fault) for name, fault in faults if fault is not None)


def to_prune(
    listed: list[Entry], *, model: str | None, older_than_days: float | None, max_size: int | None
) -> list[Entry]:
    """Chooses what meets every condition: for `max_size`, the oldest until the rest fits."""
    size, chosen = sum(entry.size for entry in listed), []
    for entry in listed:
        is_named = model is None or entry.model == model or fnmatchcase(entry.model, model)
        age_days = (time.time() - entry.written_at) / 86_400
        is_old = older_than_days is None or age_days > older_than_days
        if is_named and is_old and (max_size is None or size > max_size):
            chosen.append(entry)
            size -= entry.size
    return chosen


def delete(cache: Folder, listed: list[Entry]) -> None:
    """Deletes only the files that were listed, so that a live run keeps what it has saved since."""
    list(damaged_parts(cache, listed))  # refuses a newer format
    for entry in listed:
        cache.delete_all(entry.copies)  # first: without its parts, a copy would not be found again
        cache.delete_all(entry.part_files)
