"""One real command in a process forked from a server that has imported everything."""

import builtins
import errno
import faulthandler
import fcntl
import io
import os
import sys
import threading
import time
from datetime import datetime
from pathlib import Path

import fsspec

from lighteval_batch.cache import writer
from lighteval_batch.cli.main import main
from lighteval_batch.plan import model_plan
from lighteval_batch.plan import planner as plan
from lighteval_batch.runs import claims
from lighteval_batch.work import saver
from tests.system.chaos.tripwire import Tripwire

_VERBS = {"open": "open", "os.rename": "rename", "os.link": "link", "os.remove": "delete"}
_VERBS |= {"os.scandir": "list", "os.listdir": "list"}


def run(command, environment, journal, disk):
    arguments, fault = command.arguments, command.fault
    os.setsid()
    os.environ.update(environment)
    fsspec.config.conf["s3"] = {"endpoint_url": environment.get("AWS_ENDPOINT_URL")}
    for stream, name in (1, "stdout"), (2, "stderr"):
        os.dup2(os.open(journal / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    fcntl.flock(2, fcntl.LOCK_EX)  # held until the workers that inherit it have ended too
    faulthandler.dump_traceback_later(int(environment["CHAOS_PATIENCE"]) - 1, file=2)
    _shorten_timers()
    _move_clock(command.skew)
    if command.sabotage:
        command.sabotage()
    if disk:
        _watch_disk(disk, Tripwire(arguments[0], fault, journal, lambda p: Path(p).read_bytes()))
    sys.exit(main(arguments))


def _shorten_timers():
    """So that half a second holds many saves, roll-ups, stale claims and a worker's giving up."""
    saver.LOCAL_SECONDS, saver.REMOTE_SECONDS = 0.02, 0.1
    writer.ROLL_UP_PARTS, model_plan.MIN_UNIT_COST = 3, 200
    claims.STALE_SECONDS = 0.7
    saver.MAX_OUTAGE_SECONDS = claims.Claims.look.retry.stop.max_delay = 1


def _move_clock(seconds):
    """Not the clock that signs S3 requests: a server refuses those at 15 minutes off."""
    real_ns = time.time_ns
    time.time_ns = lambda: real_ns() + seconds * 10**9
    time.time = lambda: time.time_ns() / 10**9

    class Moved(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.fromtimestamp(time.time(), tz)

    plan.datetime = Moved


def _watch_disk(root, tripwire):
    """Below the product's own storage layer, so that nothing in it is taken on trust."""
    inside, real_open = threading.local(), io.open

    def step(verb, path):
        if not str(path).startswith(root) or getattr(inside, "step", False):
            return None
        inside.step = True
        try:
            tripwire.read_results(str(path))
            kind = tripwire.step(verb, str(path))
        finally:
            inside.step = False
        tripwire.signal(kind)
        return kind

    class InHalves(io.FileIO):
        def write(self, content):
            written = super().write(content[: len(content) // 2])
            if step("write", self.name) == "full disk":
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return written + super().write(content[written:])

    def watched_open(file, mode="r", *more, **options):
        if mode in ("wb", "xb") and str(file).startswith(root):
            return io.BufferedWriter(InHalves(os.fspath(file), mode))
        return real_open(file, mode, *more, **options)

    io.open = builtins.open = watched_open
    sys.addaudithook(lambda event, about: event in _VERBS and step(_VERBS[event], about[0]))
