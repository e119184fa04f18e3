"""Following a training run whose checkpoints come, go and break."""

import itertools
import json
import re
import shutil
import subprocess
import time
from unittest.mock import Mock

import pytest

from lighteval_batch.backends import held
from lighteval_batch.config.manifest import load_manifest
from lighteval_batch.driver import arrivals, watching
from lighteval_batch.executors.local import LocalWorkers
from lighteval_batch.plan.planner import Planner, plan
from lighteval_batch.runs.work_queue import WorkQueue
from tests.conftest import COMMAND
from tests.support.clusters import make_slow, wait_until
from tests.support.tiny_models import save_model


@pytest.fixture(autouse=True)
def run_of_training(project, monkeypatch):
    monkeypatch.setattr(arrivals, "SETTLE_SECONDS", 0.01)
    project.manifest["tasks"] = ["pick|0"]
    project.manifest["models"] = [{"model_args": {"model_name": "step-*", "device": "cpu"}}]


def save_step(project, step, seed=None):
    return save_model(project.folder / f"step-{step}", seed=seed or step)


def watch(project, *options):
    return project.cli(
        "watch", project.save(), "--every=0.01", "--until-idle=0", "--json", *options
    )


def results(project):
    return [file.parent.name for file in project.files("outputs/results/*/*.json")]


def scored(finished):
    return re.findall(r"^(step-\d+): .* Results: ", finished.stderr, re.MULTILINE)


def after_first_result(monkeypatch, action):
    merge, pending = watching.merge_each, [action]

    def merging(*arguments):
        summary = merge(*arguments)
        while pending:
            pending.pop()()
        return summary

    monkeypatch.setattr(watching, "merge_each", merging)


def test_the_newest_come_first_on_one_engine_and_none_twice(project, monkeypatch):
    monkeypatch.setattr(held, "load_backend", starts := Mock(wraps=held.load_backend))
    for step in 2, 10, 9:
        save_step(project, step)
    first = watch(project)
    assert (scored(first), starts.call_count) == (["step-10", "step-9", "step-2"], 1)
    assert [model["model_name"] for model in first.models] == ["step-2", "step-9", "step-10"]

    files = project.files("outputs/**/*")
    again = watch(project)
    assert (scored(again), again.models) == ([], first.models)
    assert project.run().models == first.models and project.files("outputs/**/*") == files


def test_what_run_has_evaluated_is_not_written_again(project, monkeypatch):
    monkeypatch.setattr(watching, "MOST_OPEN", 1)
    for step in 1, 2, 3:
        save_step(project, step)
    ran = project.run().models
    assert watch(project).models == ran and len(results(project)) == 3


def test_half_written_deleted_and_broken_checkpoints_are_named(project, monkeypatch):
    folders = {step: save_step(project, step) for step in range(1, 7)}
    weights = {step: folder / "model.safetensors" for step, folder in folders.items()}
    whole = weights[2].read_bytes()
    for step in 2, 3:
        weights[step].write_bytes(whole[:-100])
    shutil.copy(
        save_model(project.folder / "thin", hidden_size=16) / "model.safetensors", weights[4]
    )

    def trainer_goes_on():
        shutil.rmtree(folders[1])
        weights[2].write_bytes(whole)
        save_step(project, 7)

    monkeypatch.setattr("lighteval_batch.executors.local.LOOK_SECONDS", 0)
    after_first_result(monkeypatch, trainer_goes_on)
    finished = watch(project)
    assert results(project) == ["step-2", "step-5", "step-6", "step-7"]
    half_written, broken = json.loads(finished.stdout)["errors"]
    assert half_written.startswith("step-3") and "cut short" in half_written
    assert finished.code == 3 and broken.startswith("step-4")
    assert "step-1 was skipped: It was deleted" in finished.stderr


def test_a_checkpoint_that_is_written_anew_is_evaluated_anew(project):
    folder = save_step(project, 1)
    [first] = watch(project).models
    (folder / "optimizer.pt").write_bytes(b"state")
    assert watch(project).models == [first]
    save_step(project, 1, seed=99)
    [second] = watch(project).models
    assert len({m["results"]["config_general"]["model_sha"] for m in (first, second)}) == 2


def test_other_prompts_make_every_checkpoint_due(project):
    save_step(project, 1)
    watch(project)
    project.pick["prompt"] = "Q: {{ question }}"
    assert scored(watch(project)) == ["step-1"] and len(results(project)) == 2


