"""Tells every thread that the process is to stop, so that none waits out an outage."""

import math
import time

GRACE_SECONDS = 1  # for storage that fails only for a moment


class Stop:
    """A request to stop. It takes no lock, since a signal's handler makes it."""

    def __init__(self) -> None:
        self._due_at = math.inf

    def request(self) -> None:
        self._due_at = min(self._due_at, time.monotonic() + GRACE_SECONDS)

    def clear(self) -> None:
        self._due_at = math.inf

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at


STOP = Stop()
