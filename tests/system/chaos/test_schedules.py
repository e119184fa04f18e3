"""CHAOS_SCHEDULES says how many to play, half on each storage. CHAOS_SEED is the first seed.

For every four, one more is played with `stop_early`.
"""

import os

import pytest

from tests.system.chaos.schedules import Schedule
from tests.system.chaos.world import STOPPING

pytestmark = pytest.mark.chaos
FIRST = int(os.environ.get("CHAOS_SEED", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("CHAOS_SCHEDULES", 8)))


def with_storage(seeds):
    return [(("local", "s3")[seed % 2], seed) for seed in seeds]


@pytest.fixture
def play(new_world, record_property):
    def play(clean, storage, *arguments):
        world = new_world(storage)
        try:
            Schedule(world, storage, *arguments).play(clean)
        finally:
            print(*world.history, sep="\n")
            record_property("chaos", [storage, dict(world.fired, schedules=1)])

    return play


@pytest.mark.parametrize(("storage", "seed"), with_storage(SEEDS))
def test_the_promises_hold(play, clean, storage, seed):
    play(clean, storage, seed)


@pytest.mark.parametrize(("storage", "seed"), with_storage(SEEDS[: len(SEEDS) // 4]))
def test_a_run_stops_where_the_clean_one_does(play, clean_stops, storage, seed):
    is_race_first = seed % 4 in (0, 3)  # so each goal comes on each storage
    play(clean_stops, storage, seed, sorted(STOPPING, reverse=is_race_first))
