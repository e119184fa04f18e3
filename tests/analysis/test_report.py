import base64
import gzip
import json
import re
import shutil
from hashlib import sha256
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lighteval_batch.analysis.report import packing
from lighteval_batch.analysis.report.page import render
from lighteval_batch.analysis.report.scores import curves, score_rows
from lighteval_batch.results.latest import find_results
from tests.conftest import Project
from tests.support.report import ODD_METRIC, ODD_TASKS, gpu_usage, sample, write_odd_run, write_run

ONE = {"t|0": [sample(0, "Why?", {"acc": 1})]}


@pytest.fixture
def report(tmp_path, capsys):
    def command(*results, output=tmp_path / "report.html"):
        return Project(tmp_path, "", capsys).cli("report", *results, "--output", output, "--json")

    return command


def page_of(*places, **options):
    return render([run for place in places for run in find_results(str(place))], **options)


def unpacked(task):
    return json.loads(gzip.decompress(base64.b64decode(task.blob)))


def test_the_best_score_follows_each_metrics_direction(tmp_path):
    for name, value in ("a", 0), ("b", 1):
        rows = [sample(0, "Why?", {"acc": value, "errors": value})]
        write_run(
            tmp_path, name, {"t|0": rows, "u|0": [sample(0, "", {"errors": 1})]}, lower=["errors"]
        )
    rows = score_rows(find_results(str(tmp_path)))
    best = [[cell.is_best for cell in row.cells] for row in rows]
    assert best == [[False, True], [True, False], [False, False]]
    assert [unpacked(task)["verdict"] for task in page_of(tmp_path).tasks] == [
        ["acc", 1],
        ["errors", 0],
    ]


def test_each_sweep_is_a_line_in_the_order_of_its_steps(tmp_path):
    for name in "step-10/run2", "step-2/run2", "b/ckpt_001", "b/ckpt_002", "c/step-5", "plain":
        write_run(tmp_path, name, ONE)
    runs = find_results(str(tmp_path))
    [curve] = curves(runs, score_rows(runs))
    steps = {name: [step for step, _, _ in points] for name, points in curve["lines"]}
    assert steps == {"step-N/run2": [2, 10], "b/ckpt_N": [1, 2]}


def test_samples_pair_as_in_compare_and_share_their_texts(tmp_path):
    keys = [("test", 0), ("test", 1), ("validation", 0)]
    rows = [
        sample(0, query, {"acc": 1}, {"fewshot_seed": seed}, text=[f"{query}{seed}"])
        for query, seed in keys
    ]
    write_run(tmp_path, "a", {"t|1": rows})
    for row in rows:
        del row["__doc__"]["fewshot_seed"]  # as in lighteval's details
    write_run(tmp_path, "b", {"t|1": rows[:2]})
    content = unpacked(page_of(tmp_path).tasks[0])
    texts = [[answer and answer["texts"][0] for answer in own] for own in content["answers"]]
    assert texts == [["test0", "test1", "validation0"], ["test0", "test1", None]]
    assert [seed for _, _, seed in content["samples"]] == [0, 1, 0]
    assert sorted(content["paragraphs"]) == ["A shot", "test", "validation"]


def test_commas_slashes_and_colons_in_names(tmp_path):
    for step in 0, 1:
        write_odd_run(tmp_path, f"step-{step}", step)
    page = page_of(tmp_path)
    assert [(task.name, task.kept) for task in page.tasks] == [(n, 10) for n in sorted(ODD_TASKS)]
    assert unpacked(page.tasks[0])["verdict"] == [ODD_METRIC, 1]
    assert all(f"{task} · {ODD_METRIC}" in page.html.decode() for task in ODD_TASKS)


def test_equal_names_get_distinct_labels(tmp_path):
    later = write_run(tmp_path / "c", "m", ONE, date="2026-02-02T00-00-00.000000")
    page = page_of(write_run(tmp_path / "a", "m", ONE), write_run(tmp_path / "b", "m", ONE), later)
    first = "m (2026-01-02 03:04:05)"
    assert page.labels == [first, f"{first} #2", "m (2026-02-02 00:00:00)"]


@pytest.mark.parametrize("limit", ["bytes", "samples"])
def test_what_is_left_out_is_said_and_the_rest_stays_paired(tmp_path, monkeypatch, limit):
    rows = [sample(n, sha256(bytes([n])).hexdigest(), {"acc": n % 2}) for n in range(200)]
    write_run(tmp_path, "a", ONE | {"large|0": rows})
    write_run(tmp_path, "b", ONE | {"large|0": rows[::-1]})
    if limit == "samples":
        monkeypatch.setattr(packing, "MAX_SAMPLES_A_TASK", 50)
    page = page_of(tmp_path, samples_bytes=6000 if limit == "bytes" else 10**6)
    large, small = page.tasks
    assert 0 < large.kept < 200 and small.kept == 1 and len(large.blob + small.blob) <= 6000
    assert all(map(all, unpacked(large)["answers"]))
    assert f"{200 - large.kept} of 201 samples are left out" in page.html.decode()


