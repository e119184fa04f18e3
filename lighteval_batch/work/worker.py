"""The work stage: one replica answers what the cache lacks. It needs no dataset or task code."""

import contextlib
import logging
import threading
import time
import weakref
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial

from lighteval_batch.backends.held import HeldBackend, fetch
from lighteval_batch.backends.protocol import Backend
from lighteval_batch.errors import EvaluationError, describe, exit_code
from lighteval_batch.models.model_files import ModelFiles
from lighteval_batch.requests import Answer, Failure, Request
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.costs import Meter, TokenCount, generated_tokens
from lighteval_batch.runs.outages import through_outage
from lighteval_batch.runs.records import WorkerStatus
from lighteval_batch.runs.stopping import STOP
from lighteval_batch.runs.units import deal_units, finish_importing_arrow
from lighteval_batch.runs.work_queue import WorkQueue
from lighteval_batch.storage.folder import together
from lighteval_batch.work.feed import Claimed, Feed
from lighteval_batch.work.lengths import Lengths
from lighteval_batch.work.saver import Saver
from lighteval_batch.work.schedule import Pace, Schedule
from lighteval_batch.work.turns import Post, Rota, Turn

logger = logging.getLogger(__name__)

MAX_ERRORS_KEPT = 10


def work(queue: WorkQueue, post: Post) -> Generator[int]:
    """Answers a queue's attempts on one engine, and yields an exit code after each turn.

    One checkpoint's failure is logged, and stops no other.
    """
    finish_importing_arrow()
    rota = Rota(queue, post)
    try:
        with contextlib.closing(_Engine(rota)) as engine:
            while turn := rota.next_turn():
                code = 0
                try:
                    if turn.attempt is not queue.lead:
                        turn.attempt.hold_to_lead(queue.lead)
                    _Worker(turn, post, engine, rota).run()
                except Exception as error:
                    code = log_failure(turn.attempt, error)
                rota.end(turn, has_failed=bool(code))
                yield code
    finally:
        STOP.clear()  # a Python session goes on after Ctrl-C


def log_failure(attempt: Attempt, error: Exception) -> int:
    """Logs why the work on an attempt has failed, and returns the exit code for that."""
    name = attempt.model.name if "record" in vars(attempt) else attempt.folder.url
    logger.error("%s: %s", name, describe(error), exc_info=logger.isEnabledFor(logging.DEBUG))
    return exit_code(error)


class _Engine:
    """A worker's backend, which it keeps from turn to turn. It fetches the next weights early."""

    def __init__(self, rota: Rota) -> None:
        self._rota, self._held = rota, HeldBackend()
        self._started: weakref.WeakSet[Backend] = weakref.WeakSet()
        self._fetched: dict[str, ModelFiles] = {}  # by the attempt's URL
        self._loads, self._is_next_unlike = 0, False

    def load(self, attempt: Attempt, status: WorkerStatus) -> tuple[Backend, ModelFiles]:
        start, files = time.monotonic(), _planned_files(attempt)
        files = self._fetched.get(attempt.folder.url, files)
        backend = self._held.serving(attempt.model.model_args, files, _positions_needed(attempt))
        status.is_warm = backend in self._started
        self._started.add(backend)
        try:
            _planned_files(attempt)  # again: a trainer may have written to them during the load
        except BaseException:
            self.close()
            raise
        status.device, status.load_seconds = backend.device, time.monotonic() - start
        self._loads += 1
        return backend, files

    @property
    def would_load_again(self) -> bool:
        """Whether coming back to this model would cost what its load did, and not only a swap."""
        return self._loads > 1 or self._is_next_unlike

    def fetch_next(self) -> None:
        """Starts to download the next checkpoint. Whatever fails here fails again in its turn."""
        with contextlib.suppress(OSError, EvaluationError):
            upcoming = self._rota.reserve_next()
            if upcoming and upcoming.folder.url not in self._fetched:
                self._fetched = {upcoming.folder.url: (files := _planned_files(upcoming))}
                threading.Thread(target=_fetch_quietly, args=[files], daemon=True).start()
                if upcoming.record.question:
                    self._is_next_unlike = not self._held.is_like(upcoming.model.model_args, files)

    def close(self) -> None:
        self._held.close()


def _fetch_quietly(files: ModelFiles) -> None:
    with contextlib.suppress(Exception):
        fetch(files)


def _planned_files(attempt: Attempt) -> ModelFiles:
    files = ModelFiles(attempt.model.model_args, attempt.cache_dir)
    if files.pins() != attempt.record.pins:
        raise EvaluationError(
            f"The files of {attempt.model.name} differ from those that were planned. "
            "Plan again to evaluate them as they are now."
        )
    return files


