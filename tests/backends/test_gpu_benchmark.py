"""The benchmark of `make test-gpu`, on a CPU and a tiny model."""

from dataclasses import replace

import pytest

from benchmarks.gpu import __main__ as benchmark
from benchmarks.gpu.workloads import WORKLOADS
from lighteval_batch.backends.transformers.branches import Choice

SMALL = {
    "arc_easy": WORKLOADS["arc_easy"],
    "many_samples": replace(WORKLOADS["many_samples"], question=40, answers=3, answer=4),
}


@pytest.fixture(autouse=True)
def small_workloads(monkeypatch):
    monkeypatch.setattr(benchmark, "WORKLOADS", SMALL)


@pytest.mark.slow
def test_each_workload_gets_a_row_with_a_baseline(capsys):
    benchmark.main(["--shapes", "tiny"])
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| tiny")]
    rows = [dict(zip(benchmark.COLUMNS, line[2:-2].split(" | "), strict=True)) for line in lines]
    assert [(row["Workload"], row["Requests"]) for row in rows] == [
        ("`arc_easy`", "1"),
        ("`many_samples`", "3"),
    ]
    assert all(row["transformers"].endswith("×") and row["Error"] == "0.000" for row in rows)


@pytest.mark.slow
def test_wrong_log_probabilities_fail_it(monkeypatch):
    record, measure = Choice.record, benchmark.answer

    def answer_wrongly(*arguments):
        monkeypatch.setattr(Choice, "record", lambda c, p, g: record(c, [x - 1 for x in p], g))
        return measure(*arguments)

    monkeypatch.setattr(benchmark, "answer", answer_wrongly)
    with pytest.raises(ValueError, match="Log-probabilities are wrong"):
        benchmark.main(["--shapes", "tiny", "--no-baselines"])
