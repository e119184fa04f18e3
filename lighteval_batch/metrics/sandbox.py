"""Runs a Python program that nobody has read, under bubblewrap."""

import json
import os
import secrets
import select
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from lighteval_batch.errors import InputError
from lighteval_batch.metrics.sandbox_files import PYTHON, interpreter_options
from lighteval_batch.metrics.sandbox_syscalls import syscall_filter

START_SECONDS = 20
FILE_BYTES = 16 << 20  # for its output, and for all of its files together
# The limit is on processor time, so that a busy machine fails no program. This ends one that waits.
WALL_FACTOR = 3
_KILLED = 128 + 9  # by the kernel, at the limit on processor time
_ISOLATION = """
    --unshare-user --unshare-pid --unshare-net --unshare-ipc --unshare-uts --unshare-cgroup-try
    --uid 65534 --gid 65534 --hostname sandbox --cap-drop ALL --new-session
    --as-pid-1 --die-with-parent --setenv PYTHONHASHSEED 0
"""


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
        return START_SECONDS + WALL_FACTOR * self.seconds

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
            reply = _read(process, len(proof), WALL_FACTOR * self.seconds)
            if reply is None:
                return Outcome.TIMED_OUT
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
            if reply == proof.encode():
                return Outcome.PASSED
            return Outcome.TIMED_OUT if process.returncode == _KILLED else Outcome.FAILED


@contextmanager
def _started(job: dict[str, object]) -> Iterator[subprocess.Popen[bytes]]:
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
            if not _read(process, 1, START_SECONDS):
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


def _read(process: subprocess.Popen[bytes], size: int, seconds: float) -> bytes | None:
    """Empty once the process has ended, and None if it says nothing in time."""
    assert process.stdout
    poll = select.poll()
    poll.register(process.stdout, select.POLLIN)
    return os.read(process.stdout.fileno(), size) if poll.poll(seconds * 1000) else None


@contextmanager
def _file_of(content: bytes) -> Iterator[IO[bytes]]:
    with TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        yield file
