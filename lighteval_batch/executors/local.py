"""Runs shards as processes on this machine, one model at a time."""

import gc
import logging
import sys
from collections.abc import Iterator, Sequence

from lighteval_batch.backends.selection import check_ready
from lighteval_batch.errors import describe, exit_code
from lighteval_batch.executors.progress import watch
from lighteval_batch.runs.attempt import Attempt, Launch
from lighteval_batch.work.replicas import shards_that_fit, work_shards

logger = logging.getLogger(__name__)


def work_locally(launch: Launch) -> Iterator[Attempt]:
    """Yields each attempt when its work has ended. Merge finds out whether it ended well."""
    pending = launch.pending
    for attempt in pending:
        check_ready(attempt.model.model_args)
        if judge := attempt.manifest.judge:
            check_ready(judge.model_args)
    # Shards that would have to wait for a GPU are not needed: the others take their units.
    shards = {attempt: shards_that_fit(attempt) for attempt in pending}
    for attempt in launch.attempts:
        if attempt in shards:
            with watch(attempt):
                try_work(attempt, range(shards[attempt]), shards[attempt])
        yield attempt


def try_work(
    attempt: Attempt, shards_here: Sequence[int], shards: int, replica: int | None = None
) -> int:
    """Answers some shards and returns an exit code, so that a failure stops no other model."""
    if not attempt.record.pending_units:
        return 0
    _free_memory()
    try:
        work_shards(attempt, shards_here, shards, replica)
    except Exception as error:
        with_traceback = logger.isEnabledFor(logging.DEBUG)
        logger.error("%s: %s", attempt.model.name, describe(error), exc_info=with_traceback)
        return exit_code(error)
    return 0


def _free_memory() -> None:
    """Frees the GPU memory of an earlier model, since a single worker runs in this process."""
    torch = sys.modules.get("torch")
    if torch and "lighteval_batch.backends.transformers.backend" in sys.modules:
        gc.collect()
        torch.cuda.empty_cache()
