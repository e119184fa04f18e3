"""The child of a `Pool`: it loads the functions once, and hands their calls to workers.

It has one thread, so it can fork. The workers then share its memory, and one that is killed is
replaced at once. It ends, with its workers, when the pool's end of the pipe closes.
"""

import contextlib
import gc
import math
import multiprocessing
import os
import pickle
import sys
import time
import traceback
from collections import deque
from collections.abc import Hashable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, Protocol

from lighteval_batch.errors import describe
from lighteval_batch.stages.devices import usable_cores
from lighteval_batch.stages.garbage import collecting_rarely
from lighteval_batch.stages.pickling import dumps

_READY = b""
_LONGEST_WAIT_SECONDS = 3600  # the system's call takes no infinity


class Function(Protocol):
    def load(self) -> None:
        """Get ready for the calls. No time limit covers this."""

    def __call__(self, item: Any, /) -> Any: ...


class ProcessExpired(OSError):
    """A worker died during a call."""


class _Call(NamedTuple):
    number: int
    payload: bytes
    seconds: float


_loaded: dict[Hashable, Function] = {}


@collecting_rarely()
def serve() -> None:
    pool, workers = Connection(int(sys.argv[1])), list[_Worker]()
    os.set_inheritable(pool.fileno(), False)
    os.register_at_fork(after_in_child=pool.close)
    try:
        with contextlib.suppress(EOFError, ConnectionError):
            functions = pool.recv()
            pool.send(_load(functions))
            gc.freeze()  # or a collection in a worker copies the memory that it shares
            while True:
                calls = deque(_Call(number, *call) for number, call in enumerate(pool.recv()))
                for reply in _replies(calls, workers, functions, pool):
                    pool.send(reply)
    finally:
        for worker in workers:
            worker.kill()
    os._exit(0)  # the pool waits for this, and a thread of a function's may never end


def _load(functions: dict[Hashable, bytes]) -> dict[Hashable, str]:
    """Returns those that failed, each with the reason."""
    refused = {}
    for key, payload in functions.items():
        try:
            _loaded[key] = pickle.loads(payload)
            _loaded[key].load()
        except (Exception, SystemExit) as error:
            refused[key] = describe(error)
    return refused


def _replies(
    calls: deque[_Call],
    workers: list["_Worker"],
    functions: dict[Hashable, bytes],
    pool: Connection,
) -> Iterator[tuple[int, bytes]]:
    cores = usable_cores()
    while calls or any(worker.call for worker in workers):
        workers[:] = [worker for worker in workers if not worker.connection.closed]
        while len(workers) < min(cores, len(calls) + sum(bool(own.call) for own in workers)):
            workers.append(_Worker(functions))
        for worker in workers:
            if calls and not worker.call:
                worker.give(calls.popleft())
        seconds = min(worker.deadline for worker in workers) - time.monotonic()
        connections = [pool, *(worker.connection for worker in workers)]
        ready = wait(connections, min(seconds, _LONGEST_WAIT_SECONDS))
        if pool in ready:  # it sends nothing during a batch, so it has closed
            raise EOFError
        for worker in workers:
            if worker.connection in ready:
                yield from worker.read()
            elif worker.call and time.monotonic() > worker.deadline and not worker.has_replied:
                yield from worker.fail(TimeoutError("Task timeout", worker.call.seconds))


class _Worker:
    """A process, and the call that it is busy with."""

    def __init__(self, functions: dict[Hashable, bytes]) -> None:
        self.call: _Call | None = None
        self._busy_since = math.inf  # until it is ready
        self.connection, theirs = multiprocessing.Pipe()
        os.register_at_fork(after_in_child=self.connection.close)
        # Where loading a function has started a thread, each worker loads them for itself.
        context: Any = multiprocessing.get_context("fork" if _has_one_thread() else "spawn")
        self._process = context.Process(target=_work, args=(theirs, functions))
        with theirs:
            self._process.start()

    @property
    def deadline(self) -> float:
        return self._busy_since + self.call.seconds if self.call else math.inf

    @property
    def has_replied(self) -> bool:
        return self.connection.poll()

    def give(self, call: _Call) -> None:
        self.call = call
        with contextlib.suppress(ConnectionError):  # `read` finds that it has died
            self.connection.send_bytes(call.payload)
        self._busy_since = max(self._busy_since, time.monotonic())

    def read(self) -> Iterator[tuple[int, bytes]]:
        try:
            reply = self.connection.recv_bytes()
        except (EOFError, OSError):
            yield from self.fail(ProcessExpired("Abnormal termination"))
            return
        if reply == _READY:
            self._busy_since = time.monotonic()
        elif call := self.call:
            self.call = None
            yield call.number, reply

    def fail(self, error: Exception) -> Iterator[tuple[int, bytes]]:
        call, self.call = self.call, None
        self.kill()
        if call:
            yield call.number, dumps(error)

    def kill(self) -> None:
        self._process.kill()
        self._process.join()
        self.connection.close()


def _has_one_thread() -> bool:
    """Only Linux lists the threads that Python did not start."""
    return os.path.isdir("/proc/self/task") and len(os.listdir("/proc/self/task")) == 1


@collecting_rarely()
def _work(server: Connection, functions: dict[Hashable, bytes]) -> None:
    if not _loaded:
        _load(functions)
    with contextlib.suppress(EOFError, ConnectionError):
        server.send_bytes(_READY)
        while True:
            server.send_bytes(_reply_to(server.recv_bytes()))


def _reply_to(payload: bytes) -> bytes:
    try:
        key, item = pickle.loads(payload)
        return dumps(_loaded[key](item))
    except BaseException as error:
        error.add_note(f"In a worker:\n{traceback.format_exc()}")
        return dumps(error)
