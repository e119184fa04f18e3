"""Which units a worker takes next: its own, then those that other workers have not reached."""

import random
import time
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import groupby

from lighteval_batch.runs.claims import STANDBY, Claims
from lighteval_batch.runs.pace import Pace
from lighteval_batch.runs.records import Unit


def deal_units(units: Sequence[Unit], pending: Sequence[int], workers: int) -> list[list[int]]:
    """Runs of neighbouring units, which share prefixes, of about equal cost."""
    total, dealt = sum(units[unit].cost for unit in pending), 0
    hands: list[list[int]] = [[] for _ in range(workers)]
    for unit in pending:
        hands[(2 * dealt + units[unit].cost) * workers // (2 * total + 1)].append(unit)
        dealt += units[unit].cost
    return [_longest_first(units, hand) for hand in hands]


def _longest_first(units: Sequence[Unit], hand: list[int]) -> list[int]:
    """Tasks with the longest requests go first, so that the run ends on short ones."""
    tasks = [list(group) for _, group in groupby(hand, key=lambda unit: units[unit].task)]
    tasks.sort(key=lambda own: -max(units[unit].cost / units[unit].requests for unit in own))
    return [unit for own in tasks for unit in own]


class Schedule:
    def __init__(
        self,
        units: Sequence[Unit],
        hands: list[list[int]],
        worker: int,
        claims: Claims,
        pace: Pace,
    ) -> None:
        self._units, self._hands, self._claims, self._pace = units, hands, claims, pace
        self._own = deque(hands[worker] if worker < len(hands) else [])
        self._free_units()

    def claim(self, cost: float) -> list[int]:
        """Units of about this cost, and one at least. None if this worker is to take no more."""
        if self._own and len(self._hands) > 1 and self._pace.wants_news():
            self._look()
        has_collided = False
        while not self._pace.is_resting():
            wanted: dict[str, int] = {}  # its own last units may come again, as ones to steal
            for unit in self._candidates(has_collided):
                wanted[str(unit)] = self._units[unit].cost
                if sum(wanted.values()) >= cost:
                    break
            if not wanted:
                break
            if taken := list(map(int, self._claims.take(list(wanted)))):
                self._pace.claimed(sum(self._units[unit].cost for unit in taken))
                return taken
            has_collided = True
            if self._own:  # thieves are at work on this hand
                self._look()
        return []

    def wait_for_work(self, poll_seconds: float) -> bool:
        """One idle worker stays in case a busy one dies. The others give their GPUs back."""
        claims = self._claims
        while not (is_left := any(self._look())) or self._pace.is_resting():
            if all(claims.is_done(str(unit)) for hand in self._hands for unit in hand):
                return False
            stays = is_left or claims.holds(STANDBY) or claims.take([STANDBY])
            if not stays and claims.was_seen_alive(STANDBY):
                return False
            time.sleep(poll_seconds)
        return True

    def _candidates(self, has_collided: bool) -> Iterator[int]:
        while self._own:
            if self._claims.is_free(str(unit := self._own.popleft())):
                yield unit
        left = self._look()
        while left := [hand for hand in left if hand]:
            # The last unit of the worker with the most left, which would reach it latest. Thieves
            # that come at once all choose that one, so the losers scatter.
            if has_collided:
                [hand] = random.choices(left, [len(hand) for hand in left])
                yield hand.pop(random.randrange(len(hand)))
            else:
                yield max(left, key=self._cost).pop()

    def _look(self) -> list[list[int]]:
        self._claims.look()
        return self._free_units()

    def _free_units(self) -> list[list[int]]:
        left = [[unit for unit in hand if self._claims.is_free(str(unit))] for hand in self._hands]
        self._pace.saw(sum(map(self._cost, left)), self._claims.owners)
        return left

    def _cost(self, hand: list[int]) -> int:
        return sum(self._units[unit].cost + 1 for unit in hand)
