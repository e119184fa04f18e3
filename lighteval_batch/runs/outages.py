"""How long a process bears with storage or a scheduler that fails."""

import time
from collections.abc import Callable
from typing import Any

import tenacity

from lighteval_batch.errors import EvaluationError
from lighteval_batch.runs.stopping import STOP

# Past this, more computing would only make more answers that cannot be kept.
MAX_OUTAGE_SECONDS = 300
_POLL_SECONDS = 0.1


def _may_pass(error: BaseException) -> bool:
    # Reads of an open file fail with the storage's own classes, not only with OSError.
    lasting = EvaluationError, FileNotFoundError, PermissionError
    return isinstance(error, Exception) and not isinstance(error, lasting) and not STOP.is_due


def _sleep(seconds: float) -> None:
    end = time.monotonic() + seconds
    while not STOP.is_due and (left := end - time.monotonic()) > 0:
        time.sleep(min(left, _POLL_SECONDS))


def retrying(may_pass: Callable[[BaseException], bool], **options: Any) -> tenacity.Retrying:
    """Tries a call again, ever less often, while its errors may pass and the outage is short."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(may_pass),
        stop=tenacity.stop_after_delay(MAX_OUTAGE_SECONDS),
        wait=tenacity.wait_exponential(0.1, max=10),
        sleep=_sleep,
        reraise=True,
        **options,
    )


through_outage = retrying(_may_pass).wraps
