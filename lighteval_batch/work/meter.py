"""Counts a worker's seconds and tokens into its status, from which costs can be estimated."""

import contextlib
import time
from collections.abc import Iterator

from lighteval_batch.requests import Answer, Failure, Request
from lighteval_batch.runs.records import WorkerStatus
from lighteval_batch.runs.token_count import TokenCount, generated_tokens


class Meter:
    def __init__(self, status: WorkerStatus) -> None:
        self._status = status
        self.tokens = TokenCount()
        self._busy_since: float | None = None

    @contextlib.contextmanager
    def engine(self, *, is_busy: bool) -> Iterator[None]:
        """These nest: a wait for storage interrupts the engine's work."""
        was_busy = self._busy_since is not None
        self._count(is_busy)
        try:
            yield
        finally:
            self._count(was_busy)

    def asked(self, request: Request) -> None:
        self.tokens.add(request)
        self._status.prompt_tokens = self.tokens.total

    def delivered(self, outcome: Answer | Failure) -> None:
        if isinstance(outcome, Answer):
            self._status.generated_tokens += generated_tokens(outcome.tokens, outcome.text)
        self._count(is_busy=True)  # so that the status of a killed worker is true too

    def _count(self, is_busy: bool) -> None:
        now = time.monotonic()
        if self._busy_since is not None:
            self._status.busy_seconds += now - self._busy_since
        self._busy_since = now if is_busy else None
