"""The statistics of stopping early. `benchmarks/stopping` has many more such replays."""

import hashlib
import math
from itertools import pairwise

import numpy as np
import pytest

from benchmarks.stopping.exact import worst_risks
from benchmarks.stopping.replay import Gate, Replays, percentages
from benchmarks.stopping.worst_cases import CASES, Trial
from lighteval_batch.analysis.compare import significance
from lighteval_batch.metrics.sequential import (
    Design,
    gate_verdict,
    interval,
    is_beaten,
    is_precise,
    race,
    row_order,
)
from lighteval_batch.metrics.sequential.bounds import boundary

ONE_TASK = Design([1], [5000])


def model(accuracy, seed=0, size=5000):
    """Models of one seed are right on the same rows, as far as their accuracies allow."""
    return (np.random.default_rng(seed).random(size) < accuracy) * 1.0


def drawn(values, round_=0):
    return [values[: ONE_TASK.counts[round_][0]]]


def verdict(values, baseline, design=ONE_TASK, **rules):
    defaults = {"tolerance": 0, "gate_confidence": 0.95, "tests": 1, "confidence": 0.95}
    return gate_verdict(design, values, baseline, **defaults | rules)


# The order and the rounds


def test_the_order_is_that_of_splitmix64_in_plain_integers():
    state, keys = int.from_bytes(hashlib.sha256(b"7:arc:easy|0").digest()[:8]), []
    for _ in range(500):
        key = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        key = (key ^ key >> 27) * 0x94D049BB133111EB % 2**64
        keys.append(key ^ key >> 31)
        state = (state + 0x9E3779B97F4A7C15) % 2**64
    assert row_order("arc:easy|0", 500, 7).tolist() == sorted(range(500), key=keys.__getitem__)


def test_orders_are_uniform_and_unrelated_between_tasks():
    pairs = [4 * row_order("a", 4, seed)[0] + row_order("b", 4, seed)[0] for seed in range(1600)]
    assert ((np.bincount(pairs, minlength=16) - 100) ** 2 / 100).sum() < 38  # chi-squared, at 0.1%


@pytest.mark.parametrize(
    ("weights", "sizes"),
    [
        ([1], [1]),
        ([1], [105]),
        ([1], [10**6]),
        ([0.9, 0.1], [3, 5000]),
        ([0.5, 0.5, 0], [1, 800, 800]),
        ([1, 0], [20, 5000]),
        ([1 / 300] * 300, [40] * 300),
    ],
)
def test_rounds_grow_to_the_whole_and_each_tells_more(weights, sizes):
    design = Design(weights, sizes)
    assert design.counts[-1] == tuple(sizes)
    assert (np.array(design.counts[0]) >= np.minimum(sizes, 2)).all()
    assert (np.diff(design.counts, axis=0) >= 0).all()
    assert all(old > new for old, new in pairwise([*design.variances, 0]))


def test_rounds_go_by_weight_and_pass_on_what_a_task_has_no_rows_for():
    assert ONE_TASK.counts[:3] == [(100,), (150,), (225,)]
    assert Design([0.5, 0.4, 0.1], [10, 900, 900]).counts[0] == (10, 72, 18)


# The boundary and the interval


@pytest.mark.parametrize(("looks", "published"), [(1, 1.960), (2, 2.178), (5, 2.413), (10, 2.555)])
def test_the_boundary_is_pococks_for_equal_steps(looks, published):
    variances = tuple(1 / look for look in range(1, looks + 1))
    assert boundary(variances, 0.025) == pytest.approx(published, abs=0.001)


def test_the_boundary_for_many_rounds_and_a_tiny_risk_is_below_bonferronis():
    assert 5.9 < boundary(tuple(0.8**look for look in range(60)), 1e-8) < 6.28


@pytest.mark.parametrize(("size", "confidence"), [(130, 0.5), (300, 0.95), (400, 0.9999)])
def test_the_exact_chance_of_a_miss_is_within_the_promise_at_every_accuracy(size, confidence):
    risks = np.array(worst_risks(size, confidence, (0.05, 0.1))) / (1 - confidence)
    assert (risks > 0.05).all() and (risks <= 1).all()


def test_the_interval_of_all_rows_is_the_weighted_score():
    values = [np.array([1, 0, 0, 0]), np.array([7.0])]
    assert interval(Design([0.8, 0.2], [4, 1]), values, 0.95) == pytest.approx((1.6, 1.6))


def test_the_interval_follows_the_sign_and_the_scale():
    values = model(0.1)
    low, high = interval(ONE_TASK, drawn(values), 0.95)
    assert interval(ONE_TASK, drawn(-100 * values), 0.95) == pytest.approx(
        (-100 * high, -100 * low)
    )


def test_where_all_values_are_0_the_scale_is_that_of_the_model_beside():
    zeros = drawn(np.zeros(5000))
    low, high = interval(ONE_TASK, zeros, 0.95, beside=[model(0.5)])
    assert low == 0 and 0.03 < high < 0.1
    assert interval(ONE_TASK, zeros, 0.95) == (-high, high)
    scaled = interval(ONE_TASK, zeros, 0.95, beside=[-100 * model(0.5)])
    assert scaled == pytest.approx((-100 * high, 0))


# Decisions


def test_a_score_is_precise_at_about_the_textbooks_size():
    share, *_ = percentages(Replays(ONE_TASK, range(5)).precision(model(0.5), 0.03))
    assert 1 < share * 50 / (1 / (1 / 5000 + (0.03 / 0.98) ** 2)) < 1.4


