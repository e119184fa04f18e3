"""The requests that a worker is to answer, claimed and read just before the engine needs them."""

import time
from collections import defaultdict, deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

from lighteval_batch.cache.store import TaskCache
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.claims import Claims
from lighteval_batch.runs.outages import through_outage
from lighteval_batch.runs.units import PlannedRequest, UnitReader
from lighteval_batch.storage.folder import in_parallel, together
from lighteval_batch.work.saver import Saver
from lighteval_batch.work.schedule import Schedule

CLOSE_SECONDS = 5
# To steal, a worker lists the claims, and again if another thief was quicker. So it starts earlier.
LEADS_TO_STEAL = 2


@dataclass(slots=True)
class OpenUnit:
    """A unit that this worker has claimed, and how many of its requests are unanswered."""

    index: int
    task: str
    request_cost: float
    unanswered: int
    started_at: float = 0


class Claimed(NamedTuple):
    """A request that this worker is to answer, with the unit that it belongs to."""

    unit: OpenUnit
    planned: PlannedRequest


class Feed:
    """Claims units and gives out their missing requests.

    It reads ahead what the engine answers in a moment. More would keep work from the others.
    """

    def __init__(self, attempt: Attempt, schedule: Schedule, claims: Claims, saver: Saver) -> None:
        self._attempt, self._schedule, self._claims, self._saver = attempt, schedule, claims, saver
        self._lead_seconds = saver.interval / 8
        self._leads = 1
        self._reader: UnitReader | None = None
        self._caches: dict[str, TaskCache] = {}
        self._stored: dict[str, set[str]] = {}  # the keys of each task
        self._asked: defaultdict[str, set[str]] = defaultdict(set)
        self._pool = ThreadPoolExecutor(1)
        self._ahead: Future[list[Claimed]] | None = None
        self._ready: deque[Claimed] = deque()
        self._answered: deque[tuple[float, float]] = deque()  # when, and at what cost
        self._ready_cost = self._answered_cost = self._burst_cost = 0.0
        self.is_dry = False  # until it is cleared, nothing more is claimed

    def has_next(self) -> bool:
        """Tells whether there is another request, and waits for storage if it must."""
        if self._ahead and (self._ahead.done() or not self._ready):
            self._queue(self._ahead.result())
            self._ahead = None
        if not (self._ready or self.is_dry):
            # An engine that is filling its batch gets more each time.
            cost = max(self._recent_cost(), self._burst_cost / 4)
            # In the pool too, so that a signal does not wait for reads before answers are saved.
            self._queue(self._pool.submit(self._fetch, cost).result())
        return bool(self._ready)

    def pop(self) -> Claimed:
        claimed = self._ready.popleft()
        self._ready_cost -= claimed.unit.request_cost
        self._burst_cost += claimed.unit.request_cost
        wanted = self._recent_cost()
        is_low = self._ready_cost < self._leads * wanted
        if self._answered and is_low and not (self._ahead or self.is_dry):
            self._ahead = self._pool.submit(self._fetch, wanted)
        return claimed

    def answered(self, unit: OpenUnit) -> None:
        self._answered.append((time.monotonic(), unit.request_cost))
        self._answered_cost += unit.request_cost
        self._burst_cost = 0

    def failed(self, unit: OpenUnit, key: str) -> None:
        """Forgets a failed request, so that it is asked again if its unit is reopened."""
        self._asked[unit.task].discard(key)

    def close(self) -> None:
        self.is_dry = True
        # Not for long: reads may be waiting out an outage, and a SIGKILL may be near.
        wait([self._pool.submit(self._close_reader)], CLOSE_SECONDS)
        self._pool.shutdown(wait=False)

    def _close_reader(self) -> None:
        if self._reader:
            self._reader.close()

    def _recent_cost(self) -> float:
        while self._answered and self._answered[0][0] < time.monotonic() - self._lead_seconds:
            self._answered_cost -= self._answered.popleft()[1]
        return self._answered_cost

    def _queue(self, items: list[Claimed]) -> None:
        self._ready += items
        self._ready_cost += sum(unit.request_cost for unit, _ in items)
        self.is_dry = not items

    def _fetch(self, cost: float) -> list[Claimed]:
        while not self.is_dry:
            # It seldom loses its own units, so it reads them while it claims them.
            units, read = together(
                partial(self._schedule.claim, cost),
                partial(self._read, self._schedule.upcoming(cost)),
            )
            if not units:
                break
            read |= self._read([unit for unit in units if unit not in read])
            if items := self._missing_requests({unit: read[unit] for unit in units}):
                self._leads = LEADS_TO_STEAL if self._schedule.must_steal(cost) else 1
                return items
        return []

    def _read(self, indexes: list[int]) -> dict[int, list[PlannedRequest]]:
        """Returns the units' requests, and notes which keys their tasks had before this attempt."""
        if not indexes:
            return {}
        units = self._attempt.plan.units
        unread = {units[index].task for index in indexes} - self._stored.keys()
        requests, _ = together(
            partial(self._read_requests, indexes),
            partial(self._read_stored_keys, unread, with_tagged=False),
        )
        planned = iter(requests)
        return {index: list(islice(planned, units[index].requests)) for index in indexes}

    @through_outage
    def _read_requests(self, indexes: list[int]) -> list[PlannedRequest]:
        self._reader = self._reader or UnitReader(self._attempt.run)
        return self._reader.requests(indexes)

    def _missing_requests(self, planned: dict[int, list[PlannedRequest]]) -> list[Claimed]:
        units = self._attempt.plan.units
        # The attempt's own parts have nothing for a unit that no one has held before.
        begun = {units[i].task for i in planned if self._claims.was_taken_over(str(i))}
        self._read_stored_keys(begun, with_tagged=True)
        items: list[Claimed] = []
        for index, in_unit in planned.items():
            unit = units[index]
            missing = [item for item in in_unit if self._reserve(unit.task, item.key)]
            open_unit = OpenUnit(index, unit.task, (unit.cost + 1) / unit.requests, len(missing))
            items += [Claimed(open_unit, item) for item in missing]
            if not missing:
                self._saver.unit_answered(index)
        return items

    def _read_stored_keys(self, tasks: set[str], *, with_tagged: bool) -> None:
        attempt, unread = self._attempt, tasks - self._caches.keys()
        self._caches |= {task: TaskCache(attempt.model_cache, task, attempt.tag) for task in unread}

        @through_outage
        def read(task: str) -> None:
            self._stored[task] = self._caches[task].keys(
                with_tagged=with_tagged, standard=attempt.standard
            )

        in_parallel(read, tasks)

    def _reserve(self, task: str, key: str) -> bool:
        """Notes a request as asked. Returns False if it is stored, or was asked already."""
        if key in self._stored[task] or key in self._asked[task]:
            return False
        self._asked[task].add(key)
        return True
