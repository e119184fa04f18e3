"""`prompts` and `score`, for generations that are made elsewhere."""

import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture(autouse=True)
def one_task(project):
    project.manifest["tasks"] = ["say|0"]
    project.write_rows(4)


def right(**changes):
    """The right answers, with other cells in some rows."""
    return [{"row": n, "text": str(2 * n)} | changes.get(f"row{n}", {}) for n in range(4)]


def prompts(project, *flags):
    finished = project.cli("prompts", project.save(), *flags)
    assert finished.code == 0, finished.stderr
    return list(map(json.loads, finished.stdout.splitlines()))


def score(project, rows, *flags):
    file = project.write("agent.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    return project.cli("score", project.save(), file, "--json", *flags)


def test_a_runs_own_answers_get_its_scores_and_never_enter_its_cache(project):
    project.manifest["tasks"] = [{"task": "say|1", "num_fewshot_seeds": 2, "metrics": ["f1"]}]
    assert score(project, [row | {"text": "x"} for row in prompts(project)], "--name=tiny").models
    assert not project.files("cache/**/*") and not project.files("outputs/runs/**/*")
    run = project.run()
    assert run.computed > 0 and ["x"] not in run.responses("say|1", "text")

    replies = {
        row["model_response"]["input"]: row["model_response"] for row in run.details("say|1")
    }
    rows = [
        row | {"text": reply["text"], "finish_reason": reply["finish_reasons"]}
        for row in prompts(project)
        for reply in [replies[row["prompt"]]]
    ]
    scored = score(project, rows[::-1])
    assert scored.scores == run.scores and scored.models[0]["model_name"] == "agent"
    for field in "input", "text", "text_post_processed", "finish_reasons":
        assert scored.responses("say|1", field) == run.responses("say|1", field)
    for count in "samples", "answers", "length_limited", "no_answer":
        assert scored.file["summary_general"][count] == run.file["summary_general"][count]
    urls = [finished.models[0]["results_url"] for finished in (run, scored)]
    assert project.cli("compare", *urls).code == 0
    assert "'variant'" in score(project, right()).stderr


def test_thoughts_stops_and_health(project):
    project.manifest["tasks"] = [{"task": "say|0", "stop": ["!"]}]
    rows = right(
        row0={"text": "<think>1!</think>0! 7", "finish_reason": "length"},
        row1={"text": "2", "prompt": "1 and 1? <think>", "finish_reason": "MAX_TOKENS"},
        row2={"Finish_Reason": "content_filter", "text": None},
        row3={"row": 3.0, "text": 6, "task": "say", "finish_reason": None},
    )
    scored = score(project, rows, "--step=7", "--set=exports=[" + str(project.folder / "a.csv]"))
    by_row = {row["doc"]["id"]: row["metric"]["em"] for row in scored.details("say|0")}
    assert by_row == {"0": 1, "1": 0, "2": 0, "3": 1}
    summary = scored.file["summary_tasks"]["say|0"]
    counts = {"length_limited": 1, "cut_before_answer": 1, "refused": 1, "no_answer": 2}
    assert summary.items() >= counts.items() and summary["unsound"] == {"em": "the token budget"}
    assert '"agent@step7",7,"say|0"' in (project.folder / "a.csv").read_text()


def test_parquet_with_several_answers_needs_no_model_and_no_torch(project):
    del project.manifest["models"]
    project.manifest["tasks"] = [{"task": "say|0", "num_samples": 2}]
    rows = [{"id": n, "reply": [str(2 * n), "6"]} for n in range(4)]
    files = [project.folder / f"{part}.parquet" for part in "ab"]
    for file, part in zip(files, (rows[:1], rows[1:]), strict=True):
        pq.write_table(pa.Table.from_pylist(part), file)
    program = (
        "import sys; sys.modules['torch'] = sys.modules['transformers'] = None\n"
        "from lighteval_batch.cli.main import main; sys.exit(main())"
    )
    flags = "--row-column=id", "--text-column=reply", "--json"
    command = [sys.executable, "-c", program, "score", project.save(), *files, *flags]
    [model] = json.loads(subprocess.check_output(command))["models"]
    assert model["results"]["results"]["say|0"]["em"] == 5 / 8


def test_a_suite_of_derived_tasks_is_scored(project):
    project.manifest["tasks"] = None
    project.manifest["suites"] = {
        "core": [{"task": "say", "metric": "f1", "weight": 3}, {"task": "say", "as": "told"}]
    }
    assert [row["task"] for row in prompts(project)] == ["told|0"] * 4 + ["say|0"] * 4
    rows = [row | {"task": "say"} for row in right(row0={"text": "0 1 2"})]
    rows += [row | {"task": "told"} for row in right(row1={"text": ""}, row2={"text": ""})]
    suite = score(project, rows, f"--set=exports=[{project.folder}/a.md]").scores["suite:core"]
    card = (project.folder / "a.md").read_text()
    assert "| all | em |" in card and "| all | f1 |" not in card  # which only one task has
    # The rows' weighted scores are 5/8, 3/4, 3/4 and 1.
    assert suite == pytest.approx({"score": 25 / 32, "score_stderr": 0.078644}, abs=1e-6)


@pytest.mark.parametrize("last", ["Total,", 'Grand total:,"1,200.5"', ",SUM"])
def test_a_spreadsheets_row_of_totals_is_named(project, last):
    lines = ["row,text", "0,0", "1,Total", "2,4", "3,6"]
    file = project.write("agent.csv", "\n".join(lines))
    assert project.cli("score", project.save(), file, "--json").scores["say|0"]["em"] == 0.75
    refused = project.cli(
        "score", project.save(), project.write("agent.csv", "\n".join([*lines, last]))
    )
    assert refused.code == 2 and "line 6 looks like a row of totals" in refused.stderr


def test_chat_prompts_match_their_samples(project):
    rows = prompts(project, "--chat")
    assert rows[1] == {
        "task": "say|0",
        "row": 1,
        "prompt": [{"role": "user", "content": "1 and 1?"}],
        **{"max_new_tokens": 6, "stop": [], "num_samples": 1},
    }
    answered = [row | answer for row, answer in zip(rows, right(), strict=True)]
    assert score(project, answered).scores["say|0"]["em"] == 1


def test_a_judge_grades_them(project):
    project.manifest |= {"judge": project.manifest["models"][0]}
    project.say["metrics"] = ["judge"]
    scored = score(project, right(row0={"text": ""}), "--set=judge.model_args.max_length=64")
    assert scored.file["config_general"]["judge"]["model_name"] == "tiny"
    assert scored.file["summary_general"]["no_verdict"] == 3  # it is random


@pytest.mark.parametrize(
    "rows, told",
    [
        (right()[1:3], ["Missing (2): say|0 row 0, say|0 row 3."]),
        ([], ["Missing (4)"]),
        (
            right(row0={"row": 4}),
            ["Extra (1): say|0 row 4 (entry 1 of", "Missing (1): say|0 row 0"],
        ),
        (right() + right()[2:3], ["Duplicate (1): say|0 row 2 (entry 3 of", "and entry 5 of"]),
        (right(row1={"variant": 1}), ["Extra (1): say|0 row 1 variant 1"]),
        (right(row1={"prompt": "2 and 2?"}), ["question (1): say|0 row 1 (entry 2"]),
        (right(row1={"task": "sai|0"}), ["entry 2", "Did you mean 'say|0'?"]),
        (right(row1={"text": None}), ["entry 2", "text is null"]),
        (right(row1={"text": ["2", "2"]}), ["num_samples is 1", "has 2"]),
        (right(row1={"text": {"content": "2"}}), ["text: Input should be a valid string"]),
        (right(row1={"row": 1.5}), ["row: Input should be a valid integer", "1.5"]),
        (right(row1={"finish_reason": "abort"}), ["finish_reason", "'abort'"]),
        (right(row1={"finish_reason": ["stop"] * 2}), ["a finish_reason for each"]),
        ([{"row": 0, "reply": "0"}], ["only row, reply", "--text-column"]),
    ],
)
def test_what_does_not_match_is_named_and_nothing_is_written(project, rows, told):
    refused = score(project, rows)
    assert refused.code == 2 and all(words in refused.stderr for words in told), refused.stderr
    assert not project.files("outputs/**/*")


@pytest.mark.parametrize(
    "override, cells, told",
    [
        ("tasks=pick|0", {}, "log-probabilities"),
        ("tasks=say|0,say|1", {}, "needs a 'task'"),
        ("tasks=say|0,say|1", {"task": "say"}, "no task 'say'"),
        ("baseline=earlier", {}, "compare"),
    ],
)
def test_what_a_file_cannot_answer(project, override, cells, told):
    refused = score(project, right(row0=cells), f"--set={override}")
    assert refused.code == 2 and told in refused.stderr
