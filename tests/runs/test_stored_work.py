"""What becomes of saved runs and answers: merged again, copied, combined, unsaved or very long."""

import csv
import errno
import json
import shutil
import signal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lighteval_batch.analysis.report import packing
from lighteval_batch.analysis.report.page import render
from lighteval_batch.cache import parts
from lighteval_batch.cache.store import TaskCache
from lighteval_batch.merge import merger as merge
from lighteval_batch.requests import Answer
from lighteval_batch.results import details
from lighteval_batch.results.latest import find_results, latest_scores
from lighteval_batch.runs import outages, stopping
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.gate import unfinished_runs
from lighteval_batch.runs.records import Pointer, Skipped
from lighteval_batch.storage import pieces, spool
from lighteval_batch.storage.folder import Folder, in_parallel
from lighteval_batch.work import saver
from tests.support.report import sample, write_run

RESULTS = "outputs/results/*/*.json"


class Scripted:
    engine = device = "stub"
    text = "2"

    def answer(self, requests, deliver):
        for request in requests:
            deliver(request, Answer([], text=self.text, finish_reason="stop"))
            self.after_each()

    def after_each(self):
        pass

    def close(self):
        pass


@pytest.fixture
def backend(project, monkeypatch):
    """It is right on row 1 of 4."""
    backend = Scripted()
    monkeypatch.setattr("lighteval_batch.backends.held.load_backend", lambda *_: backend)
    model_args = {"model_name": "served", "base_url": "http://127.0.0.1:1/v1"}
    project.manifest["models"] = [{"backend": "endpoint", "model_args": model_args}]
    project.manifest["tasks"] = ["say|0"]
    project.write_rows(4)
    return backend


def set_golds(project, golds):
    rows = ({"question": f"{n} and {n}?", "answer": gold} for n, gold in enumerate(golds))
    project.write("rows.jsonl", "\n".join(map(json.dumps, rows)))


def contents(project, folder):
    return {file: file.read_bytes() for file in project.files(f"{folder}/**/*")}


def only_run(project, folder="outputs"):
    [plan] = project.files(f"{folder}/runs/*/plan.json")
    return plan.parent


@pytest.mark.parametrize(("golds", "score"), [("2222", 1), ("2046", 0.25), ("0247", 0.25)])
def test_edited_golds_get_new_files_once(project, backend, golds, score):
    set_golds(project, "0246")
    first = project.run()
    before = contents(project, "outputs/results") | contents(project, "outputs/details")
    assert project.run(command="merge").models == first.models
    set_golds(project, golds)
    second = project.run(command="merge")
    assert project.run(command="merge").models == second.models
    assert all(file.read_bytes() == content for file, content in before.items())
    assert len(project.files(RESULTS)) == 2 and second.scores["say|0"]["em"] == score
    docs = [row["doc"] for row in second.details("say|0")]
    assert all(doc["choices"] == [golds[int(doc["id"])]] for doc in docs)
    [latest] = find_results(str(project.folder / "outputs"))
    stored = merge.stored_results(Attempt.at(str(only_run(project))))
    assert latest.url == stored.results_url == second.models[0]["results_url"]


@pytest.mark.parametrize("lost", ["results", "details"])
def test_a_merge_mends_its_damaged_files_in_place(project, backend, lost):
    first = project.run()
    details = first.details("say|0")
    project.files(f"outputs/{lost}/**/*")[0].write_bytes(b"damaged")
    assert project.run(command="merge").scores == first.scores == first.file["results"]
    assert len(project.files(RESULTS)) == 1 and first.details("say|0") == details


def test_mergers_at_once_agree_on_the_next_date(project, backend):
    project.run(command="plan")
    attempt = Attempt.at(str(only_run(project)))
    assert set(in_parallel(attempt.supersede, [attempt.date] * 4)) == {attempt.results_date()}
    assert attempt.results_date() > attempt.date


