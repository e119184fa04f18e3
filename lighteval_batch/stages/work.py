"""The work stage: one replica answers what the cache lacks. It needs no dataset or task code."""

import contextlib
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from lighteval_batch.backends.model_files import ModelFiles
from lighteval_batch.backends.protocol import Backend, load_backend
from lighteval_batch.cache.store import TaskCache
from lighteval_batch.errors import EvaluationError, describe
from lighteval_batch.requests import Answer, Failure, Request
from lighteval_batch.stages.attempt import Attempt
from lighteval_batch.stages.claims import Claims
from lighteval_batch.stages.meter import Meter
from lighteval_batch.stages.outages import through_outage
from lighteval_batch.stages.records import WorkerStatus
from lighteval_batch.stages.saver import Saver
from lighteval_batch.stages.schedule import Schedule, deal_units
from lighteval_batch.stages.units import PlannedRequest, UnitReader, finish_importing_arrow

logger = logging.getLogger(__name__)

MAX_ERRORS_KEPT = 10


def claims_of(attempt: Attempt, shard: int, replica: int) -> Claims:
    return Claims(attempt.claims, owner=f"{shard}-{replica}")


def work(attempt: Attempt, shard: int, replica: int, shards: int) -> None:
    finish_importing_arrow()
    _Worker(attempt, shard, replica, shards).run()


class _Worker:
    def __init__(self, attempt: Attempt, shard: int, replica: int, shards: int) -> None:
        self._attempt = attempt
        claims = claims_of(attempt, shard, replica)
        claims.release_leftovers()
        claims.reopen_failed()
        units, replicas = attempt.plan.units, attempt.model.model_args.dp_size
        hands = deal_units(units, attempt.record.pending_units, shards * replicas)
        self._schedule = Schedule(units, hands, shard * replicas + replica, claims)
        self._status = WorkerStatus(shard=shard, replica=replica)
        self._meter = Meter(self._status)
        self._saver = Saver(attempt, claims, self._status)
        self._backend: Backend | None = None
        self._caches: dict[str, TaskCache] = {}
        self._known_keys: defaultdict[str, set[str]] = defaultdict(set)
        self._in_flight: dict[Request, tuple[int, PlannedRequest]] = {}
        self._open_requests: Counter[int] = Counter()

    def run(self) -> None:
        status = self._status
        try:
            self._answer_all()
            status.state = "done"
        except Exception as error:
            status.state = "failed"
            status.errors.append(describe(error))
            raise
        finally:
            if status.state == "running":
                status.state = "stopped"
            try:
                self._saver.close()
            finally:
                if self._backend:
                    self._backend.close()
        if status.failed_requests:
            raise EvaluationError(f"{status.failed_requests} requests failed. {status.errors[0]}")

    def _answer_all(self) -> None:
        with contextlib.closing(UnitReader(self._attempt.run)) as reader:
            while True:
                requests = self._metered(self._missing_requests(reader))
                # The engine is loaded only once a request is known to need it.
                if first := next(requests, None):
                    backend = self._backend or self._load_backend()
                    with self._meter.engine(is_busy=True):
                        backend.answer(chain([first], requests), self._deliver)
                through_outage(self._saver.save)()
                if not self._schedule.wait_for_work(self._saver.interval / 8):
                    return

    def _load_backend(self) -> Backend:
        start, files = time.monotonic(), self._planned_files()
        self._backend = backend = load_backend(self._attempt.model.model_args, files)
        self._planned_files()  # again: a trainer may have written to them during the load
        self._saver.origin = replace(
            self._saver.origin, engine=backend.engine, device=backend.device
        )
        self._status.device, self._status.load_seconds = backend.device, time.monotonic() - start
        return backend

    def _metered(self, requests: Iterator[Request]) -> Iterator[Request]:
        while True:
            with self._meter.engine(is_busy=False):
                if not (request := next(requests, None)):
                    return
            self._meter.asked(request)
            yield request

    def _planned_files(self) -> ModelFiles:
        files = ModelFiles(self._attempt.model.model_args, self._attempt.cache_dir)
        if files.pins() != self._attempt.record.pins:
            raise EvaluationError(
                f"The files of {self._attempt.model.name} differ from those that were planned. "
                "Plan again to evaluate them as they are now."
            )
        return files

    def _missing_requests(self, reader: UnitReader) -> Iterator[Request]:
        for unit, stolen in self._schedule.claimed_units():
            task = self._attempt.plan.units[unit].task
            if stolen or task not in self._known_keys:
                cache = self._caches.setdefault(task, TaskCache(self._attempt.model_cache, task))
                self._known_keys[task] |= through_outage(cache.keys)()
            known, planned = self._known_keys[task], through_outage(reader.requests)([unit])
            missing = {item.key: item for item in planned if item.key not in known}
            known.update(missing)
            self._open_requests[unit] = len(missing)
            if not missing:
                self._saver.unit_answered(unit)
            for item in missing.values():
                self._in_flight[item.request] = unit, item
                yield item.request

    def _deliver(self, request: Request, outcome: Answer | Failure) -> None:
        self._meter.delivered(outcome)
        unit, item = self._in_flight.pop(request)
        task = self._attempt.plan.units[unit].task
        if isinstance(outcome, Answer):
            self._saver.answers.add(task, item.key, outcome)
        else:
            self._saver.failed_units.add(unit)
            self._status.failed_requests += 1
            if len(self._status.errors) < MAX_ERRORS_KEPT:
                self._status.errors.append(f"{task}, row {item.row_id}: {outcome.reason}")
                logger.warning("%s", self._status.errors[-1])
        self._open_requests[unit] -= 1
        if not self._open_requests[unit]:
            self._saver.unit_answered(unit)
        self._saver.check()
