"""Time limits count processor time and sleep. A pause, or a wait for a core, counts for nothing."""

import itertools
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace

import psutil
import pytest

from lighteval_batch.merge.pool import Pool
from lighteval_batch.metrics import stopwatch
from lighteval_batch.metrics.code import sandbox
from lighteval_batch.metrics.code.sandbox import ProgramEnd, Sandbox
from lighteval_batch.metrics.stopwatch import LOOK_SECONDS, Stopwatch
from tests.support.clusters import wait_until

LIMIT, PAUSE = 0.5, 1.2
SPIN = "import time\nend = time.process_time() + 0.1\nwhile time.process_time() < end: pass"


@pytest.fixture
def pool():
    class Runs:
        imports = ()

        def load(self):
            pass

        def __call__(self, source):
            exec(source, {})
            return "done"

    with closing(Pool({"run": Runs()})) as pool:
        yield pool


def family(process):
    return [*process.children(), process]


def tell(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@contextmanager
def started(source):
    with psutil.Popen([sys.executable, "-S", "-c", source]) as process:
        try:
            yield process
        finally:
            tell(family(process), signal.SIGKILL)


@pytest.fixture
def hourly(monkeypatch):
    """Each look comes an hour after the last."""
    hours = itertools.count(step=3600)
    monkeypatch.setattr(stopwatch, "time", SimpleNamespace(monotonic=lambda: next(hours)))


def test_a_pause_of_the_stopwatch_itself_is_not_sleep(hourly):
    with started("import time; time.sleep(600)") as process:
        watch = Stopwatch(process.pid)
        wait_until(lambda: watch.read() > 2, pause=0.001)
        assert watch.read() < 2 + 5 * LOOK_SECONDS


@pytest.mark.parametrize(
    "source",
    [
        "while True: pass",
        "import threading; threading.Thread(target=exec, args=['while 1: pass', {}]).start()",
        "import os\nif os.fork(): os.wait()\nwhile True: pass",
    ],
    ids=["itself", "thread", "child"],
)
def test_a_process_that_gets_no_core_is_not_asleep(hourly, monkeypatch, source):
    with started(source) as process:
        watch = Stopwatch(process.pid)
        # Once it has used this much, it is in its loop.
        wait_until(lambda: any(p.cpu_times().user > 0.1 for p in family(process)), pause=0.01)
        monkeypatch.setattr(stopwatch, "_processor_seconds", lambda _: 1.0)
        assert [watch.read() for _ in range(5)] == [0] * 5


@pytest.mark.slow
def test_the_pool_ends_what_spins_or_sleeps_and_not_what_is_paused(pool, tmp_path):
    mark = tmp_path / "pid"
    stops = f"import os; os.symlink(str(os.getpid()), {str(mark)!r})\n"
    stops += "import signal; signal.raise_signal(signal.SIGSTOP)"
    endless = ["9 ** 9 ** 99", "import time\nwhile True: time.sleep(0.05)"]
    replies = pool.map("run", [stops, *endless, "pass"], [LIMIT] * 4)
    wait_until(mark.is_symlink, pause=0.01)
    worker = psutil.Process(int(os.readlink(mark)))
    wait_until(lambda: worker.status() == psutil.STATUS_STOPPED, pause=0.01)
    time.sleep(PAUSE)
    # Then the whole pool, as Slurm suspends a job.
    server = worker.parent().parent()
    os.killpg(server.pid, signal.SIGSTOP)
    time.sleep(LIMIT)
    os.killpg(server.pid, signal.SIGCONT)
    first, spun, slept, last = replies
    assert (first, type(spun), type(slept), last) == ("done", TimeoutError, TimeoutError, "done")


@pytest.mark.slow
def test_a_worker_whose_reply_nobody_reads_is_not_late(pool):
    """The merging process is paused, and the pipes to it fill."""
    large = "raise ValueError('x' * 1_000_000)"
    replies = pool.map("run", [large] * 4, [LIMIT] * 4)
    time.sleep(PAUSE)
    assert [type(reply) for reply in replies] == [ValueError] * 4


def test_a_paused_program_passes(monkeypatch):
    monkeypatch.setattr(sandbox, "SLEEP_FACTOR", LIMIT)
    read, paused = sandbox._read, threading.Event()

    def pause_once_started(process, size):
        reply = read(process, size)
        if size == 1:
            programs.extend(psutil.Process(process.pid).children())
            tell(programs, signal.SIGSTOP)
            paused.set()
        return reply

    programs = []
    monkeypatch.setattr(sandbox, "_read", pause_once_started)
    with ThreadPoolExecutor() as threads:
        outcome = threads.submit(Sandbox(1, 256).run, [SPIN])
        wait_until(lambda: paused.is_set() or outcome.done(), pause=0.01)
        time.sleep(PAUSE)
        tell(programs, signal.SIGCONT)
        assert outcome.result() == ProgramEnd.PASSED
