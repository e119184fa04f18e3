"""Dealing, claims and stealing, on a clock that the test moves."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lighteval_batch.stages import schedule
from lighteval_batch.stages.claims import STALE_SECONDS, Claims, close_claims
from lighteval_batch.stages.records import Unit
from lighteval_batch.stages.schedule import Schedule, deal_units
from lighteval_batch.storage import Folder

UNITS = [Unit(task="t", cost=10, requests=1) for _ in range(6)]


class Cluster:
    def __init__(self, folder):
        self.folder, self.now, self.alive = folder, 0, []

    def worker(self, index, workers=3):
        claims = Claims(self.folder, str(index), lambda: self.now)
        claims.release_leftovers()
        return claims, Schedule(UNITS, deal_units(UNITS, range(6), workers), index, claims)

    def sleep(self, seconds):
        self.now += seconds
        for claims in self.alive:
            claims.refresh()


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    cluster = Cluster(Folder(str(tmp_path)))
    monkeypatch.setattr(schedule, "time", cluster)
    return cluster


def take_all(claims, own_schedule):
    taken = [unit for unit, _ in own_schedule.claimed_units()]
    for unit in taken:
        claims.finish(str(unit))
    return taken


@given(st.lists(st.integers(0, 100), max_size=40), st.integers(1, 9))
def test_dealing_is_complete_and_even(costs, workers):
    units = [Unit(task=str(i // 3), cost=cost, requests=1) for i, cost in enumerate(costs)]
    hands = deal_units(units, range(len(units)), workers)
    assert sorted(unit for hand in hands for unit in hand) == list(range(len(units)))
    heaviest = max(sum(costs[unit] for unit in hand) for hand in hands)
    assert heaviest <= sum(costs) / workers + max(costs, default=0) + 1


def test_own_units_come_first_and_others_are_taken_from_the_end(cluster):
    assert take_all(*cluster.worker(1)) == [2, 3, 1, 5, 0, 4]
    assert take_all(*cluster.worker(0)) == []


def test_a_dead_workers_unit_is_taken_after_a_minute(cluster):
    next(cluster.worker(0)[1].claimed_units())
    claims, survivor = cluster.worker(1)
    assert 0 not in take_all(claims, survivor)
    assert survivor.wait_for_work(1)
    assert cluster.now == STALE_SECONDS
    assert take_all(claims, survivor) == [0]
    assert not survivor.wait_for_work(1)


def test_a_live_claim_is_left_alone_and_only_one_worker_stands_by(cluster):
    busy, standby = cluster.worker(0)[0], cluster.worker(1)[0]
    assert busy.take("0") and standby.take("standby")
    cluster.alive = [busy, standby]
    claims, idle = cluster.worker(2)
    take_all(claims, idle)
    assert not idle.wait_for_work(STALE_SECONDS)
    assert take_all(claims, idle) == []


def test_a_restarted_worker_resumes_at_once(cluster):
    next(cluster.worker(0)[1].claimed_units())
    assert take_all(*cluster.worker(0))[0] == 0


def test_a_closed_attempt_has_one_file_and_no_work(cluster):
    next(cluster.worker(0)[1].claimed_units())
    close_claims(cluster.folder)
    assert take_all(*cluster.worker(1)) == []
    assert len(cluster.folder.files()) == 1
