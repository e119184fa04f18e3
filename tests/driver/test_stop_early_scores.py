"""The kinds of score that a run can stop on, and the gates that it can stop for."""

import json
from statistics import fmean

import pytest

from tests.support.graded_server import grading, mean_of_details, served, stops
from tests.support.mock_server import chat

pytestmark = pytest.mark.slow
ROWS = 400
GATE = {"goal": "gate", "score": "say|0"}
ERRORS = """
import numpy as np
from lighteval_batch import Doc, LightevalTaskConfig, SampleLevelMetric, SamplingMethod

def is_wrong(doc, model_response, **_):
    return float("wrong" in model_response.text[0])

errors = SampleLevelMetric(
    metric_name="errors", higher_is_better=False, category=SamplingMethod.GENERATIVE,
    sample_level_fn=is_wrong, corpus_level_fn=np.mean,
)
prompt = lambda row, _: Doc(row["question"], [row["answer"]], 0)
TASKS_TABLE = [LightevalTaskConfig("slips", prompt, "rows.jsonl", "", [errors], generation_size=6)]
"""


@pytest.fixture
def server(project):
    yield from grading(project, ROWS, seconds=0)


def rewrite_rows(project, change, name="rows.jsonl"):
    rows = map(json.loads, (project.folder / "rows.jsonl").read_text().splitlines())
    changed = filter(None, (change(number, row) for number, row in enumerate(rows)))
    project.write(name, "\n".join(map(json.dumps, changed)))


def make_baseline(project):
    assert project.run(f"output_dir={project.folder}/baseline").code == 0
    project.manifest |= {"baseline": {"results": "baseline"}, "stop_early": GATE}


def test_a_groups_scores_and_those_by_a_column_are_of_its_details(project, server):
    rewrite_rows(project, lambda n, row: row | {"level": n % 3 if n else "rare"})
    rewrite_rows(project, lambda n, row: n < 30 and row, "small.jsonl")
    project.say |= {"dataset": "{{ subset }}.jsonl", "subset": ["rows", "small"]}
    project.say["scores_by"] = "level"
    project.manifest["stop_early"] = {"goal": "precision", "score": "say", "margin": 0.08}
    finished = project.run()
    [stopped] = stops(finished)
    assert (stopped["score"], stopped["tasks"]) == ("say:_average|0", ["say:rows|0"])
    means = [mean_of_details(finished, f"say:{own}|0", "em") for own in ("rows", "small")]
    assert finished.scores["say:_average|0"]["em"] == pytest.approx(fmean(means))
    assert stopped["interval"][0] < fmean(means) < stopped["interval"][1]
    rows = finished.details("say:rows|0")
    level = [row["metric"]["em"] for row in rows if int(row["doc"]["id"]) % 3 == 1]
    assert finished.scores["say:rows[level=1]|0"]["em"] == pytest.approx(fmean(level))


def test_a_built_in_group_takes_some_of_every_subject(project, server, shared):
    server.reply = lambda _: chat("A")
    project.manifest |= {
        "tasks": ["mmlu|0"],
        "max_samples": 20,
        "datasets_dir": str(shared / "data/hub"),
        "stop_early": {"goal": "precision", "score": "mmlu|0", "metric": "em", "margin": 0.08},
    }
    finished = project.run()
    [stopped] = stops(finished)
    assert stopped["score"] == "mmlu:_average|0" and stopped["samples"] < stopped["of"] / 2
    means = [mean_of_details(finished, task, "em") for task in stopped["tasks"]]
    assert len(means) == stopped["of"] / 20 > 1
    assert finished.scores[stopped["score"]]["em"] == pytest.approx(fmean(means))


def test_the_lowest_wins_where_lower_is_better(project, server):
    project.write("slips.py", ERRORS)
    project.manifest |= {
        "custom_tasks": ["slips.py"],
        "tasks": ["slips"],
        "models": [served(server, 80), served(server, 30)],
        "stop_early": {"goal": "best", "score": "slips"},
    }
    finished = project.run()
    best, worst = stops(finished)
    assert (best["verdict"], worst["verdict"]) == ("best", "beaten")
    score = finished.scores["slips|0"]["errors"]
    assert score == pytest.approx(mean_of_details(finished, "slips|0", "errors"))
    assert 0 < best["interval"][0] < score < best["interval"][1] < worst["interval"][0]


def test_a_task_outside_the_score_is_gated_as_usual(project, server):
    rewrite_rows(project, lambda n, row: row | {"level": n % 2})
    project.say["scores_by"] = "level"
    project.manifest["tasks"] = ["say", {"task": "say|1", "as": "outside", "max_samples": 60}]
    make_baseline(project)
    # A model that is better on the score, and worse with a shot.
    graded = server.reply
    server.reply = lambda body: graded(body | {"model": "0" if str(body).count("?") > 1 else "95"})
    project.manifest["models"] = [served(server, 91)]
    failed = project.run()
    assert (failed.code, stops(failed)[0]["verdict"]) == (4, "passed")
    [comparison] = json.loads(failed.stdout)["comparisons"]
    worse = "outside|1 em, outside[level=0]|1 em, outside[level=1]|1 em"
    assert comparison["gate"]["reasons"] == [f"Significantly worse: {worse}."]


def test_a_gate_passes_although_no_task_outside_the_score_can_be_tested(project, server):
    project.manifest["tasks"] = ["say", {"task": "say", "as": "outside", "max_samples": 1}]
    make_baseline(project)
    project.manifest["models"] = [served(server, 95)]
    assert project.run("stop_early=null").code == 0
    finished = project.run()
    assert (finished.code, stops(finished)[0]["verdict"]) == (0, "passed"), finished.stderr


def test_a_baseline_that_the_full_gate_would_refuse_is_refused_in_plan(project, server):
    project.write_rows(20)
    project.manifest["tasks"] = ["say|1"]
    make_baseline(project)
    project.manifest["stop_early"] = GATE | {"score": "say|1"}
    project.manifest["models"] = [served(server, 90)]
    assert project.run(command="plan").code == 0

    def refusal(**changes):
        before, project.say = project.say, project.say | changes
        refused, project.say = project.run(command="plan"), before
        assert refused.code == 2
        return refused.stderr

    assert "the shots differ" in refusal(few_shots_select="sequential")
    assert "its versions are 0 and 2" in refusal(version=2)
    rewrite_rows(project, lambda n, row: row | {"answer": " 0"} if n == 7 else row)
    assert "differ in 1 samples, such as row 7" in refusal()
    assert project.run("baseline.common_samples=true", command="plan").code == 0
