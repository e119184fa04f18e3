"""Which unit a worker takes next: its own, then those that other workers have not reached."""

import time
from collections.abc import Iterator, Sequence
from itertools import groupby

from lighteval_batch.stages.claims import STANDBY, Claims
from lighteval_batch.stages.records import Unit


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
        self, units: Sequence[Unit], hands: list[list[int]], worker: int, claims: Claims
    ) -> None:
        self._units, self._hands, self._claims = units, hands, claims
        self._own = iter(hands[worker] if worker < len(hands) else [])

    def claimed_units(self) -> Iterator[tuple[int, bool]]:
        """Each unit that this worker gets, and whether it was another's."""
        for unit in self._own:
            if self._claims.take(str(unit)):
                yield unit, False
        while (stolen := self._unit_to_steal()) is not None:
            if self._claims.take(str(stolen)):
                yield stolen, True

    def wait_for_work(self, poll_seconds: float) -> bool:
        """One idle worker stays in case a busy one dies. The others give their GPUs back."""
        claims = self._claims
        while self._unit_to_steal() is None:
            if all(claims.is_done(str(unit)) for hand in self._hands for unit in hand):
                return False
            if not (claims.holds(STANDBY) or claims.take(STANDBY)) and claims.was_seen_alive(
                STANDBY
            ):
                return False
            time.sleep(poll_seconds)
        return True

    def _unit_to_steal(self) -> int | None:
        """The last unit of the worker with the most left, which would reach it latest."""
        self._claims.look()
        left = [[unit for unit in hand if self._claims.is_free(str(unit))] for hand in self._hands]
        fullest = max(left, key=lambda hand: sum(self._units[unit].cost + 1 for unit in hand))
        return fullest[-1] if fullest else None
