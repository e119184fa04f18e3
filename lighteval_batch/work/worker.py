"""The work stage: one replica answers what the cache lacks. It needs no dataset or task code."""

import contextlib
import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from lighteval_batch.backends.protocol import Backend
from lighteval_batch.backends.selection import load_backend
from lighteval_batch.errors import EvaluationError, describe
from lighteval_batch.models.model_files import ModelFiles
from lighteval_batch.requests import Answer, Failure, Request
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.claims import Claims
from lighteval_batch.runs.costs import Meter, TokenCount
from lighteval_batch.runs.outages import through_outage
from lighteval_batch.runs.records import WorkerStatus
from lighteval_batch.runs.stopping import STOP
from lighteval_batch.runs.units import deal_units, finish_importing_arrow
from lighteval_batch.storage.folder import together
from lighteval_batch.work.feed import Claimed, Feed
from lighteval_batch.work.saver import Saver
from lighteval_batch.work.schedule import Pace, Schedule

logger = logging.getLogger(__name__)

MAX_ERRORS_KEPT = 10


def claims_of(attempt: Attempt, shard: int, replica: int) -> Claims:
    return Claims(attempt.claims, owner=f"{shard}-{replica}")


def work(attempt: Attempt, shard: int, replica: int, shards: int) -> None:
    finish_importing_arrow()
    try:
        _Worker(attempt, shard, replica, shards).run()
    finally:
        STOP.clear()  # a Python session goes on after Ctrl-C


class _Worker:
    """One replica's loop, which passes requests to a backend and its answers to a saver."""

    def __init__(self, attempt: Attempt, shard: int, replica: int, shards: int) -> None:
        self._attempt = attempt
        self._claims = claims = claims_of(attempt, shard, replica)
        read_records = partial(together, lambda: attempt.plan, lambda: attempt.record)
        together(claims.release_leftovers, read_records)
        units, replicas = attempt.plan.units, attempt.model.model_args.dp_size
        portions = deal_units(units, attempt.record.pending_units, shards * replicas)
        claims.reopen_failed()
        self._status = WorkerStatus(shard=shard, replica=replica)
        self._meter = Meter(self._status)
        self._saver = Saver(attempt, claims, self._status)
        self._pace = Pace(news_seconds=self._saver.interval)
        self._schedule = Schedule(units, portions, shard * replicas + replica, claims, self._pace)
        self._feed: Feed | None = None
        self._backend: Backend | None = None
        self._in_flight: dict[Request, Claimed] = {}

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
                STOP.request()
            # A failure to save must not take the place of a signal, or the command would go on.
            ignored: list[type[Exception]] = [Exception] if status.state == "stopped" else []
            with contextlib.suppress(*ignored):
                self._close()
        if status.failed_requests:
            raise EvaluationError(f"{status.failed_requests} requests failed. {status.errors[0]}")

    def _close(self) -> None:
        with contextlib.ExitStack() as last_first:
            if self._backend:
                last_first.callback(self._backend.close)
            last_first.callback(self._release_claims)
            if self._feed:
                last_first.callback(self._feed.close)
            self._saver.close()

    def _release_claims(self) -> None:
        with contextlib.suppress(OSError):  # they go stale by themselves
            self._claims.release()

    def _answer_all(self) -> None:
        self._feed = feed = Feed(self._attempt, self._schedule, self._claims, self._saver)
        while True:
            # The engine is loaded only once a request is known to need it.
            if feed.has_next():
                backend = self._backend or self._load_backend()
                with self._meter.engine(is_busy=True):
                    backend.answer(self._requests(feed), partial(self._deliver, feed))
            through_outage(self._saver.save)()
            if not self._schedule.wait_for_work(self._saver.interval / 2):
                return
            feed.is_dry = False

    def _load_backend(self) -> Backend:
        start, files = time.monotonic(), self._planned_files()
        config = self._attempt.model.model_args
        self._backend = backend = load_backend(config, files, self._positions_needed())
        self._meter.tokens = TokenCount.of(config, files)
        self._planned_files()  # again: a trainer may have written to them during the load
        self._saver.origin = replace(
            self._saver.origin, engine=backend.engine, device=backend.device
        )
        self._status.device, self._status.load_seconds = backend.device, time.monotonic() - start
        return backend

    def _positions_needed(self) -> int | None:
        units = self._attempt.plan.units
        needs = [units[index].positions or 0 for index in self._attempt.record.pending_units]
        return max(needs) if needs and all(needs) else None

    def _planned_files(self) -> ModelFiles:
        files = ModelFiles(self._attempt.model.model_args, self._attempt.cache_dir)
        if files.pins() != self._attempt.record.pins:
            raise EvaluationError(
                f"The files of {self._attempt.model.name} differ from those that were planned. "
                "Plan again to evaluate them as they are now."
            )
        return files

    def _requests(self, feed: Feed) -> Iterator[Request]:
        while True:
            with self._meter.engine(is_busy=False):
                if not feed.has_next():
                    return
            unit, planned = claimed = feed.pop()
            unit.started_at = unit.started_at or time.monotonic()
            self._in_flight[planned.request] = claimed
            self._meter.asked(planned.request)
            yield planned.request

    def _deliver(self, feed: Feed, request: Request, outcome: Answer | Failure) -> None:
        unit, planned = self._in_flight.pop(request)
        if isinstance(outcome, Answer):
            self._saver.add(unit.task, planned.key, outcome)
        else:
            feed.failed(unit, planned.key)
            self._saver.failed_units.add(unit.index)
            self._status.failed_requests += 1
            if len(self._status.errors) < MAX_ERRORS_KEPT:
                self._status.errors.append(f"{unit.task}, row {planned.row_id}: {outcome.reason}")
                logger.warning("%s", self._status.errors[-1])
        self._meter.delivered(outcome)
        feed.answered(unit)
        unit.unanswered -= 1
        if not unit.unanswered:
            self._pace.unit_took(time.monotonic() - unit.started_at)
            self._saver.unit_answered(unit.index)
        self._saver.check()
