"""Stopping early in races, by stages, and beside trouble."""

import json
import os
from collections import Counter

import pytest

from lighteval_batch.runs.attempt import Attempt
from tests.support.graded_server import grading, mean_of_details, served, stops
from tests.support.tiny_models import save_model

pytestmark = pytest.mark.slow
ROWS = 400
PRECISION = {"goal": "precision", "score": "say|0", "margin": 0.1}
BEST = {"goal": "best", "score": "say|0"}


@pytest.fixture
def server(project):
    yield from grading(project, ROWS, seconds=0)


def verdicts(finished):
    return [stopped and stopped["verdict"] for stopped in stops(finished)]


def work(project):
    return project.cli("work", project.save(), "--shard=0")


def test_the_stages_by_hand_stop_where_a_run_does_and_status_says_so(project, server):
    project.manifest["stop_early"] = PRECISION
    assert project.run(command="plan").code == 0
    assert project.run(command="merge").code == 3
    assert work(project).code == 0
    merged = project.run(command="merge")
    assert stops(merged)[0]["samples"] == len(merged.details("say|0")) == 100
    assert merged.scores["say|0"]["em"] == pytest.approx(mean_of_details(merged, "say|0", "em"))
    assert "100 of 400" in json.loads(project.run(command="status").stdout)[0]["reason"]
    assert stops(project.run()) == stops(merged)


def test_merge_stops_on_answers_that_another_run_gave_but_waits_for_other_tasks(project, server):
    project.manifest["tasks"] = ["say", {"task": "say|1", "as": "outside", "max_samples": 5}]
    project.manifest["stop_early"] = PRECISION
    assert project.run(command="plan").code == 0
    assert project.run("name=other", "stop_early=null", "tasks=[say]").code == 0
    assert project.run(command="merge").code == 3
    assert not project.files("outputs/runs/*/attempts/*/decision.json")
    assert project.run("name=other", "stop_early=null").code == 0
    assert stops(project.run(command="merge"))[0]["samples"] == 100


def test_a_race_has_one_winner_although_a_decision_cannot_be_stored(project, server, monkeypatch):
    project.manifest["models"] = [served(server, 80), served(server, 30)]
    project.manifest["stop_early"] = BEST
    decide, failures = Attempt.decide, [OSError("The disk is full")]

    def fail_once(attempt, decision):
        if attempt.model.name == "30" and failures:
            raise failures.pop()
        decide(attempt, decision)

    monkeypatch.setattr(Attempt, "decide", fail_once)
    assert (verdicts(project.run()), failures) == (["best", "beaten"], [])


@pytest.mark.parametrize(("cached", "other"), [(80, 30), (30, 80)])
def test_a_cached_model_races_like_any_other(project, server, cached, other):
    project.manifest["models"] = [served(server, cached)]
    assert project.run().code == 0
    project.manifest |= {"models": [served(server, 80), served(server, 30)], "stop_early": BEST}
    server.seconds = 0.02
    finished = project.run()
    assert verdicts(finished) == ["best", "beaten"]
    assert [stopped["samples"] for stopped in stops(finished)] == [100, 100]
    asked = Counter(body["model"] for body in server.bodies)
    assert asked[str(cached)] == ROWS > asked[str(other)]


@pytest.mark.parametrize("place", [0, 1])
def test_a_broken_model_leaves_the_race_undecided(project, server, place):
    graded = server.reply
    refusal = 400, {"error": {"message": "No such model"}}, {}
    server.reply = lambda body: refusal if body["model"] == "0" else graded(body)
    models = [served(server, 80)]
    models.insert(place, served(server, 0))
    project.manifest |= {"models": models, "stop_early": BEST}
    finished = project.run()
    assert (finished.code, stops(finished)) == (3, [None])
    [whole] = json.loads(finished.stdout)["models"]
    assert whole["results"]["summary_general"]["requests"] == ROWS


def test_prune_keeps_the_rivals_of_an_undecided_attempt(project, server):
    project.manifest |= {"models": [served(server, 80), served(server, 30)], "stop_early": BEST}
    project.manifest["shards"] = 2
    project.manifest["models"][1]["shards"] = 1  # so that they share no queue
    assert project.run(command="plan").code == 0
    live, rival = (path.parent for path in project.files("outputs/runs/*/attempts/*/attempt.json"))
    assert project.run(command="plan").code == 0
    for path in project.files("outputs/runs/**/*"):
        if not path.is_relative_to(live):
            os.utime(path, (0, 0))
    assert project.cli("prune", project.save()).code == 0
    assert (rival / "attempt.json").exists()


@pytest.mark.parametrize("shards", [1, 2])
def test_checkpoints_race_on_one_engine(project, shards):
    rows = 6000
    project.write_rows(rows)
    for step in 1, 2, 3:
        save_model(project.folder / f"step-{step}", seed=step)
    project.manifest |= {
        "models": [{"model_args": "model_name=step-*,device=cpu"}],
        "tasks": ["pick"],
        "shards": shards,
        "stop_early": {"goal": "best", "score": "pick", "metric": "acc", "margin": 0.3},
    }
    finished = project.run()
    assert verdicts(finished).count("best") == 1 and None not in verdicts(finished)
    files = project.files("outputs/runs/*/attempts/*/workers/*")
    reports = [json.loads(path.read_text()) for path in files]
    starts = Counter(r["shard"] for r in reports if r["device"] and not r["is_warm"])
    assert set(starts.values()) == {1}
    assert sum(report["answered"] for report in reports) < rows / 2
