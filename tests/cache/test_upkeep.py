"""Listing, verifying and pruning a cache, and opening what earlier releases stored."""

import json
import os
import tarfile
import time

import pyarrow.parquet as pq
import pytest

from lighteval_batch.cache.keys import request_key
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.units import UnitReader
from tests.conftest import ROOT


@pytest.fixture
def cache(project):
    """Three models, of which `old` was last written ten days ago."""
    project.manifest["models"] = [
        project.manifest["models"][0] | {"name": name} for name in ("old", "org/a", "org/b")
    ]
    assert project.run().code == 0
    for file in project.files("cache/old/**/*"):
        os.utime(file, (time.time() - 10 * 86_400,) * 2)
    return project.folder / "cache"


def models(project, *arguments):
    finished = project.cli("cache", *arguments, "--json")
    assert finished.code == 0, finished.stderr
    return [row["model"] for row in json.loads(finished.stdout)]


def make_newer(part):
    table = pq.ParquetFile(part).read()
    pq.write_table(table.replace_schema_metadata({"format_version": "99"}), part)


def test_prune_deletes_only_when_told_and_only_its_own_files(project, cache):
    rows = json.loads(project.cli("cache", "ls", project.save(), "--json").stdout)
    assert [(row["model"], row["tasks"]) for row in rows] == [
        ("old", 2),
        ("org/a", 2),
        ("org/b", 2),
    ]
    total = sum(file.stat().st_size for file in project.files("cache/**/*.parquet"))
    assert sum(row["size"] for row in rows) == total
    foreign = project.write(f"cache/org/a/{rows[1]['hash']}/notes.parquet", "mine")

    assert models(project, "prune", cache, "--older-than=9") == ["old"]
    assert models(project, "prune", cache, "--older-than=11") == []
    assert models(project, "prune", cache, f"--max-size={total - rows[0]['size'] - 1}") == [
        "old",
        "org/a",
    ]
    assert models(project, "prune", cache, "--model=org/*", "--older-than=9") == []
    assert models(project, "ls", cache) == ["old", "org/a", "org/b"]

    assert models(project, "prune", cache, "--model=org/*", "--delete") == ["org/a", "org/b"]
    assert project.files("cache/org/**/*") == [foreign]
    again = [model["results"]["summary_general"] for model in project.run().models]
    assert [summary["cached_requests"] for summary in again] == [20, 0, 0]


@pytest.mark.parametrize(
    "flags", [[], ["--max-size=lots"], ["--older-than=-1"], ["--older-than=nan"]]
)
def test_prune_refuses_an_unclear_order(project, flags):
    assert project.cli("cache", "prune", project.folder, "--delete", *flags).code == 2
    assert project.cli("cache", "ls", project.folder / "absent").code == 2


def test_verify_finds_damage_and_leaves_a_newer_format_untouched(project, cache):
    assert project.cli("cache", "verify", cache).code == 0
    cut, newer = project.files("cache/old/*/parts/*/*")
    cut.write_bytes(cut.read_bytes()[:-9])
    found = project.cli("cache", "verify", cache, "--json")
    assert found.code == 1 and list(json.loads(found.stdout)) == [str(cut.relative_to(cache))]
    assert project.cli("cache", "verify", cache, "--delete").code == 0 and not cut.exists()

    make_newer(newer)
    before = {file: file.read_bytes() for file in project.files("cache/**/*")}
    for command in ["verify"], ["prune", "--model=*"]:
        refused = project.cli("cache", *command, cache, "--delete")
        assert refused.code == 2 and "format version 99" in refused.stderr
    assert before == {file: file.read_bytes() for file in project.files("cache/**/*")}


def test_a_cache_plan_and_results_of_format_version_1_open(project):
    """The archive was written by the first release, and must never be made anew."""
    with tarfile.open(ROOT / "tests/fixtures/format-1.tar.gz") as archive:
        archive.extractall(project.folder, filter="data")
    [stored] = project.files("outputs/results/tiny/*.json")
    expected = json.loads(stored.read_text())
    run = f"{project.folder}/outputs/runs/{expected['config_general']['job_id']}"
    attempt = Attempt.at(run)
    assert attempt.work_is_over() and sum(status.answered for status in attempt.statuses()) == 40

    finished = project.cli("run", project.folder / "eval.yaml", "--json")
    assert finished.computed == 0 and finished.scores == expected["results"]
    assert finished.file["summary_general"]["hashes"] == expected["summary_general"]["hashes"]
    planned = UnitReader(attempt.run).requests(range(len(attempt.plan.units)))
    assert len(planned) == 40 and all(request_key(own.request) == own.key for own in planned)


def test_a_sweep_stored_on_python_3_11_is_served_from_its_cache(project):
    """Commit 8582545 wrote it: a base, a chat and a thinking model, on every kind of request."""
    with tarfile.open(ROOT / "tests/fixtures/8582545.tar.gz") as archive:
        archive.extractall(project.folder, filter="data")
    stored = {
        file.parent.name: json.loads(file.read_text())["results"]
        for file in project.files("outputs/results/*/*.json")
    }
    finished = project.cli("run", project.folder / "eval.yaml", "--json")
    *plain, thinking = finished.models
    # Its choices were scored inside a thought, and its thoughts had no budget. Its texts still hit.
    cached = {
        task: own["cached_requests"] for task, own in thinking["results"]["summary_tasks"].items()
    }
    assert cached == {"pick|2": 0, "say|0": 0, "vote|2": 0, "read|0": 10}
    for name, model in zip(["base", "chat"], plain, strict=True):
        summary = model["results"]["summary_general"]
        assert summary["cached_requests"] == summary["requests"] > 0
        assert model["results"]["results"].keys() == stored[name].keys()
        for task, scores in model["results"]["results"].items():
            assert scores == pytest.approx(stored[name][task], rel=1e-12)