def test_a_checkpoint_is_taken_once_it_has_stopped_changing(project, monkeypatch):
    clock = Mock(monotonic=Mock(return_value=0))
    monkeypatch.setattr(arrivals, "time", clock)
    folder, seen = save_step(project, 1), arrivals.Arrivals(load_manifest(project.save()))
    settled = []
    for changed in "log.txt", "chat_template.jinja", "chat_template.jinja", "log.txt":
        clock.monotonic.return_value += 1
        (folder / changed).write_text("x" * clock.monotonic())
        assert seen.poll() == ["step-1"]
        settled.append(seen.has_settled("step-1"))
    assert settled == [False, False, False, True]


def test_a_poll_looks_into_few_folders_however_many_are_done(project, monkeypatch):
    done = {}
    for step in range(100):
        project.write(f"step-{step}/config.json", "{}")
        done[f"step-{step}"] = "as it was"
    monkeypatch.setattr(arrivals, "_signature", looked := Mock(return_value="as it was"))
    seen = arrivals.Arrivals(load_manifest(project.save()))
    assert not seen.poll(done) and looked.call_count == 16
    for _ in range(6):
        seen.poll(done)
    assert {call.args[0].entry.name for call in looked.call_args_list} == done.keys()


def test_it_may_start_before_the_trainer_and_needs_a_glob(project):
    assert watch(project).models == []
    refused = watch(project, "--set=models.0.model_args.model_name=org/model")
    assert refused.code == 2 and "needs a model_name with a glob" in refused.stderr


@pytest.mark.parametrize("first_command", ["run", "watch"])
def test_the_attempt_of_a_checkpoint_that_was_mended_is_forgotten(project, first_command):
    thin = save_model(project.folder / "thin", hidden_size=16)
    shutil.copy(thin / "model.safetensors", save_step(project, 1))
    assert (watch(project) if first_command == "watch" else project.run()).code == 3
    save_step(project, 1)
    models = watch(project).models
    merged = project.run(command="merge")
    assert (merged.code, merged.models) == (0, models)


def test_only_deleted_results_come_again_and_not_those_of_other_shards(project):
    for step in 1, 2:
        save_step(project, step)
    watch(project)
    shutil.rmtree(project.folder / "outputs/results/step-1")
    project.manifest["models"][0]["shards"] = 1
    assert scored(watch(project)) == ["step-1"] and results(project) == ["step-1", "step-2"]


def test_a_folder_that_cannot_be_read_stops_no_other(project, monkeypatch):
    monkeypatch.setattr(arrivals.Folder, "files", Mock(side_effect=[{}, PermissionError()]))
    for step in 1, 2:
        project.write(f"step-{step}/config.json", "{}")
    assert arrivals.Arrivals(load_manifest(project.save())).poll() == ["step-2", "step-1"]


def test_the_wait_for_a_checkpoint_is_no_part_of_its_time(project):
    planner = Planner(manifest := load_manifest(project.save()))
    save_step(project, 1)
    written_at = time.time()
    [attempt] = planner.write_plans(arrivals.candidates_of(manifest)).attempts
    assert attempt.record.start_time >= written_at


def test_new_checkpoints_do_not_keep_a_judge_from_the_gpus(project):
    project.manifest["judge"] = {"model_args": f"model_name={save_step(project, 1)},device=cpu"}
    workers = LocalWorkers(lambda _: (0 for _ in itertools.count()))
    workers.submit(plan(manifest := load_manifest(project.save())).pending)
    workers.go_on(0)
    save_step(project, 2)
    new = plan(manifest, only_new=True).attempts[-1]
    workers.submit([new])
    assert WorkQueue.of(new).lead is new


def test_polls_need_a_pause_between_them(project, capsys):
    with pytest.raises(SystemExit, match="2"):
        watch(project, "--every=0")
    assert "more than 0" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("shards", [1, 2])
def test_it_resumes_after_a_kill(project, shards):
    make_slow(project, 8)
    project.manifest["shards"] = shards
    for step in range(1, 5):
        save_step(project, step)
    with subprocess.Popen([*COMMAND, "watch", project.save(), "--every=1"]) as process:
        try:
            wait_until(lambda: results(project), pause=0.02)
        finally:
            process.kill()
    before = project.files("outputs/results/*/*.json")
    assert len(before) < 4 and watch(project).code == 0
    assert results(project) == [f"step-{step}" for step in range(1, 5)]
    assert set(before) < set(project.files("outputs/results/*/*.json"))
