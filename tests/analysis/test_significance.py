"""The statistics of a comparison, against SciPy's own tests and simulated runs."""

import numpy as np
import pytest
from scipy import stats

from benchmarks import gate
from lighteval_batch.analysis.compare import significance


def flipped(down, up, total):
    first = np.array([1.0] * down + [0.0] * (total - down))
    return significance.of_means(
        first, np.array([0.0] * down + [1.0] * up + [0.0] * (total - down - up))
    )


@pytest.mark.parametrize(("down", "up"), [(10, 2), (0, 6), (4, 4), (1, 0)])
def test_mcnemar_is_the_exact_binomial_test(down, up):
    difference = flipped(down, up, 100)
    assert (difference.test, difference.flips) == ("McNemar", (down, up))
    assert difference.value == pytest.approx((up - down) / 100)
    assert difference.p_value() == pytest.approx(stats.binomtest(down, down + up).pvalue)


def test_no_flips_still_leave_an_interval():
    low, high = flipped(0, 0, 50).interval(0.95)
    assert flipped(0, 0, 50).p_value() == 1 and -low == high == pytest.approx(0.0533, abs=1e-4)


def test_the_bootstrap_of_means_agrees_with_a_paired_t_test():
    first, noise = np.random.default_rng(0).normal(size=(2, 80))
    difference, expected = (
        significance.of_means(first, first + noise + 0.3),
        stats.ttest_1samp(noise, -0.3),
    )
    assert difference.p_value() == pytest.approx(expected.pvalue, rel=0.35)
    bounds = np.add(expected.confidence_interval(), 0.3)
    assert difference.interval(0.95) == pytest.approx(tuple(bounds), abs=0.01)


def test_three_samples_that_move_alike_prove_nothing():
    difference = significance.of_means(np.array([0.5, 0.25, 0.75]), np.array([0.25, 0, 0.5]))
    assert difference.p_value() == 0.25 and difference.detectable(0.05) is None


def test_the_errors_of_tasks_with_the_same_samples_do_not_cancel():
    task = flipped(10, 2, 100)
    assert significance.of_average([[(task, 1), (task, 1)]]).error == pytest.approx(task.error)
    assert significance.of_average([[(task, 1)], [(task, 1)]]).error == pytest.approx(
        task.error / 2**0.5
    )


def test_holms_correction():
    assert significance.corrected([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def test_without_a_true_difference_the_gate_rarely_fires_over_57_tasks():
    assert gate.false_alarms(gate.right_or_wrong, runs=150) <= 0.05


@pytest.mark.parametrize("simulation", [gate.right_or_wrong, gate.repeats, gate.corpus])
def test_intervals_cover_at_their_rate(simulation, monkeypatch):
    monkeypatch.setattr(significance, "DRAWS", 100)
    assert 0.91 <= gate.coverage(simulation, runs=300) <= 0.98


def test_the_detectable_difference_is_found_four_times_in_five():
    draws = np.random.default_rng(0)
    size = gate.right_or_wrong(draws, 2000, 0).detectable(0.05)
    found = [gate.right_or_wrong(draws, 2000, -size).p_value() < 0.05 for _ in range(300)]
    assert np.mean(found) == pytest.approx(0.8, abs=0.08)
