"""Bridged tasks stop early as built-in ones do."""

import json

import pytest
import yaml

from tests.support.graded_server import grading, is_right, mean_of_details, served, stops

pytestmark = pytest.mark.bridges
SIZES = {"large": 600, "small": 150}
LIGHTEVAL = """
from lighteval.metrics.metrics import Metrics
from lighteval.tasks.lighteval_task import LightevalTaskConfig
from lighteval.tasks.requests import Doc

prompt = lambda row, _: Doc(row["question"], [row["answer"]], 0)
TASKS_TABLE = [
    LightevalTaskConfig("sums", prompt, "rows.jsonl", "", [Metrics.exact_match], generation_size=6)
]
"""


@pytest.fixture
def server(project):
    for server in grading(project):
        server.seconds = 0
        yield server


def test_an_lm_eval_group_that_weighs_sorted_files_by_size(project, server, monkeypatch):
    monkeypatch.chdir(project.folder)
    for name, size in SIZES.items():
        # The large file starts with all that is hard, and the small one has nothing else.
        numbers = sorted(range(600), key=lambda number: is_right(70, number))[:size]
        rows = [{"question": f"{n} and {n}?", "answer": f" {2 * n}"} for n in numbers]
        data = project.write(f"{name}.jsonl", "\n".join(map(json.dumps, rows)))
        task = {
            "task": name,
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": {"test": str(data)}},
            "test_split": "test",
            "doc_to_text": "question",
            "doc_to_target": "answer",
            "generation_kwargs": {"until": ["\n"], "max_gen_toks": 4},
            "metric_list": [{"metric": "exact_match"}],
        }
        project.write(f"own/{name}.yaml", yaml.safe_dump(task))
    averaged = [{"metric": "exact_match", "weight_by_size": True}]
    group = {"group": "both", "task": [*SIZES], "aggregate_metric_list": averaged}
    project.write("own/both.yaml", yaml.safe_dump(group))
    project.manifest |= {"custom_tasks": ["own"], "tasks": ["lm_eval/both"]}
    key = "lm_eval/both:_average|0"
    full = project.run(f"output_dir={project.folder}/baseline").scores[key]["exact_match"]

    project.manifest["stop_early"] = {"goal": "precision", "score": "lm_eval/both", "margin": 0.08}
    finished = project.run()
    [stopped] = stops(finished)
    assert stopped["score"] == key and stopped["samples"] < 400
    assert stopped["interval"][0] < full < stopped["interval"][1]
    means = [mean_of_details(finished, f"lm_eval/{name}|0", "exact_match") for name in SIZES]
    assert finished.scores[key]["exact_match"] == pytest.approx(0.8 * means[0] + 0.2 * means[1])

    project.manifest |= {"models": [served(server, 30)], "baseline": {"results": "baseline"}}
    project.manifest["stop_early"] = {"goal": "gate", "score": "lm_eval/both"}
    gated = project.run()
    assert (gated.code, stops(gated)[0]["verdict"]) == (4, "failed")


def test_a_lighteval_task(project, server):
    project.write_rows(400)
    project.write("sums.py", LIGHTEVAL)
    project.manifest |= {"custom_tasks": ["sums.py"], "tasks": ["sums|1"]}
    assert project.run(f"output_dir={project.folder}/baseline").code == 0
    project.manifest |= {"models": [served(server, 95)], "baseline": {"results": "baseline"}}
    project.manifest["stop_early"] = {"goal": "gate", "score": "sums|1"}
    finished = project.run()
    [stopped] = stops(finished)
    assert (stopped["verdict"], stopped["samples"]) == ("passed", len(finished.details("sums|1")))
    score = finished.scores["sums|1"]["em"]
    assert score == pytest.approx(mean_of_details(finished, "sums|1", "em"))
