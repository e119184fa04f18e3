"""Calls functions in other processes, on all cores, and kills a call that takes too long.

This process may have threads, so it must not fork, and multiprocessing's other ways to start a
child run the user's script again. So it starts one new interpreter, which loads the functions and
forks the workers: see `pool_server`.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from multiprocessing import Pipe
from typing import Any

from lighteval_batch.errors import EvaluationError, describe
from lighteval_batch.stages.pickling import pickled
from lighteval_batch.stages.pool_server import Function, serve

STOP_SECONDS = 1
_START = f"import sys; sys.path[:] = sys.argv[2:]; from {serve.__module__} import serve; serve()"
# There is a worker for each core, and NumPy's threads would keep the server from forking.
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class Pool[Key: Hashable]:
    """Workers that know these functions. It loads them while the caller goes on."""

    def __init__(self, functions: Mapping[Key, Function]) -> None:
        self._unsent: dict[Key, str] = {}
        sent: dict[Key, bytes] = {}
        for key, function in functions.items():
            try:
                [sent[key]] = pickled([function])
            except Exception as error:
                self._unsent[key] = describe(error)
        self._connection, theirs = Pipe()
        with theirs:
            self._server = subprocess.Popen(
                # -u: a worker is killed when it is no longer needed, and what it printed must show.
                [sys.executable, "-Pu", "-c", _START, str(theirs.fileno()), *map(str, sys.path)],
                pass_fds=[theirs.fileno()],
                env=os.environ | _ONE_THREAD,
                stdin=subprocess.DEVNULL,
                stdout=sys.__stderr__ if sys.stdout is sys.stderr else None,
                start_new_session=True,
            )
        with self._talking():
            self._connection.send(sent)

    @cached_property
    def refused(self) -> dict[Key, str]:
        """The functions that could not be sent or loaded, each with the reason."""
        with self._talking():
            return self._unsent | self._connection.recv()

    def map(self, key: Key, items: Sequence[object], seconds: Sequence[float]) -> Iterator[Any]:
        """The function's value for each item in turn, or the exception that took its place.

        Read it to its end, or close the pool.
        """
        assert key not in self.refused
        calls = list(zip(pickled((key, item) for item in items), seconds, strict=True))
        replies: dict[int, bytes] = {}
        with self._talking():
            self._connection.send(calls)
        for index in range(len(calls)):
            with self._talking():
                while index not in replies:
                    replies.update([self._connection.recv()])
            yield pickle.loads(replies.pop(index))

    def close(self) -> None:
        self._connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._server.wait(STOP_SECONDS)
        with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS gives the second
            os.killpg(self._server.pid, signal.SIGKILL)
        self._server.wait()

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError) as error:
            raise EvaluationError(
                f"The process that runs the metrics ended with code {self._server.wait()}. "
                "The model's answers are saved."
            ) from error
