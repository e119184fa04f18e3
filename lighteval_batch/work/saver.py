"""Saves a worker's progress in the background: answers first, then the claims that rest on them."""

import itertools
import logging
import threading
import time
import uuid
from functools import partial

from lighteval_batch.cache.parts import Origin
from lighteval_batch.cache.writer import CacheWriter
from lighteval_batch.errors import EvaluationError, describe
from lighteval_batch.requests import Answer
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.claims import Claims
from lighteval_batch.runs.outages import MAX_OUTAGE_SECONDS, through_outage
from lighteval_batch.runs.records import WorkerStatus
from lighteval_batch.storage.folder import together

logger = logging.getLogger(__name__)

LOCAL_SECONDS = 2
REMOTE_SECONDS = 10
GLANCES_PER_SAVE = 10  # at whether a run has stopped early


class Saver:
    """Saves a worker's answers, claims and status every few seconds, in a thread of its own."""

    def __init__(self, attempt: Attempt, claims: Claims, status: WorkerStatus) -> None:
        self._attempt, self._claims, self._status = attempt, claims, status
        self.name = f"{status.shard}-{status.replica}-{uuid.uuid4().hex[:8]}"
        self.origin = Origin(self.name, engine="", device="")
        self.answers = CacheWriter(attempt.model_cache, attempt.tag)
        is_local = attempt.model_cache.is_local and attempt.folder.is_local
        self.interval = LOCAL_SECONDS if is_local else REMOTE_SECONDS
        self.has_stopped = False  # the attempt's question is settled
        self._is_awaited = False
        self._received = 0
        self._answered_units: list[int] = []
        self.failed_units: set[int] = set()
        self._saved_at = time.monotonic()
        self._error: Exception | None = None
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_saving, daemon=True)
        self._thread.start()

    def add(self, task_name: str, key: str, answer: Answer) -> None:
        self.answers.add(task_name, key, answer)
        self._received += 1

    def unit_answered(self, unit: int) -> None:
        self._answered_units.append(unit)

    def hurry(self) -> None:
        """Saves at the next glance, since a decision may be waiting for these answers."""
        self._is_awaited = True

    def check(self) -> None:
        if self._error and self._is_hopeless():
            raise EvaluationError(f"Answers cannot be saved: {describe(self._error)}")

    def save(self) -> None:
        with self._lock:
            units = list(self._answered_units)
            self.answers.flush(self.origin)
            together(partial(self._save_claims, units), self._save_status)
            self._saved_at, self._error = time.monotonic(), None

    def close(self) -> None:
        """Saves what is left, and says so if any answer is lost."""
        try:
            self._stopping.set()
            self._thread.join()
            (self.save if self._is_hopeless() else through_outage(self.save))()
        except BaseException as error:
            if (lost := self._received - self.answers.saved) > 0:
                cause = error if isinstance(error, Exception) else self._error or error
                logger.error(
                    "Unsaved answers are lost: %d of this worker's %d. Cannot write to %s: %s",
                    *(lost, self._received, self._attempt.cache_dir, describe(cause)),
                )
            raise

    def _save_claims(self, units: list[int]) -> None:
        for failed in False, True:
            names = [str(unit) for unit in units if (unit in self.failed_units) == failed]
            self._claims.finish(names, failed=failed)
        self.failed_units.difference_update(units)
        del self._answered_units[: len(units)]
        self._claims.refresh()

    def _save_status(self) -> None:
        self._status.answered, self._status.updated_at = self.answers.saved, time.time()
        self._status.write(self._attempt.workers, f"{self.name}.json")

    def _is_hopeless(self) -> bool:
        return bool(self._error) and time.monotonic() - self._saved_at > MAX_OUTAGE_SECONDS

    def _keep_saving(self) -> None:
        glances = GLANCES_PER_SAVE if self._attempt.record.question else 1
        for glance in itertools.count(1):
            if self._stopping.wait(self.interval / glances):
                return
            try:
                if self._is_awaited or glance % glances == 0:
                    self._is_awaited = False
                    self.save()
                self.has_stopped = self._attempt.has_stopped
            except Exception as error:
                if not self._error:
                    logger.warning("Cannot save yet, and will try again: %s", describe(error))
                self._error = error
