"""A worker's read-ahead, and what it counts."""

import json
import threading

import pytest

from lighteval_batch.plan import model_plan
from lighteval_batch.requests import Answer
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.claims import Claims
from lighteval_batch.runs.units import UnitReader


class Interrupted:
    """Answers three requests in its first process, and the rest in the next."""

    engine = device = "stub"

    def __init__(self):
        self.asked = []

    def answer(self, requests, deliver):
        for request in requests:
            self.asked.append(request.context.tobytes())
            deliver(request, Answer([], text="a", tokens=[1, 2]))
            if len(self.asked) == 3:
                raise RuntimeError("interrupted")

    def close(self):
        pass


@pytest.fixture
def backend(monkeypatch):
    backend = Interrupted()
    monkeypatch.setattr("lighteval_batch.backends.held.load_backend", lambda *_: backend)
    return backend


@pytest.fixture
def plan(project, monkeypatch):
    """Two units of five requests, one for each of two shards."""
    monkeypatch.setattr(model_plan, "MIN_UNIT_COST", 10**6)
    model_args = {
        "model_name": "served",
        "base_url": "http://127.0.0.1:1/v1",
        "check_weights": False,
    }
    project.manifest["models"] = [{"backend": "endpoint", "model_args": model_args}]
    project.manifest["tasks"] = ["say|0", "say|1"]
    project.write_rows(5)
    [plan] = json.loads(project.run("shards=2", command="plan").stdout)
    return plan


def test_another_shard_goes_on_inside_a_begun_unit(project, backend, plan):
    assert [project.cli("work", plan["run"], f"--shard={shard}").code for shard in (0, 1)] == [1, 0]
    assert len(backend.asked) == len(set(backend.asked)) == 10
    first, second = Attempt.at(plan["run"]).statuses()
    assert (first.generated_tokens, second.generated_tokens, first.device) == (6, 14, "stub")
    assert first.prompt_tokens == sum(map(len, backend.asked[:3])) / 4
    assert first.busy_seconds and first.load_seconds


def test_a_unit_is_read_while_it_is_claimed_and_dropped_if_it_is_lost(
    project, backend, plan, monkeypatch
):
    take, requests, was_read = Claims.take, UnitReader.requests, threading.Event()
    rival = Claims(Attempt.at(plan["run"]).claims, "rival")

    def take_after_the_rival(self, names):
        assert was_read.wait(10)
        rival.finish(take(rival, ["0"]))
        return take(self, names)

    monkeypatch.setattr(Claims, "take", take_after_the_rival)
    monkeypatch.setattr(UnitReader, "requests", lambda *args: was_read.set() or requests(*args))
    assert [project.cli("work", plan["run"], "--shard=0").code for _ in range(2)] == [1, 0]
    other_unit = requests(UnitReader(Attempt.at(plan["run"]).run), [1])
    assert backend.asked == [item.request.context.tobytes() for item in other_unit]
