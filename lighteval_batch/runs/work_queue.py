"""The attempts that one set of workers answers in turn, so that one engine serves them all.

The first attempt leads: the jobs are its own, and the queue is in its folder.

queue/{priority}_{run_id}_{date}       an attempt that is still to be answered. In a race,
                                       {priority}.{round} stands for one of its rounds
queue/{priority}_{run_id}_{date}_0-1   this worker has chosen it
queue/closed                           a worker has found nothing left, and may be gone
lead                                   in each attempt's own folder: the lead's run id and date
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self
from weakref import WeakValueDictionary

from lighteval_batch.config.manifest import Manifest
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.storage.folder import in_parallel

LEAD_FILE = "lead"
_CLOSED = "closed"


@dataclass
class Entry:
    """An attempt in a queue, and the workers that have chosen it."""

    attempt: Attempt
    priority: int = 0
    round: int | None = None  # in a race, an attempt has an entry for each round
    workers: set[str] = field(default_factory=set)

    @classmethod
    def all_of(cls, attempt: Attempt) -> list[Self]:
        record = attempt.record
        if not (record.question and record.question.entrants):
            return [cls(attempt, record.priority)]
        rounds = {attempt.plan.units[unit].round for unit in record.pending_units}
        return [cls(attempt, record.priority, number) for number in rounds]

    def is_over(self, *, is_failure_over: bool = True) -> bool:
        up_to = math.inf if self.round is None else self.round
        return self.attempt.work_is_over(up_to=up_to, is_failure_over=is_failure_over)

    @property
    def name(self) -> str:
        rank = f"{self.priority}" if self.round is None else f"{self.priority}.{self.round}"
        return f"{rank}_{self.attempt.run_id}_{self.attempt.date}"


class WorkQueue:
    """One set of workers' attempts. A model that shares with no other is a queue with no files."""

    def __init__(self, lead: Attempt, *, is_stored: bool) -> None:
        self.lead, self.is_stored = lead, is_stored
        self._folder = lead.folder / "queue"
        self._opened: WeakValueDictionary[tuple[str, str], Attempt] = WeakValueDictionary()

    @classmethod
    def alone(cls, attempt: Attempt) -> Self:
        return cls(attempt, is_stored=False)

    @classmethod
    def of(cls, attempt: Attempt) -> Self:
        """Returns the queue that an attempt is in."""
        if not (attempt.record.queue_key and attempt.folder.exists(LEAD_FILE)):
            return cls.alone(attempt)
        lead = attempt.sibling(*attempt.folder.read(LEAD_FILE).decode().split())
        return cls(attempt if lead.folder.url == attempt.folder.url else lead, is_stored=True)

    @property
    def shards(self) -> int:
        """The number of shards to start, which is no more than its attempts have work for."""
        most, wanted = self.lead.model.shards or self.lead.manifest.shards, 0
        for attempt in dict.fromkeys(entry.attempt for entry in self.entries()):
            if (wanted := wanted + attempt.shards) >= most:
                return most
        return max(wanted, 1)

    def entries(self) -> list[Entry]:
        """Lists what is still queued: by round, by priority, and then in the order of planning."""
        if not self.is_stored:
            return [Entry(self.lead)]
        found: dict[str, Entry] = {}
        for name in sorted(self._folder.versions()[0] - {_CLOSED}):
            rank, run_id, date, *worker = name.split("_")
            if not worker:
                priority, _, number = rank.partition(".")
                of_round = int(number) if number else None
                found[name] = Entry(self._attempt(run_id, date), int(priority), of_round)
            elif entry := found.get(name.rpartition("_")[0]):
                entry.workers.update(worker)
        return sorted(found.values(), key=lambda e: (e.round or 0, -e.priority, e.attempt.date))

    def _attempt(self, run_id: str, date: str) -> Attempt:
        """Opens an attempt once for all its entries, and for as long as anything uses it."""
        if not (attempt := self._opened.get((run_id, date))):
            attempt = self._opened[run_id, date] = self.lead.sibling(run_id, date)
        return attempt

    def admit(self, attempts: Sequence[Attempt]) -> bool:
        """Adds attempts, and returns whether its workers are certain to come to them.

        A worker closes the queue before its last look at it. So either that look finds these
        entries, or this call finds the queue closed.
        """
        names = [entry.name for attempt in attempts for entry in Entry.all_of(attempt)]
        in_parallel(self._folder.touch, names)
        if self._folder.exists(_CLOSED):
            self._folder.delete_all(names)
            return False
        lead = f"{self.lead.run_id} {self.lead.date}".encode()
        in_parallel(lambda attempt: attempt.folder.write(LEAD_FILE, lead), attempts)
        return True

    def choose(self, entry: Entry, worker: str) -> None:
        """Tells the other workers that this one is taking an attempt."""
        if self.is_stored and worker not in entry.workers:
            self._folder.touch(f"{entry.name}_{worker}")

    def remove(self, entry: Entry) -> None:
        if self.is_stored:
            self._folder.delete_all([entry.name, *(f"{entry.name}_{w}" for w in entry.workers)])

    def close(self) -> None:
        """Admits no more attempts."""
        if self.is_stored:
            self._folder.touch(_CLOSED)

    def close_if_over(self) -> bool:
        """Tells whether all its work is over, and then sees to it that this stays true."""
        if not self._is_over():
            return False
        self.close()
        return not self.is_stored or self._is_over()

    def _is_over(self) -> bool:
        return all(entry.is_over() for entry in self.entries())


