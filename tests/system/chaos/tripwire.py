"""Sees each storage operation of one command, and springs its fault at the chosen one."""

import contextlib
import json
import os
import signal
import threading
import time
import uuid
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

PHASES = "plan", "work", "merge", "compaction"
SIGNALS = "SIGKILL", "SIGTERM"


@dataclass(frozen=True)
class Fault:
    kind: str
    phase: str
    operation: int  # counted from the start of the phase
    seconds: float = 0


class Tripwire:
    """Its findings go to files in `journal`, which outlive a killed command."""

    def __init__(self, command, fault, journal, read):
        self._fault, self._journal, self._read = fault, Path(journal), read
        self._is_run = command == "run"
        self._phase = command if command in PHASES else "plan"
        self._counts, self._until, self._lock = Counter(), 0, threading.Lock()
        self.pid = os.getpid()

    def step(self, verb, path):
        """Returns the kind of fault that this operation is to suffer, if any."""
        if verb == "delete" and "/parts/" in path and path.endswith(".parquet"):
            with contextlib.suppress(FileNotFoundError):
                self._note(f"deleted-{uuid.uuid4().hex}", self._read(path))
        with self._lock:
            self._advance(path)
            fault, place = self._fault, (self._phase, self._counts[self._phase])
            self._counts[self._phase] += 1
            if fault and place == (fault.phase, fault.operation):
                self._note("fired", f"{verb} {path}".encode())
                self._until = time.monotonic() + fault.seconds
                return fault.kind
            return fault.kind if time.monotonic() < self._until else None

    def signal(self, kind):
        if kind in SIGNALS:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.Signals[kind])

    def read_results(self, path):
        """A reader who comes at the worst moment."""
        if "/results/" in path and path.endswith(".json"):
            try:
                json.loads(self._read(path))
            except FileNotFoundError:
                pass
            except ValueError:
                self._note("half", path.encode())

    def _advance(self, path):
        if self._is_run and self._phase == "plan" and "/claims" in path:
            self._phase = "work"
        elif "/details/" in path and self._phase != "compaction":
            self._phase = "merge"
        elif self._phase == "merge" and "/claims" in path:
            self._phase = "compaction"

    def _note(self, name, content):
        (self._journal / name).write_bytes(content)
