"""Starts an engine's process, talks to it, and notices when it dies or hangs.

The engines kill their caller or all its children when they end, so they cannot run in a worker.
"""

import contextlib
import io
import json
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import IO, Any, NoReturn

from lighteval_batch.backends.engines.host import SHUTDOWN_SECONDS
from lighteval_batch.backends.engines.messages import Setup
from lighteval_batch.errors import EvaluationError, InputError

POLL_SECONDS = 0.2
_HOST = "lighteval_batch.backends.engines.host"
_ERROR_LINE = re.compile(r"[\w.]*(?:Error|Exception): .*|.*died unexpectedly.*|.*exit code.*")


class EngineError(EvaluationError):
    """The engine has died or hung."""


class EngineProcess:
    """The worker's handle on its engine's process."""

    def __init__(self, setup: Setup) -> None:
        self._name = setup.backend
        (calls_out, calls_in), (replies_out, replies_in) = os.pipe(), os.pipe()
        self._process = subprocess.Popen(
            # -P: a file such as vllm.py in the working directory is not the engine.
            [sys.executable, "-P", "-m", _HOST, str(calls_out), str(replies_in)],
            pass_fds=(calls_out, replies_in),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        os.close(calls_out)
        os.close(replies_in)
        self._calls = os.fdopen(calls_in, "wb")
        self._sender = ThreadPoolExecutor(1)  # a hung engine must not block the worker
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._errors: deque[str] = deque(maxlen=50)
        self._logged_at = time.monotonic()
        self._relay = threading.Thread(target=self._relay_log, daemon=True)
        self._relay.start()
        threading.Thread(
            target=self._read, args=(os.fdopen(replies_out, "rb"),), daemon=True
        ).start()
        self.send(asdict(setup))

    def send(self, message: dict[str, Any]) -> None:
        self._sender.submit(self._write, json.dumps(message).encode() + b"\n")

    def receive(
        self, timeout: float, limit_name: str, *, log_is_progress: bool = False
    ) -> dict[str, Any]:
        start = time.monotonic()
        while True:
            with contextlib.suppress(queue.Empty):
                reply = json.loads(self._replies.get(timeout=POLL_SECONDS))
                break
            if (code := self._process.poll()) is not None and self._replies.empty():
                self._fail(
                    f"ended with {signal.Signals(-code).name if code < 0 else f'code {code}'}"
                )
            last_sign = max(start, self._logged_at) if log_is_progress else start
            if time.monotonic() > last_sign + timeout:
                self._fail(f"gave no sign of progress for {timeout:g} s ({limit_name})")
        if "bad_input" in reply:
            raise InputError(reply["bad_input"])
        if "crash" in reply:
            self._fail(f"failed: {reply['crash'].rstrip('.')}")
        return reply

    def is_running(self) -> bool:
        return self._process.poll() is None

    def close(self, grace_seconds: float = SHUTDOWN_SECONDS) -> None:
        if self._calls.closed:
            return
        self._sender.submit(self._calls.close)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(grace_seconds)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._sender.shutdown()
        self._relay.join(SHUTDOWN_SECONDS)

    def _fail(self, what: str) -> NoReturn:
        self.close(grace_seconds=1)
        # The engines' own errors point to "the root cause above".
        causes = [line for line in dict.fromkeys(self._errors) if line.rstrip(".") not in what]
        raise EngineError("\n".join([f"{self._name} {what}.", *causes[-3:]]))

    def _write(self, line: bytes) -> None:
        self._calls.write(line)
        self._calls.flush()

    def _read(self, replies: IO[bytes]) -> None:
        with replies:
            for line in replies:
                if line.endswith(b"\n"):
                    self._replies.put(line)

    def _relay_log(self) -> None:
        assert self._process.stdout
        # A progress bar ends its lines with carriage returns.
        with io.TextIOWrapper(self._process.stdout, "utf-8", "replace", newline="") as log:
            for line in log:
                self._logged_at = time.monotonic()
                print(line, end="", file=sys.stderr)
                if error := _ERROR_LINE.search(line[:2000].rstrip()):
                    self._errors.append(error[0])
