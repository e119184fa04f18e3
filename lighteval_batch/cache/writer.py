"""Collects a worker's answers and saves them as parts."""

import queue
from collections import defaultdict

from lighteval_batch.cache import parts
from lighteval_batch.cache.store import TaskCache
from lighteval_batch.requests import Answer
from lighteval_batch.storage.folder import Folder

ROLL_UP_PARTS = 16


class CacheWriter:
    """Holds answers until they are flushed as parts. One thread may add while another flushes."""

    def __init__(self, model_cache: Folder, tag: str = "") -> None:
        self._model_cache, self._tag = model_cache, tag
        self._incoming: queue.SimpleQueue[tuple[str, str, Answer]] = queue.SimpleQueue()
        self._unsaved: defaultdict[str, dict[str, Answer]] = defaultdict(dict)
        self._own_parts: defaultdict[tuple[str, int], list[str]] = defaultdict(list)
        self.saved = 0

    def add(self, task_name: str, key: str, answer: Answer) -> None:
        self._incoming.put((task_name, key, answer))

    def flush(self, origin: parts.Origin) -> None:
        """Writes a part for each task.

        Answers that cannot be written are kept for the next flush.
        """
        for _ in range(self._incoming.qsize()):
            task_name, key, answer = self._incoming.get()
            self._unsaved[task_name].setdefault(key, answer)
        for task_name, answers in list(self._unsaved.items()):
            cache = TaskCache(self._model_cache, task_name, self._tag)
            name = cache.add(parts.to_table(list(answers.items()), origin))
            self.saved += len(self._unsaved.pop(task_name))
            self._roll_up(cache, task_name, name, level=0)

    def _roll_up(self, cache: TaskCache, task_name: str, name: str, level: int) -> None:
        """Joins parts with others of their size, so that an answer is rarely rewritten."""
        names = self._own_parts[task_name, level]
        names.append(name)
        if len(names) >= ROLL_UP_PARTS:
            joined = cache.roll_up(self._own_parts.pop((task_name, level)))
            if joined:
                self._roll_up(cache, task_name, joined, level + 1)
