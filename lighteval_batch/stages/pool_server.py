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
import traceback
from collections.abc import Hashable
from concurrent.futures import Future
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, Protocol

import pebble

from lighteval_batch.errors import describe
from lighteval_batch.stages.devices import usable_cores
from lighteval_batch.stages.garbage import collecting_rarely
from lighteval_batch.stages.pickling import dumps


class Function(Protocol):
    @property
    def imports(self) -> list[str]:
        """Modules that are imported once, for all workers."""

    def load(self) -> None:
        """Get a worker ready for the calls. No time limit covers this."""

    def __call__(self, item: Any, /) -> Any: ...


_loaded: dict[Hashable, Function] = {}
_refused: dict[Hashable, str] = {}
_sending = threading.Lock()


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
        workers = pebble.ProcessPool(usable_cores(), 0, _load, [functions], context)
        try:
            workers.schedule(_refusals).add_done_callback(partial(_send, pool, 0))
            while True:
                for number, (payload, seconds) in enumerate(pool.recv()):
                    call = workers.schedule(_reply_to, [payload], timeout=seconds)
                    call.add_done_callback(partial(_send, pool, number))
        finally:
            workers.stop()
            workers.join()


def _send(pool: Connection, number: int, call: Future[bytes]) -> None:
    error = call.exception()
    with _sending, contextlib.suppress(ConnectionError):
        pool.send((number, dumps(error) if error else call.result()))


@collecting_rarely()
def _load(functions: dict[Hashable, bytes]) -> None:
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
def _reply_to(payload: bytes) -> bytes:
    try:
        key, item = pickle.loads(payload)
        return dumps(_loaded[key](item))
    except BaseException as error:
        error.add_note(f"In a worker:\n{traceback.format_exc()}")
        return dumps(error)