@dataclass(frozen=True)
class JobInput:
    """Where a job finds its settings, and the digest by which it knows them for the launcher's."""

    url: str
    digest: str
    is_queue: bool = False  # the job goes on with the attempts that are queued behind this one

    @classmethod
    def of(cls, queue: WorkQueue) -> Self:
        return cls(queue.lead.folder.url, queue.lead.record.digest, queue.is_stored)

    @classmethod
    def placeholder(cls, manifest: Manifest, index: int) -> Self:
        url = f"{manifest.output_dir}/runs/RUN_ID_{index}/attempts/DATE"
        return cls(url, "DIGEST", manifest.models[index].is_sweep)

    @property
    def arguments(self) -> list[str]:
        return [self.url, f"--digest={self.digest}", *["--queue"] * self.is_queue]


def line_up(attempts: Iterable[Attempt]) -> None:
    """Puts new attempts that one engine can serve in one queue."""
    for group in _by_key(attempts).values():
        WorkQueue(group[0], is_stored=True).admit(group)


def join(attempts: Iterable[Attempt], running: Iterable[WorkQueue]) -> None:
    """Moves attempts that have no jobs yet to the queues of running workers that can serve them."""
    groups = _by_key(attempts)
    for queue in running:
        key = queue.lead.record.queue_key
        if key in groups and queue.admit(groups[key]):
            del groups[key]


def queues_of(attempts: Sequence[Attempt]) -> list[tuple[WorkQueue, list[Attempt]]]:
    """Returns each queue that these attempts are in, with those of them that it holds."""
    given = {attempt.folder.url: attempt for attempt in attempts}
    found: dict[str, tuple[WorkQueue, list[Attempt]]] = {}
    for attempt, queue in zip(attempts, in_parallel(WorkQueue.of, attempts), strict=True):
        url = queue.lead.folder.url
        if url in given:
            queue.lead = given[url]
        elif url not in found:  # only a file in output_dir names it, and workers will trust it
            queue.lead.hold_to_lead(attempt)
        found.setdefault(url, (queue, []))[1].append(attempt)
    return list(found.values())


def _by_key(attempts: Iterable[Attempt]) -> dict[str, list[Attempt]]:
    groups = defaultdict(list)
    for attempt in attempts:
        if attempt.record.queue_key:
            groups[attempt.record.queue_key].append(attempt)
    return groups
