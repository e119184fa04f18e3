"""A score's faults are shown wherever the score is, and an unsound one is no plain number."""

import csv
import json
import re

import pytest

from lighteval_batch import DetailsLogger, Doc, Metrics, ModelResponse
from lighteval_batch.analysis.exports.curves import curves
from lighteval_batch.results.latest import results_in
from tests.merge.test_scoring import TASK
from tests.support.mock_server import MockServer, chat

TOLD = "measures the token budget: 4 cut off, 4 with no answer"


@pytest.fixture
def server(project):
    with MockServer() as server:
        model_args = {"model_name": "thinker", "base_url": server.url}
        project.manifest |= {"models": [{"backend": "endpoint", "model_args": model_args}]}
        project.manifest["tasks"] = ["say"]
        yield server


def cut_off_in(rows):
    """A model that is right, except in these rows, where its thought is never closed."""

    def reply(body):
        row = int(body["messages"][-1]["content"][0])
        return chat("<think>Well", "length") if row in rows else chat(f"{2 * row}")

    return reply


def test_a_score_of_the_budget_is_marked_everywhere(project, server):
    server.reply = cut_off_in(range(4))
    printed = project.cli("run", project.save()).stdout
    for row in r"say\|0", "all":
        assert re.search(rf"{row} +em +\[0.6000\] +± 0.1633 +{TOLD}", printed)
    assert project.run().file["summary_tasks"]["say|0"]["unsound"] == {"em": "the token budget"}

    outputs, table, page = (project.folder / name for name in ("outputs", "t.csv", "r.html"))
    first, second = project.files("outputs/results/**/*.json")
    compared = project.cli("compare", first, second).stdout
    assert compared.count("[0.6000]") == compared.count(TOLD) == 2
    [change] = json.loads(project.cli("compare", first, second, "--json").stdout)["changes"]
    assert change["candidate_health"]["counts"] == {"length_limited": 4, "no_answer": 4}

    project.cli("export", outputs, "--to", table)
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert {(row["health"], row["is_sound"]) for row in rows} == {(TOLD, "false")}
    [[point]] = curves(results_in([str(outputs)])).values()
    assert point.values["say|0/em_unsound"] == 0.6 and "say|0/em" not in point.values
    assert point.values["say|0/health/no_answer"] == 4

    project.cli("report", outputs, "--output", page)
    assert TOLD in page.read_text() and "[0.6" in page.read_text()


@pytest.mark.parametrize(("rows", "told"), [([], ""), ([3], "1 cut off, 1 with no answer")])
def test_a_few_faults_stand_beside_a_plain_score(project, server, rows, told):
    server.reply = cut_off_in(rows)
    printed = project.cli("run", project.save()).stdout
    assert re.search(rf"say\|0 +em +[\d.]+ +± [\d.]+ +{told} *\n", printed)
    assert ("Health" in printed) == bool(told)


def test_a_broken_judge_marks_only_its_own_score(project, server):
    project.say["metrics"] = ["judge", "em"]
    server.reply = cut_off_in([])
    with MockServer() as judge:
        judge.reply = lambda body: chat("Hm.")
        model_args = {"model_name": "judge", "base_url": judge.url}
        project.manifest["judge"] = {"backend": "endpoint", "model_args": model_args}
        assert project.run().file["summary_tasks"]["say|0"]["unsound"] == {
            "judge": "a broken judge"
        }


def test_refusals_are_counted(project, server):
    project.model_args["score_refusals"] = True
    server.reply = lambda body: chat("", "content_filter") if "3 and" in str(body) else chat("0")
    assert "1 with no answer, 1 refused" in project.cli("run", project.save()).stdout


def test_rows_that_a_prompt_function_skips_are_counted(project, server):
    server.reply = cut_off_in([])
    own = "metrics, whole = [Metrics.exact_match], prompt\n"
    own += "prompt = lambda row, name: whole(row, name) if row['__index'] == 2 else None"
    project.write("own.py", TASK.format(own))
    project.manifest |= {"custom_tasks": "own.py", "tasks": ["own"]}
    assert "9 skipped" in project.cli("run", project.save()).stdout


def test_a_tasks_own_data_is_neither_counted_as_faults_nor_written_to():
    row = {"timed_out": 5, "no_verdict": "unknown"}
    doc, response = Doc("", ["4"], 0, specific=row), ModelResponse(text=["So 4.", "No idea."])
    scores = Metrics.expr_gold_metric.compute_sample(doc, response)
    assert doc.specific is row and row == {"timed_out": 5, "no_verdict": "unknown"}
    logger = DetailsLogger()
    logger.log("sums|0", doc, response, scores)
    counts = logger._counts["sums|0"]
    assert (counts["timed_out"], counts["no_verdict"], counts["no_answer"]) == (0, 0, 1)
    [detail] = logger.details["sums|0"]
    read = {"extracted_predictions": ["4", None], "extracted_golds": ["4"]}
    assert detail.doc.specific == row | read