def _positions_needed(attempt: Attempt) -> int | None:
    needs = [attempt.plan.units[index].positions or 0 for index in attempt.record.pending_units]
    return max(needs) if needs and all(needs) else None


class _SettledError(Exception):
    """Ends a backend's requests in flight, which a settled question has no use for."""


class _Worker:
    """One replica's turn at an attempt: it passes requests to a backend, and answers to a saver."""

    def __init__(self, turn: Turn, post: Post, engine: _Engine, rota: Rota) -> None:
        self._attempt = attempt = turn.attempt
        self._engine, self._rota, self._stands_by = engine, rota, turn.stands_by
        self._claims = claims = rota.claims_on(turn.entry)
        self._last_round = turn.last_round
        read_records = partial(together, lambda: attempt.plan, lambda: attempt.record)
        together(claims.release_leftovers, read_records)
        units, self._lengths = attempt.plan.units, Lengths()
        dealt = deal_units(units, attempt.record.pending_units, turn.portions)
        portions = list(map(Lengths.of(attempt).longest_first, dealt))
        portions = [sorted(portion, key=lambda unit: units[unit].round) for portion in portions]
        claims.reopen_failed()
        self._status = WorkerStatus(shard=post.shard, replica=post.replica)
        self._meter = Meter(self._status)
        self._saver = Saver(attempt, claims, self._status)
        self._pace = Pace(news_seconds=self._saver.interval)
        self._schedule = Schedule(
            units, portions, turn.portion, claims, self._pace, self._may_begin
        )
        self._feed: Feed | None = None
        self._backend: Backend | None = None
        self._is_ending = False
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
            if self._backend and self._status.state != "done":  # it may hold unanswered requests
                last_first.callback(self._engine.close)
            last_first.callback(self._release_claims)
            if self._feed:
                last_first.callback(self._feed.close)
            self._saver.close()
            if self._status.state == "done":
                self._lengths.keep_for(self._attempt)

    def _release_claims(self) -> None:
        with contextlib.suppress(OSError):  # they go stale by themselves
            self._claims.release()

    def _may_begin(self, number: int) -> bool:
        """Goes on with a race's next round while loading would otherwise outweigh the work."""
        is_outweighed = 0 < self._status.busy_seconds < self._status.load_seconds
        return number <= self._last_round or (is_outweighed and self._engine.would_load_again)

    def _answer_all(self) -> None:
        self._feed = feed = Feed(self._attempt, self._schedule, self._claims, self._saver)
        while True:
            # The engine is loaded only once a request is known to need it.
            if not self._attempt.has_stopped and feed.has_next():
                backend = self._backend or self._load_backend()
                try:
                    with self._meter.engine(is_busy=True):
                        backend.answer(self._requests(feed), partial(self._deliver, feed))
                except _SettledError:
                    self._engine.close()
            through_outage(self._saver.save)()
            if self._attempt.has_stopped or not self._stands_by:
                return
            if not self._schedule.wait_for_work(self._saver.interval / 2, self._is_to_leave):
                return
            feed.is_dry = False

    def _is_to_leave(self) -> bool:
        return self._saver.has_stopped or self._has_other_work()

    def _has_other_work(self) -> bool:
        return self._rota.has_unvisited(besides=self._attempt)

    def _load_backend(self) -> Backend:
        backend, files = self._engine.load(self._attempt, self._status)
        self._backend = backend
        self._meter.tokens = TokenCount.of(self._attempt.model.model_args, files)
        self._saver.origin = replace(
            self._saver.origin, engine=backend.engine, device=backend.device
        )
        self._engine.fetch_next()
        return backend

    def _requests(self, feed: Feed) -> Iterator[Request]:
        while True:
            with self._meter.engine(is_busy=False):
                if self._saver.has_stopped or not feed.has_next():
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
            if request.decoding:
                self._lengths.note(unit.index, generated_tokens(outcome.tokens, outcome.text))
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
            if self._attempt.record.question and self._has_ended_round(unit.index):
                self._saver.hurry()
        self._saver.check()
        if self._saver.has_stopped and not self._is_ending:
            self._is_ending = True
            # A server bills what is in flight anyway, and another checkpoint needs the engine.
            if self._attempt.model.backend != "endpoint" and not self._has_other_work():
                raise _SettledError

    def _has_ended_round(self, answered: int) -> bool:
        units = self._attempt.plan.units
        in_flight = (units[claimed.unit.index].round for claimed in self._in_flight.values())
        return all(number > units[answered].round for number in in_flight)
