"""The wall time, processor time and peak memory of a whole command."""

import contextlib
import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.peers import offline_environment

OURS = str(Path(sys.executable).with_name("lighteval-batch"))


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    processor_seconds: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_bytes / 1e9:.2f} GB"

    def __add__(self, later: "Measurement") -> "Measurement":
        return Measurement(
            self.seconds + later.seconds,
            max(self.peak_bytes, later.peak_bytes),
            self.processor_seconds + later.processor_seconds,
        )

    @property
    def times(self) -> str:
        return f"{self.seconds:.1f} s ({self.processor_seconds:.1f} s of processor)"


def _resident_bytes(root: psutil.Process) -> int:
    """A child counts with its own pages only, since a fork shares the rest."""
    with contextlib.suppress(psutil.NoSuchProcess):
        own = sum(child.memory_full_info().uss for child in root.children(recursive=True))
        return root.memory_info().rss + own
    return 0


def _processor_seconds(root: psutil.Process) -> dict[int, float]:
    """By process id. The kernel's sum leaves out an engine's processes that nobody waits for."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return {p.pid: sum(p.cpu_times()[:2]) for p in (root, *root.children(recursive=True))}
    return {}


def measure(command: list[str], folder: Path, exit_code: int = 0) -> Measurement:
    log = folder / "command.log"
    start, peak, used = time.perf_counter(), 0, {}
    with log.open("w") as output, ThreadPoolExecutor(1) as waiter:
        process = subprocess.Popen(
            command, cwd=folder, env=offline_environment(), stdout=output, stderr=output
        )
        root, ended = psutil.Process(process.pid), waiter.submit(os.wait4, process.pid, 0)
        while not wait([ended], 0.2).done:
            peak = max(peak, _resident_bytes(root))
            used |= _processor_seconds(root)
    _, status, usage = ended.result()
    process.returncode = os.waitstatus_to_exitcode(status)
    # The kernel knows the peaks between two looks, but counts this process's size at the fork.
    if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
        peak = max(peak, usage.ru_maxrss * 1024)
    if process.returncode != exit_code:
        print(log.read_text()[-4000:], file=sys.stderr)
        raise subprocess.CalledProcessError(process.returncode, command)
    processor_seconds = max(usage.ru_utime + usage.ru_stime, sum(used.values()))
    return Measurement(time.perf_counter() - start, peak, processor_seconds)