def test_results_without_details_or_workers_get_their_table(tmp_path, report):
    write_run(tmp_path, "old", ONE)
    shutil.rmtree(tmp_path / "details")
    summary = json.loads(report(tmp_path).stdout)
    html = Path(summary["report"]).read_text()
    assert summary["samples"] == 0 and "No details were found for old" in summary["notes"][0]
    assert "1.0000" in html and "hold no record of their workers" in html


def test_lightevals_details_open_and_their_prompts_are_rebuilt(tmp_path):
    shot = {"query": "Do it.\n\nOne?", "choices": [" yes"], "gold_index": 0}
    doc = {"instruction": "Do it.\n\n", "fewshot_samples": [shot], "gold_index": [0, 1]}
    row = sample(7, "Do it.\n\nTwo?", {"acc": 1}, doc, input=None, truncated_tokens_count=9)
    row["__model_response__"]["logprobs"] = [-1.0, float("-inf")]
    row["__model_response__"] |= {"text": ["<think>Hm</think> no"], "text_post_processed": [" no"]}
    bare = {name.strip("_"): value for name, value in row.items()}
    file = write_run(tmp_path, "theirs", {"t|1": [row]})
    file.write_text(file.read_text().replace('"format_version": 1, ', ""))
    with next(tmp_path.glob("details/**/*.parquet")).open("wb") as details:
        pq.write_table(pa.Table.from_pylist([bare, bare]), details)
    content = unpacked(page_of(tmp_path).tasks[0])
    [[answer, _]] = content["answers"]
    prompt = [content["paragraphs"][part] for part in content["texts"][answer["prompt"]]]
    assert prompt == ["Do it.", "One? yes", "Two?"] and answer["isRebuilt"]
    assert answer["logprobs"] == [-1, "-inf"] and "truncated" not in answer
    assert (answer["thoughts"], answer["texts"]) == (["<think>Hm</think>"], [" no"])
    assert content["options"] == [[[" yes", " no"], [0, 1]]]


def test_unreadable_inputs_exit_2_with_the_cause(tmp_path, report):
    def refused(cause, *results, **options):
        finished = report(*results, **options)
        assert finished.code == 2 and cause in finished.stderr and not finished.stdout

    file = write_run(tmp_path / "a", "m", ONE)
    refused("Cannot write", file, output=file / "report.html")
    refused("would overwrite", file, output=file)
    refused("no folder that holds any", tmp_path / "absent")
    refused("config_general.workers.0: ", write_run(tmp_path / "b", "m", ONE, workers=[3]))
    next(tmp_path.glob("a/details/**/*.parquet")).write_text("cut short")
    refused("details_t|0", file)
    file.write_text("{")
    refused("not JSON", file)
    assert not (tmp_path / "report.html").exists()


def test_hours_are_of_gpus_or_workers_or_unknown(tmp_path):
    write_run(tmp_path, "a", ONE, **gpu_usage())
    write_run(
        tmp_path, "b", ONE, **gpu_usage(gpus_per_worker=0, gpu_hours=0, saved_worker_hours=None)
    )
    html = page_of(tmp_path).html.decode()
    hours = re.findall(r"<td>([\d.]+ \w+-hours|unknown)</td>", html)
    assert hours == ["4.00 GPU-hours", "2.00 GPU-hours", "1.00 worker-hours", "unknown"]


def test_a_merge_records_workers_and_what_the_cache_saved(project, report):
    general = project.run().file["config_general"]
    [worker], cold = general["workers"], general["usage"]
    assert (worker["state"], worker["device"], worker["gpus"]) == ("done", "cpu", 0)
    assert 0 < worker["busy_seconds"] <= cold["worker_hours"] * 3600
    assert cold["gpu_hours"] == cold["saved_worker_hours"] == 0
    assert json.loads(report(project.folder / "outputs").stdout)["samples"] == 20

    project.files("outputs/runs/*/attempts/*/workers/*")[0].with_name("1-0.json").write_text("{")
    project.files("outputs/results/**/*")[0].unlink()
    damaged = project.run(command="merge").file["config_general"]
    assert damaged["workers"] == [worker] and damaged["usage"]["unreadable_workers"] == 1
    assert project.run(command="status").code == 0

    warm = project.run().file["config_general"]
    assert warm["workers"] == [] and warm["usage"]["worker_hours"] == 0
    # The rate is this very work's, so only the two counts of its tokens differ.
    answering = warm["usage"]["saved_worker_hours"] * 3600 - worker["load_seconds"]
    assert answering == pytest.approx(worker["busy_seconds"], rel=0.3)

    shutil.rmtree(project.folder / "cache/.rates")
    assert project.run().file["config_general"]["usage"]["saved_worker_hours"] is None
