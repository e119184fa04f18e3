"""Calls functions in other processes, on all cores, and kills a call that takes too long.

This process may have threads, so it must not fork, and multiprocessing's other ways to start a
child run the user's script again. So it starts one new interpreter, which has no script, and
the workers are that one's: see `pool_server`.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from functools import cached_property
from multiprocessing import Pipe
from typing import Any

from lighteval_batch.errors import EvaluationError, describe
from lighteval_batch.merge.pickling import pickled
from lighteval_batch.merge.pool_server import Function, serve

STOP_SECONDS = 5
_LONGEST_TEMPORARY_FOLDER = 55  # or the path of a socket in it is more than the system takes
_START = f"import sys; sys.path[:] = sys.argv[3:]; from {serve.__module__} import serve; serve()"
# There is a worker for each core, and NumPy's threads would make forking unsafe.
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class Pool[Key: Hashable]:
    """Worker processes that know some functions. They load while the caller goes on."""

    def __init__(self, functions: Mapping[Key, Function]) -> None:
        self._unsent: dict[Key, str] = {}
        sent: dict[Key, bytes] = {}
        for key, function in functions.items():
            try:
                [sent[key]] = pickled([function])
            except Exception as error:
                self._unsent[key] = describe(error)
        is_short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMPORARY_FOLDER
        self._sockets = tempfile.TemporaryDirectory(dir=None if is_short else "/tmp")
        self._connection, other_end = Pipe()
        with other_end:
            arguments = other_end.fileno(), self._sockets.name, *sys.path
            self._server = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *map(str, arguments)],
                pass_fds=[other_end.fileno()],
                # A worker is killed when it is no longer needed, and what it printed must show.
                env=os.environ | _ONE_THREAD | {"PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=sys.__stderr__ if sys.stdout is sys.stderr else None,
                start_new_session=True,
            )
        with self._talking():
            imports = {name for function in functions.values() for name in function.imports}
            self._connection.send((sent, sorted(imports)))

    @cached_property
    def refused(self) -> dict[Key, str]:
        """The functions that could not be sent or loaded, each with the reason."""
        [refusals] = self._replies(1)
        return self._unsent | refusals

    def map(self, key: Key, items: Sequence[object], seconds: Sequence[float]) -> Iterator[Any]:
        """Yields the function's value for each item, or the exception that took its place.

        `seconds` are each item's limit, as a `Stopwatch` counts. Read to the end, or close the
        pool.
        """
        assert key not in self.refused
        calls = list(zip(pickled((key, item) for item in items), seconds, strict=True))
        with self._talking():
            self._connection.send(calls)
        return self._replies(len(calls))

    def close(self) -> None:
        self._connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._server.wait(STOP_SECONDS)
        with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS gives the second
            os.killpg(self._server.pid, signal.SIGKILL)
        self._server.wait()
        self._sockets.cleanup()

    def _replies(self, count: int) -> Iterator[Any]:
        early: dict[int, bytes] = {}
        for index in range(count):
            with self._talking():
                while index not in early:
                    early.update([self._connection.recv()])
                if isinstance(reply := pickle.loads(early.pop(index)), BrokenExecutor):
                    raise reply
            yield reply

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError, BrokenExecutor) as error:
            raise EvaluationError(
                "The processes that run the metrics died: a metric's load() ended them, or memory "
                "ran out. The model's answers are saved."
            ) from error
