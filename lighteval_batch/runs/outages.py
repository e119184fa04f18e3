"""How long a worker bears with storage that fails."""

import time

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


through_outage = tenacity.retry(
    retry=tenacity.retry_if_exception(_may_pass),
    stop=tenacity.stop_after_delay(MAX_OUTAGE_SECONDS),
    wait=tenacity.wait_exponential(0.1, max=10),
    sleep=_sleep,
    reraise=True,
)
