"""Runs as real processes: shards, replicas, signals and terminals."""

import json
import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest

from lighteval_batch.plan import model_plan
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.work import replicas
from tests.conftest import COMMAND, ROOT
from tests.support.clusters import make_slow, saved_keys, wait_until

pytestmark = pytest.mark.slow

# No periodic save is ever due, so only the signal can save the first five answers.
STOPPED_AT_THE_SIXTH = """
import itertools, signal, sys
from lighteval_batch.cli.main import main
from lighteval_batch.work import saver
saver.LOCAL_SECONDS, add, count = 10**6, saver.CacheWriter.add, itertools.count(1)
def add_or_stop(*arguments):
    if next(count) == 6:
        signal.raise_signal(signal.SIGTERM)
    add(*arguments)
saver.CacheWriter.add = add_or_stop
sys.exit(main())
"""


def start_long_run(project, *overrides):
    """Returns once some answers are saved and most are not."""
    make_slow(project, 80)
    process = psutil.Popen([*COMMAND, "run", project.save(), *overrides])
    wait_until(lambda: saved_keys(project), pause=0.02)
    return process


def assert_resumes(project):
    saved = len(set(saved_keys(project)))
    assert 0 < saved < 80
    project.model_args["batch_size"] = 80
    resumed = project.run()
    clean = project.run(f"cache_dir={project.folder}/clean")
    assert resumed.computed == 80 - saved
    assert resumed.responses("say|0", "output_tokens") == clean.responses("say|0", "output_tokens")


@pytest.mark.parametrize("spread", [["shards=5"], ["shards=1", "models.0.model_args.dp_size=2"]])
def test_any_number_of_workers_gives_the_same_results(project, monkeypatch, spread):
    monkeypatch.setattr(model_plan, "MIN_UNIT_COST", 20)
    project.say |= {"num_samples": 4, "temperature": 0.8}
    one = project.run()
    several = project.run(*spread, f"cache_dir={project.folder}/other")
    assert several.computed == one.computed == 50
    for section in "results", "summary_tasks", "config_tasks":
        assert several.file[section] == one.file[section]
    for ours, theirs in zip(
        *(run.responses("pick|2", "logprobs") for run in (one, several)), strict=True
    ):
        assert ours == pytest.approx(theirs, abs=1e-4)
    statuses = Attempt.at(f"{project.folder}/outputs/runs/{one.file['config_general']['job_id']}")
    answered = [status.answered for status in statuses.statuses()]
    assert sum(answered) == 50 and sum(map(bool, answered)) > 1


def test_after_kill_9_only_what_was_not_saved_is_computed(project):
    process = start_long_run(project)
    process.kill()
    process.wait()
    assert_resumes(project)


def test_sigterm_saves_what_is_finished(project):
    make_slow(project, 80)
    finished = subprocess.run([sys.executable, "-c", STOPPED_AT_THE_SIXTH, "run", project.save()])
    assert finished.returncode == 128 + signal.SIGTERM
    assert len(saved_keys(project)) >= 5
    assert_resumes(project)


def test_workers_end_when_their_launcher_is_killed(project):
    process = start_long_run(project, "--set=shards=2")
    workers = process.children()
    process.kill()
    process.wait()
    assert len(workers) == 2
    wait_until(lambda: not any(w.is_running() and w.status() != "zombie" for w in workers))
    assert_resumes(project)


def test_another_shard_takes_over_from_a_killed_one(project):
    process = start_long_run(project, "--set=shards=2")
    process.children()[0].kill()
    assert process.wait() == 0
    assert len(saved_keys(project)) == 80


def test_replicas_get_their_own_gpus_by_name(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,GPU-ab12,MIG-cd34")
    project.model_args.update(tp_size=2, device="cuda")
    [plan] = json.loads(project.run("executor.gpus=2", command="plan").stdout)
    environments = [
        replicas.worker_environment(Attempt.at(plan["run"]), slot, 2) for slot in (0, 1)
    ]
    assert [e["CUDA_VISIBLE_DEVICES"] for e in environments] == ["4,6", "GPU-ab12,MIG-cd34"]


def test_a_warm_cache_imports_no_torch_even_for_a_new_plan(project):
    project.run()
    code = (
        "import sys; from lighteval_batch.cli.main import main;"
        "sys.exit(main(sys.argv[1:]) or any(name.startswith('torch') for name in sys.modules))"
    )
    arguments = ["run", project.save(), "--set=max_samples=5"]
    assert subprocess.run([sys.executable, "-c", code, *arguments]).returncode == 0


def test_a_terminal_gets_a_progress_bar(project):
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run([*COMMAND, "run", project.save()], stderr=terminal, env=environment, check=True)
    shown = os.read(reader, 100_000).decode()
    assert "━" in shown and "20/20" in shown


def test_the_quickstart(project):
    folders = [f"--set={key}_dir={project.folder}/{key}" for key in ("output", "cache")]
    scores = project.cli("run", ROOT / "examples/quickstart.yaml", "--json", *folders).scores
    assert scores["everyday|0"]["acc"] > 0.6 and scores["capitals|2"]["em"] > 0.4
    assert 0.5 < scores["stories|0"]["bits_per_byte"] < 1.5
