"""Runs that end once their question is settled."""

import json

import pytest

from lighteval_batch.driver import arrivals
from lighteval_batch.executors.slurm.submissions import COMPLETE
from tests.support.graded_server import ROWS, grading, served, stops, true_score
from tests.support.tiny_models import save_model

PRECISION = {"goal": "precision", "score": "say|0", "margin": 0.08}


@pytest.fixture
def server(project):
    yield from grading(project)


def asked(server):
    return [(body["model"], body["messages"][-1]["content"]) for body in server.bodies]


def test_a_precise_score_stops_alike_however_it_is_run_and_can_be_finished(project, server):
    project.manifest["stop_early"] = PRECISION
    first = project.run()
    [stopped] = stops(first)
    low, high = stopped["interval"]
    assert low < true_score(70) < high and high - low <= 0.16
    assert len(first.details("say|0")) == stopped["samples"] <= len(server.requests) < ROWS / 1.5
    assert (stopped["goal"], stopped["of"]) == ("precision", ROWS)

    before = len(server.requests)
    again = project.run()
    assert (stops(again), again.computed, len(server.requests)) == ([stopped], 0, before)
    assert not project.files("outputs/runs/*/attempts/*/workers/*")[1:]

    server.seconds = 0
    whole = project.run("stop_early=null")
    assert stops(whole) == [None] and whole.scores["say|0"]["em"] == true_score(70)
    assert len(set(asked(server))) == len(server.requests) == ROWS
    assert stops(project.run()) == [stopped]
    assert stops(project.run("stop_early.seed=1")) != [stopped]
    sharded = project.run("shards=2", f"cache_dir={project.folder}/other")
    assert (stops(sharded), sharded.scores) == ([stopped], first.scores)


@pytest.mark.slow
def test_the_gate_stops_on_a_clear_fail_and_a_clear_pass(project, server):
    server.seconds = 0
    assert project.run(f"output_dir={project.folder}/baseline").code == 0
    project.manifest |= {
        "baseline": {"results": "baseline", "tolerance": 0.05},
        "stop_early": {"goal": "gate", "score": "say|0"},
        "models": [served(server, 45), served(server, 72)],
    }
    finished = project.run()
    failed, passed = stops(finished)
    assert (finished.code, failed["verdict"], passed["verdict"]) == (4, "failed", "passed")
    gates = [comparison["gate"] for comparison in json.loads(finished.stdout)["comparisons"]]
    assert [gate["passed"] for gate in gates] == [False, True]
    assert max(failed["samples"], passed["samples"]) < ROWS / 3

    project.say["prompt"] = "Now: {{ question }}"
    assert "asks it in other words" in project.run().stderr


@pytest.mark.slow
def test_a_race_drops_the_worst_first_and_names_the_best(project, server):
    project.manifest["models"] = [served(server, accuracy) for accuracy in (30, 70, 67)]
    project.manifest["stop_early"] = {"goal": "best", "score": "say|0"}
    worst, best, second = stops(project.run())
    assert [own["verdict"] for own in (worst, best, second)] == ["beaten", "best", "beaten"]
    assert worst["samples"] < second["samples"] == best["samples"] < ROWS
    assert sum(model == "30" for model, _ in asked(server)) < ROWS / 3


@pytest.mark.slow
def test_a_suite_with_seeds_samples_and_a_judge_stops_and_other_tasks_run_whole(project, server):
    project.say["metrics"] = ["em", "judge"]
    project.manifest |= {
        "judge": served(server, "judge"),
        "tasks": [{"task": "say", "as": "outside", "max_samples": 150}],
        "suites": {
            "core": [
                {"task": "say|1", "metric": "judge", "num_fewshot_seeds": 2, "weight": 2},
                {"task": "say", "as": "twice", "metric": "em", "num_samples": 2, "temperature": 1},
            ]
        },
        "stop_early": PRECISION | {"score": "suite:core", "margin": 0.1},
    }
    server.seconds = 0
    finished = project.run()
    [stopped] = stops(finished)
    assert stopped["interval"][0] < true_score(70) < stopped["interval"][1]
    assert (stopped["tasks"], stopped["of"]) == (["say|1", "twice|0"], 2 * ROWS)
    sizes = {name: len(finished.details(name)) for name in ("outside|0", "say|1", "twice|0")}
    assert (sizes["outside|0"], sizes["say|1"] / 2 + sizes["twice|0"]) == (150, stopped["samples"])
    middle = sum(stopped["interval"]) / 2
    assert finished.scores["suite:core"]["score"] == pytest.approx(middle, abs=0.02)


@pytest.mark.slow
def test_an_arrays_tasks_decide_for_themselves(project, server):
    project.manifest["stop_early"] = PRECISION
    [planned] = json.loads(project.run(command="plan").stdout)
    assert project.cli("slurm-task", planned["run"]).code == COMPLETE
    assert len(server.requests) < ROWS / 1.5
    merged = stops(project.run(command="merge"))
    alone = project.run(f"cache_dir={project.folder}/other", command="slurm-task")
    assert (alone.code, stops(alone)) == (COMPLETE, merged) and merged[0]


def test_a_dry_run_gives_the_range(project, server):
    project.manifest["stop_early"] = PRECISION
    printed = project.cli("run", project.save(), "--dry-run").stdout
    assert "100 to 1,200" in printed and "100 to 7,200" in printed


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["stop_early.score=sya|0"], "Did you mean 'say|0'"),
        (["stop_early.score=suite:core"], "There is no suite 'core'"),
        (["stop_early.metric=acc"], "has no score 'acc'"),
        (["stop_early.margin=0"], "needs a margin"),
        (["stop_early={goal: gate, score: say}"], "needs a baseline"),
        (["baseline=somewhere"], "no other can have one"),
        (["tasks=[{task: say, metrics: [chrf]}]"], "not known to be a mean"),
        (["tasks=[{task: say, metrics: [em, f1]}]"], "needs a metric"),
    ],
)
def test_a_question_that_cannot_be_settled_is_refused(project, server, overrides, message):
    project.manifest["stop_early"] = PRECISION
    project.write_rows(5)
    refused = project.run(*overrides, command="plan")
    assert refused.code == 2 and message in refused.stderr


@pytest.mark.slow
def test_watch_races_each_checkpoint_against_the_best_so_far(project, monkeypatch):
    monkeypatch.setattr(arrivals, "SETTLE_SECONDS", 0.01)
    project.write_rows(600)
    for step in 1, 2:
        save_model(project.folder / f"step-{step}", seed=step)
    project.manifest |= {
        "models": [{"model_args": "model_name=step-*,device=cpu"}],
        "tasks": ["pick"],
        "stop_early": {"goal": "best", "score": "pick", "metric": "acc", "margin": 0.9},
    }
    older, newer = stops(project.cli("watch", project.save(), "--until-idle=0", "--json"))
    assert newer is None and (older["verdict"], older["samples"]) == ("beaten", 100)