def test_new_scores_of_old_answers_hide_no_namesake_and_no_failed_run(project, backend):
    [model] = project.manifest["models"]
    project.manifest["models"] += [model | {"model_args": model["model_args"] | {"revision": "b"}}]
    runs = [model["results"]["config_general"]["job_id"] for model in project.run().models]
    project.run("tasks=[say|1]", command="plan")
    set_golds(project, "2222")
    outputs = project.folder / "outputs"
    assert project.cli("merge", outputs / "runs" / runs[0]).code == 0
    found = latest_scores(str(outputs))
    assert sorted(results.scores[0].value for results in found) == [0.25, 1]
    assert all(unfinished_runs(results, str(outputs)) for results in found)


@pytest.mark.parametrize("whole", [True, False])
def test_a_copied_run_writes_in_the_copy(project, backend, whole):
    project.manifest |= {"exports": ["outputs/in.csv", "out.csv"], "cache_dir": "outputs/cache"}
    project.run()
    (project.folder / "out.csv").unlink()
    run, copy = only_run(project), project.folder / "copy"
    shutil.copytree(project.folder / "outputs" if whole else run, copy)
    before = contents(project, "outputs")
    set_golds(project, "2222")
    merged = project.cli("merge", only_run(project, "copy") if whole else copy, "--json")
    assert Path(merged.models[0]["results_url"]).is_relative_to(copy)
    assert merged.details("say|0") and str(copy) in (copy / "in.csv").read_text()
    after = contents(project, "outputs")
    assert all(
        after[file] == before.get(file) for file in after if whole or "cache" not in file.parts
    )
    assert not project.files("out.csv") and "is a copy" in merged.stderr


def test_a_link_to_a_run_is_no_copy(project, backend):
    project.manifest["exports"] = ["out.csv"]
    project.run()
    (project.folder / "link").symlink_to(project.folder / "outputs")
    assert Attempt.at(str(only_run(project, "link"))).manifest.exports


def test_export_and_report_have_each_tasks_latest_score(project):
    def run(day, scores, weights="new"):
        tasks = {f"{t}|0": [sample(0, t, {"acc": value})] for t, value in scores.items()}
        date = f"2026-01-0{day}T00-00-00.000000"
        return str(write_run(outputs, "m", tasks, date=date, model_sha=weights))

    outputs, table = project.folder / "outputs", project.folder / "scores.csv"
    run(1, {"gone": 1}, weights="old")
    second, third = run(2, {"g:a": 1, "g:b": 1, "c": 0}), run(3, {"c": 1})
    (outputs / "results/m/results_2025-01-01T00-00-00.000000.json").write_text("damaged")
    fourth = run(4, {"d": 0})
    exported = project.cli("export", outputs, fourth, f"--to={table}")
    assert exported.code == 0 and "An earlier run is left out" in exported.stderr
    rows = csv.DictReader(table.read_text().splitlines())
    assert {row["task"]: (float(row["value"]), row["results"]) for row in rows} == {
        **dict.fromkeys(["g:a|0", "g:b|0", "g:_average|0"], (1, second)),
        **{"c|0": (1, third), "d|0": (0, fourth), "all": (0.75, "")},
    }
    report = project.cli("report", outputs, "--json", f"--output={project.folder}/report.html")
    assert [json.loads(report.stdout)[key] for key in ("models", "samples")] == [["m"], 4]
    assert [list(results.tasks) for results in latest_scores(fourth)] == [["d|0"]]


def test_a_manifests_table_keeps_another_manifests_tasks(project, backend):
    project.manifest["exports"] = ["scores.csv"]
    for task in "say|0", "say|1":
        project.run(f"name={task[-1]}x", f"tasks=[{task}]")
    rows = csv.DictReader((project.folder / "scores.csv").read_text().splitlines())
    assert {row["task"] for row in rows} == {"say|0", "say|1", "all"}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("moment", ["answering", "retrying"])
