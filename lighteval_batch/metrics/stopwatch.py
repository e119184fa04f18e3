"""The time that a process would have taken on an idle machine, for limits that load cannot trip."""

import time
from contextlib import suppress

import psutil

LOOK_SECONDS = 0.2
_AT_REST = psutil.STATUS_SLEEPING, psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD


class Stopwatch:
    """Counts the processor time of a process and its descendants, and the time that all sleep.

    One that waits for a core or the disk, or is stopped, is not asleep. It starts at its first
    look, so work that ends sooner costs none.
    """

    def __init__(self, pid: int) -> None:
        self._pid, self._looked = pid, time.monotonic()
        self._family: list[psutil.Process] = []
        self._last: tuple[float, bool] | None = None
        self._seconds = 0.0

    def read(self) -> float:
        """Returns the seconds counted so far.

        Call at least every `LOOK_SECONDS`: sleep that it does not see is not counted.
        """
        if time.monotonic() - self._looked < LOOK_SECONDS:
            return self._seconds
        used, is_asleep = seen = self._look()
        if is_asleep and seen == self._last:
            self._seconds += LOOK_SECONDS  # not the clock's time: we may have been paused too
        elif self._last:
            self._seconds += used - self._last[0]
        self._last, self._looked = seen, time.monotonic()
        return self._seconds

    def _look(self) -> tuple[float, bool]:
        # Finding descendants reads every process of the machine, so it is put off while it can be.
        if is_asleep := all(map(_is_asleep, self._family)):
            with suppress(psutil.NoSuchProcess):
                root = psutil.Process(self._pid)
                self._family = [root, *root.children(recursive=True)]
            is_asleep = all(map(_is_asleep, self._family))
        return sum(map(_processor_seconds, self._family)), is_asleep


def _processor_seconds(process: psutil.Process) -> float:
    """Returns a process's processor time, with that of the children it has waited for."""
    with suppress(psutil.Error):
        times = process.cpu_times()
        return times.user + times.system + times.children_user + times.children_system
    return 0.0


def _is_asleep(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        if not psutil.LINUX:  # macOS calls a sleeper running. Its processor time tells them apart.
            return process.status() != psutil.STATUS_STOPPED
        return all(psutil.Process(thread.id).status() in _AT_REST for thread in process.threads())
    return True
