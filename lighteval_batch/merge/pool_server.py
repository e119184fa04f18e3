"""The child of a `Pool`: it hands the calls to pebble's workers, which a fork server starts.

It ends, with its workers, when the pool's end of the pipe closes.
"""

import contextlib
import gc
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Hashable
from concurrent.futures import Future
from functools import partial
from itertools import count
from multiprocessing.connection import Connection, wait
from typing import Any, Protocol

import pebble

from lighteval_batch.errors import describe
from lighteval_batch.merge.pickling import dumps
from lighteval_batch.metrics.stopwatch import LOOK_SECONDS, Stopwatch
from lighteval_batch.runs.devices import usable_cores
from lighteval_batch.runs.garbage_collection import collecting_rarely


class Function(Protocol):
    """What a pool's workers call for each item."""

    @property
    def imports(self) -> list[str]:
        """Modules that are imported once, for all workers."""

    def load(self) -> None:
        """Gets a worker ready for the calls. No time limit covers this."""

    def __call__(self, item: Any, /) -> Any: ...


_LATEST_MESSAGE_SECONDS = 1
_loaded: dict[Hashable, Function] = {}
_refused: dict[Hashable, str] = {}
_sending = threading.Lock()
_notes: Connection  # in a worker, to `_Limits`


class _Limits:
    """Cancels a call that is past its limit, and pebble kills its worker.

    pebble's own `timeout` goes by the clock, and it does not tell which worker has a call. So a
    worker sends a note of its pid and the call's ticket, and another with None when it is done.
    """

    def __init__(self, notes: Connection) -> None:
        self._notes = notes
        self._calls: dict[int, tuple[Future[bytes], float]] = {}  # by ticket
        self._running: dict[int, tuple[int, Stopwatch]] = {}  # by pid

    def add(self, ticket: int, call: Future[bytes], seconds: float) -> None:
        self._calls[ticket] = call, seconds
        call.add_done_callback(lambda _: self._calls.pop(ticket))

    def enforce(self) -> None:
        while self._notes.poll():
            pid, ticket = self._notes.recv()
            if ticket is None:
                self._running.pop(pid, None)
            else:
                self._running[pid] = ticket, Stopwatch(pid)
        for pid, (ticket, stopwatch) in list(self._running.items()):
            call, seconds = self._calls.get(ticket, (None, 0))
            if call is None:
                del self._running[pid]
            elif stopwatch.read() > seconds:
                call.cancel()


def serve() -> None:
    pool, tempfile.tempdir = Connection(int(sys.argv[1])), sys.argv[2]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that its semaphores are removed
    os.set_inheritable(pool.fileno(), False)
    # A worker has nothing to save, and the pool waits for its end.
    pebble.CONSTS.term_timeout, pebble.CONSTS.sleep_unit = 0, 0.02
    context: Any = multiprocessing.get_context("forkserver")
    with contextlib.suppress(EOFError, ConnectionError):
        functions, imports = pool.recv()
        context.set_forkserver_preload([__name__, *imports])
        notes, other_end = context.Pipe(duplex=False)
        limits, tickets = _Limits(notes), count()
        workers = pebble.ProcessPool(usable_cores(), 0, _load, [functions, other_end], context)
        _read_messages_before_deaths(workers)
        try:
            workers.schedule(_refusals).add_done_callback(partial(_send, pool, 0))
            while True:
                while pool not in wait([pool, notes], LOOK_SECONDS):
                    # If all workers die as they load, pebble may leave a call unanswered for good.
                    if not workers.active:
                        return
                    limits.enforce()
                for number, (payload, seconds) in enumerate(pool.recv()):
                    call = workers.schedule(_reply_to, [ticket := next(tickets), payload])
                    limits.add(ticket, call, seconds)
                    call.add_done_callback(partial(_send, pool, number))
        finally:
            workers.stop()
            workers.join()


def _read_messages_before_deaths(workers: Any) -> None:
    """Makes pebble wait to hear which call a dead worker had taken.

    Another thread reads that. If the death is seen first, the pool breaks or the call hangs.
    """
    manager = workers._pool_manager
    handle_death = manager.handle_worker_expiration

    def wait_and_handle(death: tuple[int, int]) -> None:
        deadline = time.monotonic() + _LATEST_MESSAGE_SECONDS
        while time.monotonic() < deadline and not any(
            task.worker_id == death[0] for task in list(manager.task_manager.tasks.values())
        ):
            time.sleep(0.01)
        handle_death(death)

    manager.handle_worker_expiration = wait_and_handle


def _send(pool: Connection, number: int, call: Future[bytes]) -> None:
    error = TimeoutError("past its time limit") if call.cancelled() else call.exception()
    with _sending, contextlib.suppress(ConnectionError):
        pool.send((number, dumps(error) if error else call.result()))


@collecting_rarely()
def _load(functions: dict[Hashable, bytes], notes: Connection) -> None:
    global _notes
    _notes = notes
    gc.freeze()  # or a collection copies the memory that the workers share
    for key, payload in functions.items():
        try:
            _loaded[key] = pickle.loads(payload)
            _loaded[key].load()
        except (Exception, SystemExit) as error:
            _refused[key] = describe(error)


def _refusals() -> bytes:
    return dumps(_refused)


@collecting_rarely()
def _reply_to(ticket: int, payload: bytes) -> bytes:
    _notes.send((os.getpid(), ticket))  # so short that the pipe takes it whole, with no lock
    try:
        key, item = pickle.loads(payload)
        return dumps(_loaded[key](item))
    except BaseException as error:
        error.add_note(f"In a worker:\n{traceback.format_exc()}")
        return dumps(error)
    finally:
        _notes.send((os.getpid(), None))
