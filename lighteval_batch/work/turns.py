"""Which attempt of its queue a worker takes next, and which part of it."""

import math
from dataclasses import dataclass

from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.claims import Claims
from lighteval_batch.runs.outages import through_outage
from lighteval_batch.runs.work_queue import Entry, WorkQueue


@dataclass(frozen=True)
class Post:
    """A worker's place among all workers of a queue."""

    shard: int
    replica: int
    shards: int

    @property
    def name(self) -> str:
        return f"{self.shard}-{self.replica}"


@dataclass(frozen=True)
class Turn:
    """One visit of a worker to an attempt."""

    entry: Entry
    portion: int  # past the last portion, it has none and only helps
    portions: int
    stands_by: bool  # it may stay until the end, in case another worker dies
    last_round: float = math.inf  # after which the other models of a race have their turn

    @property
    def attempt(self) -> Attempt:
        return self.entry.attempt


class Rota:
    """One worker's way through a queue.

    Loading weights takes time, so workers take different attempts while there are enough, and
    only then help each other. Last they look in on whatever is still unfinished.
    """

    def __init__(self, queue: WorkQueue, post: Post) -> None:
        replicas = queue.lead.model.model_args.dp_size
        self._queue, self._name = queue, post.name
        self._slot, self._workers = post.shard * replicas + post.replica, post.shards * replicas
        self._visited: set[str] = set()
        self._claims: dict[str, Claims] = {}
        self._left: set[str] = set()  # the attempts that it has left for good

    @through_outage
    def next_turn(self) -> Turn | None:
        if turn := self._first_visit(entries := self._entries()) or self._last_visit(entries):
            return turn
        if not self._queue.is_stored:
            return None
        self._queue.close()
        return self._first_visit(self._entries())

    def reserve_next(self) -> Attempt | None:
        """Chooses ahead an attempt that no other worker has, so that its weights can be fetched."""
        entry = self._least_attended(self._entries())
        if not entry or self._others_at(entry):
            return None
        self._queue.choose(entry, self._name)
        return entry.attempt

    @through_outage
    def has_unvisited(self, besides: Attempt) -> bool:
        entries = self._entries() if self._queue.is_stored else []
        return bool(self._next_in_line([e for e in entries if e.attempt is not besides]))

    def claims_on(self, entry: Entry) -> Claims:
        """Returns its view of an attempt's claims. Over a race's turns it sees them go stale."""
        claims = Claims(entry.attempt.claims, owner=self._name)
        if entry.round is None:
            return claims
        return self._claims.setdefault(entry.attempt.folder.url, claims)

    @through_outage
    def end(self, turn: Turn, *, has_failed: bool) -> None:
        """Notes a turn's end. What has failed stays queued, for a shard that is started again."""
        if has_failed or (turn.stands_by and not self.has_unvisited(turn.attempt)):
            self._left.add(turn.attempt.folder.url)
        if self._queue.is_stored and turn.entry.is_over(is_failure_over=False):
            self._queue.remove(turn.entry)

    def _entries(self) -> list[Entry]:
        """Lists what is left for it. In a race, rounds that are over need no visit."""
        entries = [e for e in self._queue.entries() if e.attempt.folder.url not in self._left]
        while (first := self._least_attended(entries)) and first.round and first.is_over():
            self._visited.add(first.name)
            if first.is_over(is_failure_over=False):
                self._queue.remove(first)
                entries.remove(first)
        return entries

    def _others_at(self, entry: Entry) -> int:
        return len(entry.workers - {self._name})

    def _least_attended(self, entries: list[Entry]) -> Entry | None:
        return min(self._next_in_line(entries), key=self._others_at, default=None)

    def _next_in_line(self, entries: list[Entry]) -> list[Entry]:
        """Returns the entries that it has not visited: in a race, those of the earliest round."""
        unvisited = [entry for entry in entries if entry.name not in self._visited]
        return [entry for entry in unvisited if entry.round == unvisited[0].round]

    def _first_visit(self, entries: list[Entry]) -> Turn | None:
        if not (entry := self._least_attended(entries)):
            return None
        if not self._visited:  # all may be starting at once, so they deal the attempts out
            first = self._next_in_line(entries)
            portion, index = divmod(self._slot, len(first))
            entry, portions = first[index], len(range(index, self._workers, len(first)))
        else:
            is_its_own = self._name in entry.workers or not entry.workers
            portion, portions = 0 if is_its_own else 1, 1
        self._queue.choose(entry, self._name)
        self._visited.add(entry.name)
        entry.workers.add(self._name)
        if all(other.attempt is entry.attempt for other in entries):
            return Turn(entry, portion, max(portions, 1), stands_by=True)
        last_round = math.inf if entry.round is None else entry.round
        return Turn(entry, portion, max(portions, 1), stands_by=False, last_round=last_round)

    def _last_visit(self, entries: list[Entry]) -> Turn | None:
        entry = next((entry for entry in entries if not entry.is_over()), None)
        return Turn(entry, portion=1, portions=1, stands_by=True) if entry else None