def test_a_signal_ends_the_wait_for_a_full_disk(project, backend, monkeypatch, stop, moment):
    failures = []

    def full_disk(*_):
        failures.append(True)
        if moment == "retrying" and len(failures) == 2:
            signal.raise_signal(stop)
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_disk():
        monkeypatch.setattr(Folder, "writing", full_disk)
        monkeypatch.setattr(Folder, "touch", full_disk)
        if moment == "answering":
            signal.raise_signal(stop)

    backend.after_each = fill_disk
    monkeypatch.setattr(stopping, "GRACE_SECONDS", 0)
    monkeypatch.setattr(saver, "LOCAL_SECONDS", 1000)
    project.manifest["models"] *= 2
    finished = project.run()
    assert finished.code == 128 + stop and len(failures) < 10
    lost = 1 if moment == "answering" else 4
    assert f"Unsaved answers are lost: {lost} of this worker's {lost}." in finished.stderr
    assert "No space left" in finished.stderr and "are kept" not in finished.stderr


def test_a_stop_reaches_a_thread_that_waits_for_storage(monkeypatch):
    def full_disk():
        stopping.STOP.request()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(stopping, "GRACE_SECONDS", 0)
    monkeypatch.setattr(stopping.STOP, "_due_at", float("inf"))  # and back, afterwards
    with pytest.raises(OSError, match="No space"):
        in_parallel(lambda _: outages.through_outage(full_disk)(), "ab")


def test_long_answers_wait_outside_memory_and_come_back_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 50_000)
    monkeypatch.setattr("lighteval_batch.cache.store.PIECE_BYTES", 0)
    answers = {"short": Answer([[-1.0], []], text="a")}
    answers |= {
        f"{n}": Answer([[-1.0] * 999], text=f"{n}" * 9999, tokens=[n] * 999) for n in range(9)
    }
    folder, items = Folder(f"memory:/{tmp_path}"), list(answers.items())
    for own in items[:1], items[1:6], items[4:]:
        TaskCache(folder, "t").add(parts.to_table(own, parts.Origin("w", "e", "d")))
    cache = TaskCache(folder, "t", shelf=spool.Shelf(parts.HEAVY_COLUMNS, room=0))
    stored = cache.read()
    assert stored.table.nbytes < 2000 and stored.shelf.sizes(stored.table).sum() > 160_000
    cache.compact(stored)
    table = TaskCache(folder, "t").read().table
    assert dict(zip(table["key"].to_pylist(), parts.to_answers(table), strict=True)) == answers
    assert pq.ParquetFile(pa.BufferReader(folder.read("t.parquet"))).num_row_groups == 5


def test_merge_and_report_count_bytes(project, backend, monkeypatch):
    backend.text, batches, score = "word " * 2000, [], merge.score
    monkeypatch.setattr(
        merge, "score", lambda own, *rest: (batches.append(len(own)), score(own, *rest))
    )
    monkeypatch.setattr(merge, "BYTES_AT_ONCE", 30_000)
    monkeypatch.setattr(details, "BYTES_AT_ONCE", 10_000)
    finished = project.run()
    assert (
        batches == [2, 2] and pq.read_metadata(finished.details_file("say|0")).num_row_groups == 4
    )
    runs = find_results(str(project.folder / "outputs"))
    assert len(packing.read_samples(runs, "say|0", 100, 35_000).questions) == 3
    monkeypatch.setattr(packing, "BUDGETS_HELD", 0)
    assert render(runs).tasks[0].kept == 4


def test_a_skipped_model_is_stored_by_name_and_an_older_sentence_still_opens(tmp_path):
    awkward = Skipped(model="a was skipped: b", reason="No weights.")
    folder = Folder(str(tmp_path))
    Pointer(fingerprint="", attempts=[], skipped=[awkward]).write(folder, "new.json")
    assert Pointer.read(folder, "new.json").skipped == [awkward]
    older = {"format_version": 1, "fingerprint": "", "attempts": []}
    folder.write("old.json", json.dumps(older | {"skipped": ["a was skipped: Cut."]}).encode())
    assert Pointer.read(folder, "old.json").skipped == [Skipped(model="a", reason="Cut.")]
