"""Keeps a slow worker from starting a unit that would end after all the others' work."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

# Of the average worker's speed. Units' true costs vary too much to tell less from chance.
SLOW = 0.6


class _Sighting(NamedTuple):
    at: float
    free_cost: int
    own_cost: int


class Pace:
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
        """After each unit, and more rarely while it keeps up."""
        seconds = max(self._unit_seconds, self._news_seconds) * (4 if self._keeps_up else 1)
        return self._clock() - self._sightings[-1].at >= seconds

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
        by_all, own = then.free_cost - free_cost, self._own_cost - then.own_cost
        if not (own and self._unit_seconds):
            return
        self._keeps_up, self._rest_from = own * workers >= SLOW * by_all, math.inf
        if not self._keeps_up:
            none_left_at = now + free_cost / by_all * (now - then.at)
            self._rest_from = none_left_at - self._unit_seconds

    def is_resting(self) -> bool:
        """Only once and for a time, since the others may die, or only have had easier units."""
        now = self._clock()
        if self._rest_until is None and now >= self._rest_from:
            self._rest_until = now + 2 * self._unit_seconds
        return self._rest_until is not None and now < self._rest_until
