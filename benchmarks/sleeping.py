"""Real workers on a real plan, with an engine that sleeps for each token in place of computing."""

import gc
import heapq
import json
import math
import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from multiprocessing.synchronize import Barrier
from pathlib import Path
from statistics import NormalDist
from types import SimpleNamespace
from unittest.mock import patch

import xxhash

from lighteval_batch.backends import held
from lighteval_batch.backends.protocol import Deliver
from lighteval_batch.config.manifest import load_manifest
from lighteval_batch.plan.planner import plan
from lighteval_batch.requests import Answer, Request
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.records import WorkerStatus
from lighteval_batch.runs.units import UnitReader
from lighteval_batch.runs.work_queue import WorkQueue
from lighteval_batch.work import schedule
from lighteval_batch.work.turns import Post
from lighteval_batch.work.worker import work

BATCH = 16
SHORTEST_SLEEP = 0.1  # waking is most of what a shard costs the CPU
_FORKS = multiprocessing.get_context("fork")


@dataclass(frozen=True)
class Workload:
    """Generations of lognormal length, which the planner cannot know."""

    requests_per_shard: int
    median_tokens: int
    sigma: float
    max_new_tokens: int
    token_seconds: float

    def length(self, request: Request) -> int:
        quantile = (xxhash.xxh32_intdigest(request.context.tobytes()) + 0.5) / 2**32
        tokens = self.median_tokens * math.exp(self.sigma * NormalDist().inv_cdf(quantile))
        return min(math.ceil(tokens), self.max_new_tokens)

    def lengths(self, attempt: Attempt) -> list[int]:
        planned = UnitReader(attempt.run).requests(range(len(attempt.plan.units)))
        return [self.length(item.request) for item in planned]

    def planned(self, shards: int, folder: Path, storage: str) -> Attempt:
        folder.mkdir(parents=True)
        rows = ({"question": f"Problem {row}"} for row in range(shards * self.requests_per_shard))
        (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        task = {"name": "solve", "dataset": "rows.jsonl", "metrics": ["em"], "gold": "42"}
        task |= {"prompt": "{{ question }}"}
        (folder / "task.yaml").write_text(
            json.dumps(task | {"max_new_tokens": self.max_new_tokens})
        )
        model = {
            "model_name": "sleeper",
            "base_url": "http://127.0.0.1:1/v1",
            "check_weights": False,
        }
        manifest = {
            "models": [{"backend": "endpoint", "model_args": model}],
            "tasks": ["solve|0"],
            "custom_tasks": ["task.yaml"],
            "shards": shards,
            "output_dir": f"{storage}/out",
            "cache_dir": f"{storage}/cache",
        }
        (folder / "manifest.yaml").write_text(json.dumps(manifest))
        [attempt] = plan(load_manifest(folder / "manifest.yaml")).attempts
        return attempt


@dataclass(frozen=True)
class Shard:
    slowness: float = 1
    delay_seconds: float = 0


@dataclass
class Report:
    tokens: int = 0
    engine_seconds: float = 0
    idle_seconds: float = 0  # asleep, with nothing left to take
    seconds: float = 0


class SleepingBackend:
    """Continuous batching. A step takes as long for one sequence as for a full batch, and the
    engine stands still for as long as the worker keeps it waiting.
    """

    engine = device = "sleep"

    def __init__(self, workload: Workload, slowness: float, report: Report) -> None:
        self._workload, self._report = workload, report
        self._step_seconds = workload.token_seconds * slowness

    def answer(self, requests: Iterator[Request], deliver: Deliver) -> None:
        running: list[tuple[int, int, Request]] = []
        step, owed, numbers = 0, 0.0, count()
        while True:
            while len(running) < BATCH and (request := next(requests, None)):
                self._report.tokens += (length := self._workload.length(request))
                heapq.heappush(running, (step + length, next(numbers), request))
            if not running:
                return
            last_step, _, request = heapq.heappop(running)
            seconds, step = (last_step - step) * self._step_seconds, last_step
            self._report.engine_seconds += seconds
            # A sleep that overruns shortens the next.
            if (owed := owed + seconds) > (SHORTEST_SLEEP if running else 0):
                start = time.monotonic()
                time.sleep(owed)
                owed -= time.monotonic() - start
            deliver(request, Answer([], text="42"))

    def close(self) -> None:
        pass


def run_shards(
    attempt: Attempt,
    workload: Workload,
    shards: Sequence[Shard],
    prepare: Callable[[], Attempt],
) -> tuple[float, list[Report]]:
    """Returns when the shards began, on the wall clock, and their reports.

    They are forked so that they share their imports, and each opens the attempt with `prepare`.
    """
    begin, reports = _FORKS.Barrier(len(shards) + 1), _FORKS.SimpleQueue()
    WorkerStatus.model_rebuild()
    gc.freeze()

    def run(index: int) -> None:
        reports.put(_run_shard(prepare(), workload, shards, index, begin))

    processes = [_FORKS.Process(target=run, args=(i,), daemon=True) for i in range(len(shards))]
    for process in processes:
        process.start()
    gc.unfreeze()
    begin.wait(timeout=120)
    began_at = time.time()
    for process in processes:
        process.join()
    if any(process.exitcode for process in processes) or not attempt.work_is_over():
        raise RuntimeError("A shard failed.")
    return began_at, [reports.get() for _ in processes]


def _run_shard(
    attempt: Attempt, workload: Workload, shards: Sequence[Shard], index: int, begin: Barrier
) -> Report:
    report = Report()
    backend = SleepingBackend(workload, shards[index].slowness, report)

    def idle(seconds: float) -> None:
        report.idle_seconds += seconds
        time.sleep(seconds)

    with (
        patch.object(held, "load_backend", lambda *_: backend),
        patch.object(schedule, "time", SimpleNamespace(sleep=idle)),
    ):
        begin.wait()
        time.sleep(shards[index].delay_seconds)
        start = time.monotonic()
        list(work(WorkQueue.alone(attempt), Post(index, 0, len(shards))))
    report.seconds = time.monotonic() - start
    return report
