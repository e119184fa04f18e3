"""A progress bar on a terminal, and a plain line now and then without one."""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator

from rich import progress
from rich.console import Console

from lighteval_batch.errors import EvaluationError
from lighteval_batch.runs.attempt import Attempt

logger = logging.getLogger(__name__)

BAR_SECONDS = 1
LINE_SECONDS = 15
type Show = Callable[[int], object]


@contextlib.contextmanager
def showing_progress(attempt: Attempt) -> Iterator[None]:
    """Shows how many of an attempt's requests are answered, while the block runs."""
    record, on_terminal = attempt.record, sys.stderr.isatty()
    name, total = attempt.model.name, record.missing_requests
    cached = sum(record.cached_requests.values())
    logger.info("%s: %d requests to answer, %d cached", name, total, cached)
    finished = threading.Event()

    def poll(show: Show) -> None:
        while True:
            is_last = finished.wait(BAR_SECONDS if on_terminal else LINE_SECONDS)
            with contextlib.suppress(OSError, EvaluationError):  # an outage
                show(min(sum(status.answered for status in attempt.statuses()), total))
            if is_last:
                return

    with (_bar if on_terminal else _lines)(name, total) as show:
        thread = threading.Thread(target=poll, args=[show], daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()


@contextlib.contextmanager
def _bar(name: str, total: int) -> Iterator[Show]:
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), refresh_per_second=2) as bar:
        task = bar.add_task(name, total=total)
        yield lambda answered: bar.update(task, completed=answered)


@contextlib.contextmanager
def _lines(name: str, total: int) -> Iterator[Show]:
    start = time.monotonic()
    yield lambda answered: logger.info(
        "%s: %d of %d requests answered in %.0f s", name, answered, total, time.monotonic() - start
    )
