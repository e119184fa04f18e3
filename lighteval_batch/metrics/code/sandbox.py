"""Runs a Python program that nobody has read, under bubblewrap."""

import json
import os
import secrets
import select
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from lighteval_batch.errors import InputError
from lighteval_batch.metrics.code.sandbox_files import PYTHON, interpreter_options
from lighteval_batch.metrics.code.sandbox_syscalls import syscall_filter
from lighteval_batch.metrics.stopwatch import LOOK_SECONDS, Stopwatch

START_SECONDS = 20
FILE_BYTES = 16 << 20  # for its output, and for all of its files together
# The kernel limits processor time. With its sleep, a program may take this many times as long.
SLEEP_FACTOR = 3
_KILLED = 128 + 9  # by the kernel, at the limit on processor time
_ISOLATION = """
    --unshare-user --unshare-pid --unshare-net --unshare-ipc --unshare-uts --unshare-cgroup-try
    --uid 65534 --gid 65534 --hostname sandbox --cap-drop ALL --new-session
    --as-pid-1 --die-with-parent --setenv PYTHONHASHSEED 0
"""

type _Process = subprocess.Popen[bytes]


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    TIMED_OUT = "timed out"


@dataclass(frozen=True)
class Sandbox:
    seconds: int
    memory_mib: int

    @property
    def longest_run(self) -> float:
        return START_SECONDS + SLEEP_FACTOR * self.seconds

    def run(self, sources: Sequence[str]) -> Outcome:
        """Runs the sources in turn, in one namespace. They pass if the last one reaches its end."""
        # An exit status would not do as proof: the program can exit with any.
        proof = secrets.token_hex(16)
        limits = {
            "CPU": self.seconds,
            "AS": self.memory_mib << 20,
            "FSIZE": FILE_BYTES,
            "NOFILE": 64,
            "CORE": 0,
        }
        with _started({"sources": sources, "limits": limits, "proof": proof}) as process:
            if not _within(SLEEP_FACTOR * self.seconds, process, _has_ended):
                return Outcome.TIMED_OUT
            if _read(process, len(proof)) == proof.encode():
                return Outcome.PASSED
            return Outcome.TIMED_OUT if process.returncode == _KILLED else Outcome.FAILED


@contextmanager
def _started(job: dict[str, object]) -> Iterator[_Process]:
    with (
        _file_of(json.dumps(job).encode()) as stdin,
        _file_of(syscall_filter()) as rules,
        TemporaryFile() as output,
        subprocess.Popen(
            _command(rules.fileno()),
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=output,
            pass_fds=[rules.fileno()],
            env={},
        ) as process,
    ):
        try:
            # A sandbox that did not start must never count as a wrong answer.
            if not (_within(START_SECONDS, process, _has_output) and _read(process, 1)):
                output.seek(0)
                cause = output.read(1000).decode(errors="replace").strip() or "no reply"
                raise InputError(
                    f"The sandbox for generated code cannot start ({cause}). It needs bubblewrap "
                    "0.7 or later and the right to create user namespaces, which containers "
                    "withhold by default. Run plan and merge on a machine that has both."
                )
            yield process
        finally:
            process.kill()


def _command(filter_descriptor: int) -> list[str]:
    if not (bubblewrap := shutil.which("bwrap")):
        raise InputError(
            "Generated code runs only in a sandbox, and bwrap is not on the PATH. Install "
            "bubblewrap, on Linux: apt-get install bubblewrap, or conda-forge's package."
        )
    runner = Path(__file__).with_name("sandbox_runner.py").read_text()
    return [
        *(bubblewrap, *_ISOLATION.split(), "--seccomp", str(filter_descriptor)),
        *interpreter_options(),
        *("--size", str(FILE_BYTES), "--tmpfs", "/tmp", "--chdir", "/tmp", "--remount-ro", "/"),
        *(PYTHON, "-SBP", "-Xutf8", "-c", runner),
    ]


def _within(seconds: float, process: _Process, happens: Callable[[_Process], bool]) -> bool:
    """`happens` waits for one look of the stopwatch."""
    stopwatch = Stopwatch(process.pid)
    while not happens(process):
        if stopwatch.read() > seconds:
            return False
    return True


def _has_output(process: _Process) -> bool:
    """Or has closed it."""
    assert process.stdout
    poll = select.poll()
    poll.register(process.stdout, select.POLLIN)
    return bool(poll.poll(LOOK_SECONDS * 1000))


def _has_ended(process: _Process) -> bool:
    if _has_output(process):  # which, unlike `wait`, wakes at once
        with suppress(subprocess.TimeoutExpired):
            process.wait(LOOK_SECONDS)
    return process.returncode is not None


def _read(process: _Process, size: int) -> bytes:
    assert process.stdout
    return os.read(process.stdout.fileno(), size)


@contextmanager
def _file_of(content: bytes) -> Iterator[IO[bytes]]:
    with TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        yield file
