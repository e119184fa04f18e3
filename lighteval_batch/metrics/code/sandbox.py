"""Runs a Python program that nobody has read, under bubblewrap and a seccomp filter."""

import errno
import json
import os
import platform
import re
import secrets
import select
import shutil
import struct
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from lighteval_batch.errors import InputError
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


class ProgramEnd(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    TIMED_OUT = "timed out"


@dataclass(frozen=True)
class Sandbox:
    """Runs programs in isolation, within so many seconds of processor time and so much memory."""

    seconds: int
    memory_mib: int

    @property
    def longest_run(self) -> float:
        return START_SECONDS + SLEEP_FACTOR * self.seconds

    def run(self, sources: Sequence[str]) -> ProgramEnd:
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
                return ProgramEnd.TIMED_OUT
            if _read(process, len(proof)) == proof.encode():
                return ProgramEnd.PASSED
            return ProgramEnd.TIMED_OUT if process.returncode == _KILLED else ProgramEnd.FAILED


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
    """Tells whether `happens` comes true in time. Each call of it waits for one look."""
    stopwatch = Stopwatch(process.pid)
    while not happens(process):
        if stopwatch.read() > seconds:
            return False
    return True


def _has_output(process: _Process) -> bool:
    """Waits briefly, and tells whether the process has written output or closed it."""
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


# Places of their own, since pyenv, uv and conda keep the originals in the home folder.
PYTHON = "/python/bin/python"
_LIBRARIES = "/python/shared"
_LINKED = re.compile(r"^\t(?:(\S+) => )?(/.*) \(0x\w+\)$", re.MULTILINE)


@cache
def interpreter_options() -> tuple[str, ...]:
    """Returns bubblewrap's options for all that a sandbox sees of the host.

    That is Python, its standard library and what those link to. A virtual environment leads to the
    interpreter that it was made from.
    """
    executable = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    standard = Path(os.__file__).resolve().parent
    inside = f"/python/{sys.platlibdir}/{standard.name}"
    mounts = {PYTHON: str(executable), inside: str(standard)}
    mounts |= _shared_libraries([executable, *standard.glob("lib-dynload/*.so")])
    options = [word for place, path in mounts.items() for word in ("--ro-bind", path, place)]
    for packages in standard.glob("*-packages"):
        if not packages.is_symlink():  # a link leads nowhere inside
            hidden = f"{inside}/{packages.name}"
            options += ["--tmpfs", hidden, "--remount-ro", hidden]
    options += ["--setenv", "PYTHONHOME", "/python", "--setenv", "LD_LIBRARY_PATH", _LIBRARIES]
    return tuple(options)


def _shared_libraries(binaries: list[Path]) -> dict[str, str]:
    try:
        listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=False)
    except FileNotFoundError as error:
        raise InputError(
            "The sandbox for generated code finds Python's libraries with ldd, which is not on "
            "the PATH. Install it: apt-get install libc-bin."
        ) from error
    # The loader is listed by its path alone, and must keep that.
    found = _LINKED.findall(listing.stdout)
    return {os.path.join(_LIBRARIES, name or path): path for name, path in found}


# The kernel's name for each architecture, and its column below.
_MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
_REFUSED = {
    "clone": (56, 220),
    "clone3": (435, 435),
    "fork": (57, None),
    "vfork": (58, None),
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    "unshare": (272, 97),  # would let it mount a file system of any size
    "prctl": (157, 167),  # would let it outlive its parent
    "ptrace": (101, 117),  # would let it stop itself, and a pause has no limit
    "socket": (41, 198),  # some families ignore network namespaces
    "io_uring_setup": (425, 425),  # opens sockets, too
    "add_key": (248, 217),  # the session's keys are inherited
    "request_key": (249, 218),
    "keyctl": (250, 219),
}
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE = 0, 4  # offsets in struct seccomp_data
_X32_CALLS = 0x40000000
_ALLOW = (_RETURN, 0, 0, 0x7FFF0000)
_REFUSE = (_RETURN, 0, 0, 0x00050000 | errno.EPERM)


def syscall_filter() -> bytes:
    """Returns a seccomp filter for what namespaces and resource limits leave open.

    The kernel's limit on processes does not bind root, and its limit on memory is for each process.
    So a program gets one process, and none of the kinds of memory that the limit does not count.
    The filter is classic BPF: an operation, the steps to skip if true and if false, and a value.
    """
    system, machine = platform.system(), platform.machine()
    if system != "Linux" or machine not in _MACHINES:
        raise InputError(
            f"The sandbox for generated code needs Linux on {' or '.join(_MACHINES)}, and this "
            f"is {system} on {machine}. Run plan and merge on such a machine."
        )
    architecture, column = _MACHINES[machine]
    steps = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), _REFUSE]
    steps += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32_CALLS), _REFUSE]
    for numbers in _REFUSED.values():
        if (number := numbers[column]) is not None:
            steps += [(_IF_EQUAL, 0, 1, number), _REFUSE]
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, _ALLOW])