def test_a_clear_gate_is_settled_in_the_first_round():
    baseline = [model(0.6)]
    assert verdict(drawn(model(0.2)), baseline) is False
    assert verdict(drawn(model(0.9)), baseline) is True
    assert verdict(drawn(model(0.6)), baseline) is None
    assert verdict(drawn(model(0.6)), baseline, tolerance=0.1) is True


@pytest.mark.parametrize("is_binary", [True, False])
@pytest.mark.parametrize("sizes", [(60,), (8, 40), (20, 30, 25)])
def test_with_all_rows_no_verdict_differs_from_the_full_gates(sizes, is_binary):
    """Whatever the other scores are, which move the line between Holm's first step and its last."""
    design = Design([1 / len(sizes)] * len(sizes), sizes)
    runs, draws, verdicts = Replays(design, range(0)), np.random.default_rng(0), set()
    for drop in np.linspace(-0.1, 0.8, 19):
        pair = [draws.binomial(4, chance, sum(sizes)) / 4 for chance in (0.9, 0.9 - drop)]
        pair = np.round(pair) if is_binary else pair
        baseline, values = (np.split(own, np.cumsum(sizes)[:-1]) for own in pair)
        verdicts.add(early := verdict(values, baseline, design, tests=3, gate_confidence=0.8))
        for others in (0, 0), (1, 1):
            assert early in (None, runs.passes(*pair, Gate(0, others, 0.8)))
    assert {True, False} <= verdicts


def test_tasks_that_share_their_samples_are_no_more_evidence_than_one():
    baseline, values = np.repeat([[1.0, 0, 1], [0, 1, 1]], [30, 18, 152], axis=1)
    copies = [(significance.of_means(baseline, values), 0.25)] * 4
    assert significance.of_average([copies]).p_value() > 0.05
    arguments = [values] * 4, [baseline] * 4, Design([0.25] * 4, [200] * 4)
    assert verdict(*arguments) is False
    assert verdict(*arguments, sharing=4) is None


def test_a_drop_of_exactly_the_tolerance_passes():
    baseline, values = [np.ones(100)], [(np.arange(100) >= 30) * 1.0]
    assert verdict(values, baseline, Design([1], [100]), tolerance=0.3) is True
    assert verdict(values, baseline, Design([1], [100]), tolerance=0.29) is False


def test_a_challenger_is_beaten_once_it_cannot_gain_the_margin():
    incumbent = [model(0.6)]
    assert is_beaten(ONE_TASK, drawn(model(0.3)), incumbent, 0, 0.95)
    assert not is_beaten(ONE_TASK, drawn(model(0.6), -2), incumbent, 0, 0.95)
    assert is_beaten(ONE_TASK, drawn(model(0.6), -2), incumbent, 0.01, 0.95)


def raced(accuracies, round_, margin=0):
    values = {key: drawn(model(accuracy), round_) for key, accuracy in accuracies.items()}
    return race(ONE_TASK, values, 5, margin, 0.95)


def test_a_race_drops_the_beaten_and_ends_with_all_the_rest():
    accuracies = {4: 0.6, 2: 0.6, 0: 0.1}
    assert raced(accuracies, 0) == {0: "beaten"}
    ended = {0: "beaten", 2: "best", 4: "close"}
    assert raced(accuracies, 0, margin=0.2) == raced(accuracies, -1) == ended
    assert raced({3: 0.5}, 0) == {3: "best"}


def test_no_model_leaves_as_close_to_a_leader_that_may_yet_lose():
    twin, rival = drawn(model(0.5), 2), drawn(model(0.48, seed=1), 2)
    assert race(ONE_TASK, {0: twin, 1: twin}, 3, 0.07, 0.95) == {0: "best", 1: "close"}
    assert race(ONE_TASK, {0: twin, 1: twin, 2: rival}, 3, 0.07, 0.95) == {}


@pytest.mark.parametrize("undefined", [math.nan, math.inf])
def test_an_undefined_value_stops_nothing(undefined):
    good, poor = model(0.9), model(0.1)
    poor[3] = undefined
    assert not is_precise(ONE_TASK, drawn(poor), 0.5, 0.95)
    assert np.isnan(interval(ONE_TASK, drawn(poor), 0.95)).all()
    assert verdict(drawn(poor), [good]) is verdict(drawn(good), [poor]) is None
    assert not is_beaten(ONE_TASK, drawn(poor), [good], 0, 0.95)
    assert race(ONE_TASK, {0: drawn(poor), 1: drawn(good)}, 2, 0, 0.95) == {}
    assert race(ONE_TASK, {0: [poor], 1: [good]}, 2, 0, 0.95) == {0: "beaten", 1: "best"}


def test_values_that_are_all_equal_hide_their_scale_and_stop_nothing():
    zeros = np.zeros(5000)
    assert not is_precise(ONE_TASK, drawn(zeros), 0.5, 0.95)
    assert verdict(drawn(zeros), [zeros], tolerance=0.5) is None
    assert race(ONE_TASK, {0: drawn(zeros), 1: drawn(zeros)}, 2, 0.5, 0.95) == {}


@pytest.mark.parametrize("case", ["Near-twins", "57 small tasks", "Skewed, 0 to 100"])
def test_on_the_line_few_replays_are_wrong(case):
    """At a low confidence, so that few replays tell."""
    trial = Trial(CASES[case], replays=80, seed=0, confidence=0.7)
    runs, [rival, *_] = trial.runs, trial.behind(trial.margin)
    for outcomes in (
        runs.gate(trial.model, rival, Gate(trial.margin)),
        runs.challenge(rival, trial.model, trial.margin),
        runs.race([rival, trial.model], trial.margin),
        runs.precision(trial.model, 2 * trial.margin),
    ):
        share, wrong, outside = percentages(outcomes)
        assert share < 100 and wrong <= 30 and outside <= 30
