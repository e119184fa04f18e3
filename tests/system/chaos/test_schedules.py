"""CHAOS_SCHEDULES says how many to play, half on each storage. CHAOS_SEED is the first seed."""

import os

import pytest

from tests.system.chaos.schedules import Schedule

pytestmark = pytest.mark.chaos
FIRST = int(os.environ.get("CHAOS_SEED", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("CHAOS_SCHEDULES", 8)))


@pytest.mark.parametrize(("storage", "seed"), [(("local", "s3")[s % 2], s) for s in SEEDS])
def test_the_promises_hold(new_world, clean, storage, seed, record_property):
    world = new_world(storage)
    try:
        Schedule(world, storage, seed).play(clean)
    finally:
        print(*world.history, sep="\n")
        record_property("chaos", [storage, dict(world.fired, schedules=1)])
