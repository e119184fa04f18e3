"""Which units a worker takes next: its own, then those that other workers have not reached."""

import math
import random
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from lighteval_batch.runs.claims import STANDBY, Claims
from lighteval_batch.runs.records import Unit

# Of the average worker's speed. Units' true costs vary too much to tell less from chance.
SLOW = 0.6
# Trying for this many units costs less than listing the claims to see which are still free.
FEW_UNITS = 12
PAUSES_PER_POLL = 4


def _pauses(seconds: float) -> Iterator[None]:
    """Sleeps for this long in a few steps, and yields after each."""
    for _ in range(PAUSES_PER_POLL):
        time.sleep(seconds / PAUSES_PER_POLL)
        yield


class _Sighting(NamedTuple):
    """The cost that was still free at one moment, and what this worker had claimed by then."""

    at: float
    free_cost: int
    own_cost: int


class Pace:
    """Keeps a slow worker from starting a unit that would end after all the others' work."""

    def __init__(self, news_seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._news_seconds, self._clock = news_seconds, clock
        self._sightings: list[_Sighting] = []
        self._own_cost = 0
        self._unit_seconds = 0.0  # the longest so far, from first request to last answer
        self._keeps_up = False
        self._rest_from = math.inf
        self._rest_until: float | None = None

    def claimed(self, cost: int) -> None:
        self._own_cost += cost

    def unit_took(self, seconds: float) -> None:
        self._unit_seconds = max(self._unit_seconds, seconds)

    def wants_news(self) -> bool:
        """Tells whether to look at the claims: after each unit, or less often if it keeps up."""
        seconds = max(self._unit_seconds, self._news_seconds) * (4 if self._keeps_up else 1)
        return self._clock() - self._sightings[-1].at >= seconds

    def has_fresh_news(self) -> bool:
        return self._clock() - self._sightings[-1].at < self._news_seconds / 2

    def saw(self, free_cost: int, workers: int) -> None:
        """Compares its own claims with everyone's, over the last few units."""
        now, sightings = self._clock(), self._sightings
        sightings.append(_Sighting(now, free_cost, self._own_cost))
        while len(sightings) > 2 and now - sightings[1].at > 2 * self._unit_seconds:
            del sightings[0]
        if not free_cost:
            self._rest_from = math.inf  # what comes free from now on is a dead worker's
            return
        then = sightings[0]
        by_all, by_itself = then.free_cost - free_cost, self._own_cost - then.own_cost
        if not (by_itself and self._unit_seconds):
            return
        self._keeps_up, self._rest_from = by_itself * workers >= SLOW * by_all, math.inf
        if not self._keeps_up:
            none_left_at = now + free_cost / by_all * (now - then.at)
            self._rest_from = none_left_at - self._unit_seconds

    def is_resting(self) -> bool:
        """Tells whether the worker is to leave the remaining units to faster ones.

        Only once and for a time, since the others may die, or only have had easier units.
        """
        now = self._clock()
        if self._rest_until is None and now >= self._rest_from:
            self._rest_until = now + 2 * self._unit_seconds
        return self._rest_until is not None and now < self._rest_until


class Schedule:
    """Chooses and claims one worker's next units."""

    def __init__(
        self,
        units: Sequence[Unit],
        portions: list[list[int]],
        worker: int,
        claims: Claims,
        pace: Pace,
        may_begin: Callable[[int], bool] = lambda _: True,
    ) -> None:
        """`may_begin` tells whether to go on to a round of `stop_early`."""
        self._may_begin, self._round = may_begin, 0
        self._units, self._portions, self._claims, self._pace = units, portions, claims, pace
        self._portion = deque(portions[worker] if worker < len(portions) else [])
        self._free = self._free_units()  # at the last listing

    def upcoming(self, cost: float) -> list[int]:
        """Returns its own units that a claim of this cost would ask for, as far as it knows."""
        return self._up_to(cost, (u for u in self._portion if self._claims.is_free(str(u))))

    def must_steal(self, cost: float) -> bool:
        """Tells whether a claim of this cost would reach past its own units."""
        own = self.upcoming(cost)
        return not own or sum(self._units[unit].cost for unit in own) < cost

    def claim(self, cost: float) -> list[int]:
        """Claims units of about this cost, at least one. None means that it is to take no more."""
        if self._portion and len(self._portions) > 1 and self._pace.wants_news():
            self._look()
        has_collided = False
        while not self._pace.is_resting():
            if not (wanted := self._up_to(cost, self._candidates(has_collided))):
                break
            if taken := list(map(int, self._claims.take(list(map(str, wanted))))):
                self._pace.claimed(sum(self._units[unit].cost for unit in taken))
                return taken
            has_collided = True
            if self._portion:  # thieves are at work on its portion
                self._look()
        return []

    def wait_for_work(
        self, poll_seconds: float, has_other_work: Callable[[], bool] = lambda: False
    ) -> bool:
        """Waits until a unit is free and returns True, or returns False if the worker is to leave.

        One idle worker stays in case a busy one dies. The others give their GPUs back.
        """
        claims = self._claims
        while not (is_left := any(self._look())) or self._pace.is_resting():
            if all(claims.is_done(str(unit)) for portion in self._portions for unit in portion):
                return False
            if has_other_work():
                return False
            stays = is_left or claims.holds(STANDBY) or claims.take([STANDBY])
            if stays:
                for _ in _pauses(poll_seconds):
                    if claims.holds(STANDBY):
                        claims.show_alive(STANDBY)
            elif claims.was_seen_alive(STANDBY) or self._standby_stirs_within(poll_seconds):
                return False
        return True

    def _standby_stirs_within(self, seconds: float) -> bool:
        """Watches the standby's claim alone, since a listing grows with the plan."""
        before = self._claims.pulse(STANDBY)
        return any(
            before and self._claims.pulse(STANDBY) not in (None, before) for _ in _pauses(seconds)
        )

    def _up_to(self, cost: float, candidates: Iterator[int]) -> list[int]:
        chosen: dict[int, int] = {}  # its own last units may come again, as ones to steal
        for unit in candidates:
            chosen[unit] = self._units[unit].cost
            if sum(chosen.values()) >= cost:
                break
        return list(chosen)

    def _candidates(self, has_collided: bool) -> Iterator[int]:
        """Yields its own units, and before each later round the free ones of earlier rounds."""
        while self._portion:
            if (next_round := self._units[self._portion[0]].round) > self._round:
                yield from self._of_others(has_collided, before=next_round)
                if not self._may_begin(next_round):
                    return
                self._round = next_round
            if self._claims.is_free(str(unit := self._portion.popleft())):
                yield unit
        yield from self._of_others(has_collided, before=math.inf)

    def _of_others(self, has_collided: bool, before: float) -> Iterator[int]:
        left = [[u for u in portion if self._claims.is_free(str(u))] for portion in self._free]
        if sum(map(len, left)) > FEW_UNITS or not self._pace.has_fresh_news():
            left = self._look()
        for number in sorted({self._units[unit].round for portion in left for unit in portion}):
            if number >= before or not self._may_begin(number):
                return
            of_round = [[u for u in portion if self._units[u].round == number] for portion in left]
            yield from self._stolen(of_round, has_collided)

    def _stolen(self, left: list[list[int]], has_collided: bool) -> Iterator[int]:
        while left := [portion for portion in left if portion]:
            # The last unit of the worker with the most left, which would reach it latest. Thieves
            # that come at once all choose that one, so the losers scatter.
            if has_collided:
                [portion] = random.choices(left, [len(portion) for portion in left])
                yield portion.pop(random.randrange(len(portion)))
            else:
                yield max(left, key=self._cost).pop()

    def _look(self) -> list[list[int]]:
        self._claims.look()
        self._free = self._free_units()
        return self._free

    def _free_units(self) -> list[list[int]]:
        left = [
            [unit for unit in portion if self._claims.is_free(str(unit))]
            for portion in self._portions
        ]
        self._pace.saw(sum(map(self._cost, left)), self._claims.owners)
        return left

    def _cost(self, portion: list[int]) -> int:
        return sum(self._units[unit].cost + 1 for unit in portion)
