"""Dealing, claims and stealing, on a clock that the test moves."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lighteval_batch.runs.claims import STALE_SECONDS, Claims, close_claims
from lighteval_batch.runs.records import Unit
from lighteval_batch.runs.units import deal_units
from lighteval_batch.storage.folder import Folder
from lighteval_batch.work import schedule
from lighteval_batch.work.schedule import Pace, Schedule

UNITS = [Unit(task="t", cost=10, requests=1) for _ in range(6)]


class Cluster:
    def __init__(self, folder):
        self.folder, self.now, self.alive = folder, 0, []

    def worker(self, index, workers=3, units=UNITS, unit_seconds=0):
        claims = Claims(self.folder, str(index), lambda: self.now)
        claims.release_leftovers()
        pace = Pace(1, lambda: self.now)
        pace.unit_took(unit_seconds)
        hands = deal_units(units, range(len(units)), workers)
        return claims, Schedule(units, hands, index, claims, pace)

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
    taken = [unit for [unit] in iter(lambda: own_schedule.claim(0), [])]
    claims.finish([str(unit) for unit in taken])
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
    cluster.worker(0)[1].claim(0)
    claims, survivor = cluster.worker(1)
    assert 0 not in take_all(claims, survivor)
    assert survivor.wait_for_work(1)
    assert cluster.now == STALE_SECONDS
    assert take_all(claims, survivor) == [0]
    assert not survivor.wait_for_work(1)


def test_a_live_claim_is_left_alone_and_only_one_worker_stands_by(cluster):
    busy, standby = cluster.worker(0)[0], cluster.worker(1)[0]
    assert busy.take(["0"]) and standby.take(["standby"])
    cluster.alive = [busy, standby]
    claims, idle = cluster.worker(2)
    take_all(claims, idle)
    assert not idle.wait_for_work(STALE_SECONDS)
    assert take_all(claims, idle) == []


@pytest.fixture
def listings(monkeypatch):
    """Grows by one with each listing of the claims."""
    made, versions = [], Folder.versions
    monkeypatch.setattr(Folder, "versions", lambda self: made.append(self.url) or versions(self))
    return made


def idle_beside_a_standby(cluster):
    busy, standby = cluster.worker(0)[0], cluster.worker(1)[0]
    assert busy.take(["0"]) and standby.take(["standby"])
    claims, idle = cluster.worker(2)
    take_all(claims, idle)
    return standby, claims, idle


def test_an_idle_worker_leaves_after_one_listing_if_the_standby_lives(cluster, listings):
    standby, _, idle = idle_beside_a_standby(cluster)
    cluster.alive = [standby]
    listings.clear()
    assert not idle.wait_for_work(4)
    assert (cluster.now, len(listings)) == (1, 1)


def test_an_idle_worker_outlasts_a_dead_standby(cluster):
    _, claims, idle = idle_beside_a_standby(cluster)
    assert idle.wait_for_work(4)
    assert (cluster.now, take_all(claims, idle)) == (STALE_SECONDS, [0])


def test_an_idle_worker_replaces_a_standby_that_stirs_and_then_leaves(cluster):
    standby, claims, idle = idle_beside_a_standby(cluster)

    def leave():
        standby.refresh()
        standby.release()

    cluster.alive = [SimpleNamespace(refresh=leave)]
    assert idle.wait_for_work(4) and claims.holds("standby")


def test_the_standby_shows_that_it_lives_several_times_a_poll(cluster):
    cluster.worker(0)[1].claim(0)
    (claims, standby), (watcher, _) = cluster.worker(1), cluster.worker(2)
    take_all(claims, standby)
    pulses = set()
    cluster.alive = [SimpleNamespace(refresh=lambda: pulses.add(watcher.pulse("standby")))]
    assert standby.wait_for_work(STALE_SECONDS)
    assert len(pulses) == schedule.PAUSES_PER_POLL


@pytest.mark.parametrize(
    ("units", "seconds_later", "listed"), [(UNITS, 0, 0), (UNITS, 1, 1), (UNITS * 3, 0, 1)]
)
def test_a_thief_lists_the_claims_unless_it_has_just_seen_few_free(
    cluster, listings, units, seconds_later, listed
):
    _, thief = cluster.worker(3, units=units)
    cluster.worker(0, units=units)[1].claim(10 * len(units) - 10)
    cluster.sleep(seconds_later)
    listings.clear()
    assert len(thief.claim(10**9)) == 1
    assert len(listings) == listed


def test_a_worker_knows_its_next_units_and_when_it_must_steal(cluster):
    _, own = cluster.worker(1)
    assert (own.upcoming(0), own.upcoming(25)) == ([2], [2, 3])
    assert [own.must_steal(cost) for cost in (0, 20, 21)] == [False, False, True]
    assert own.claim(20) == [2, 3] and own.must_steal(0)


def test_a_restarted_worker_resumes_at_once(cluster):
    cluster.worker(0)[1].claim(0)
    assert take_all(*cluster.worker(0))[0] == 0


def test_a_closed_attempt_has_one_file_and_no_work(cluster):
    cluster.worker(0)[1].claim(0)
    close_claims(cluster.folder)
    assert take_all(*cluster.worker(1)) == []
    assert len(cluster.folder.files()) == 1


def test_units_are_claimed_together_up_to_a_cost(cluster):
    assert cluster.worker(1)[1].claim(25) == [2, 3, 1]


def test_a_unit_is_claimed_once_however_much_is_asked_for(cluster):
    assert cluster.worker(0, workers=1)[1].claim(10**9) == [0, 1, 2, 3, 4, 5]


def test_an_old_listing_makes_no_claim_stale(cluster):
    thief, _ = cluster.worker(0)
    thief.take(["2"])
    owner, _ = cluster.worker(1)
    cluster.alive = [thief]
    cluster.sleep(2 * STALE_SECONDS)
    assert not owner.is_free("2")


def test_a_slow_standby_does_not_rest_when_a_worker_dies(cluster):
    claims, slow = cluster.worker(0, workers=2, units=UNITS * 3, unit_seconds=10)
    claims.finish([str(unit) for unit in slow.claim(0)])
    cluster.worker(1, workers=2, units=UNITS * 3)[1].claim(10**9)
    cluster.sleep(10)
    assert slow.wait_for_work(1) and slow.claim(0)
    assert cluster.now == 10 + STALE_SECONDS


def test_only_one_worker_takes_over_a_released_claim_and_it_knows(cluster):
    (first, _), (unaware, _) = cluster.worker(0), cluster.worker(1)
    assert first.take(["0"]) and not first.was_taken_over("0")
    first.release()
    (quick, _), (tardy, _) = cluster.worker(2), cluster.worker(3)
    assert not unaware.take(["0"])
    assert quick.take(["0"]) and quick.was_taken_over("0")
    assert not tardy.take(["0"])


def test_a_failed_unit_is_reopened_for_every_worker(cluster):
    (failing, _), (restarted, _) = cluster.worker(0), cluster.worker(1)
    failing.finish(failing.take(["0"]), failed=True)
    for claims in failing, restarted:
        claims.look()
        assert claims.is_done("0")
    restarted.reopen_failed()
    failing.look()
    assert restarted.is_free("0") and failing.take(["0"])


@pytest.mark.parametrize(("by_the_other", "rests"), [(1, False), (15, True)])
def test_a_slow_worker_leaves_the_last_units_to_others_but_not_for_ever(
    cluster, by_the_other, rests
):
    _, slow = cluster.worker(0, workers=2, units=UNITS * 3, unit_seconds=10)
    assert slow.claim(0) and cluster.worker(1, workers=2, units=UNITS * 3)[1].claim(
        10 * by_the_other
    )
    cluster.sleep(10)
    assert bool(slow.claim(0)) != rests
    assert slow.wait_for_work(1) and slow.claim(0)
    assert cluster.now == (30 if rests else 10)
