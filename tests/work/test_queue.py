"""One set of workers for many checkpoints."""

import json
import shutil
import threading
from unittest.mock import Mock, create_autospec

import fsspec
import pyarrow.parquet as pq
import pytest
import yaml

from lighteval_batch.backends import held
from lighteval_batch.config.manifest import load_manifest
from lighteval_batch.executors.slurm.submissions import COMPLETE
from lighteval_batch.plan import model_plan
from lighteval_batch.plan.planner import plan
from lighteval_batch.runs.work_queue import WorkQueue, join, queues_of
from lighteval_batch.work import worker
from lighteval_batch.work.lengths import Lengths
from lighteval_batch.work.turns import Post, Rota
from tests.support.tiny_models import save_model


@pytest.fixture
def starts(monkeypatch):
    monkeypatch.setattr(held, "load_backend", starting := Mock(wraps=held.load_backend))
    return starting


def save_steps(project, *steps, **settings):
    project.manifest["models"] = [{"model_args": "model_name=step-*,device=cpu"}]
    return [save_model(project.folder / f"step-{step}", seed=step, **settings) for step in steps]


def planned(project, **options):
    return plan(load_manifest(project.save()), **options)


def logprobs(project, folder):
    """Of every model in an output folder, by its name."""
    return {
        file.parent.parent.name: [
            value
            for row in pq.ParquetFile(file).read().to_pylist()
            for value in (row.get("model_response") or row["__model_response__"])["logprobs"]
        ]
        for file in project.files(f"{folder}/details/*/*/details_pick*")
    }


def test_each_architecture_starts_one_engine_and_gives_the_answers_of_a_fresh_one(project, starts):
    save_steps(project, 1, 3, 4)
    save_steps(project, 2, num_hidden_layers=3)
    names = [model["model_name"] for model in project.run().models]
    assert (names, starts.call_count) == ([f"step-{step}" for step in range(1, 5)], 2)
    for name in names:
        alone = {"name": name, "model_args": f"model_name={project.folder / name},device=cpu"}
        project.manifest |= {"models": [alone], "cache_dir": "other", "output_dir": "alone"}
        assert project.run().code == 0
    swept, alone = logprobs(project, "outputs"), logprobs(project, "alone")
    assert len({values[0] for values in swept.values()}) == 4
    assert swept == {name: pytest.approx(alone[name], abs=1e-5) for name in names}


def test_a_checkpoint_that_is_broken_or_gone_stops_no_other(project, starts):
    folders = save_steps(project, 1, 2, 3, 4)
    shutil.copy(
        save_model(project.folder / "thin", hidden_size=16) / "model.safetensors", folders[1]
    )
    project.run(command="plan")
    shutil.rmtree(folders[2])
    assert project.run(command="work").code
    merged = project.run(command="merge")
    printed = json.loads(merged.stdout)
    assert [model["model_name"] for model in printed["models"]] == ["step-1", "step-4"]
    assert merged.code == 3 and "Cannot find the model folder" in printed["errors"][1]


def test_results_are_written_again_only_if_they_differ(project):
    save_steps(project, 1, 2)
    first, files = project.run().models, project.files("outputs/**/*")
    assert project.run().models == first and project.files("outputs/**/*") == files
    project.say["gold"] = "{{ answer }}!"
    assert len({model["results_url"] for model in first + project.run().models}) == 4


def test_workers_take_different_checkpoints_and_then_help(project):
    save_steps(project, 1, 2, 3)
    [(queue, _)] = queues_of(planned(project).attempts)
    rotas = [Rota(queue, Post(shard, 0, 2)) for shard in (0, 1)]
    turns = [rotas[shard].next_turn() for shard in (1, 0, 0, 1)]
    assert [(turn.attempt.model.name, turn.portion < turn.portions) for turn in turns] == [
        ("step-2", True),
        ("step-1", True),
        ("step-3", True),
        ("step-1", False),
    ]


def test_a_sweep_gets_its_shards_although_each_checkpoint_has_one_unit(project):
    save_steps(project, 1, 2, 3)
    project.manifest["tasks"], counts = ["pick"], []
    for project.manifest["shards"] in 2, 9:
        [(queue, attempts)] = queues_of(planned(project).attempts)
        counts.append((attempts[0].shards, queue.shards))
    assert counts == [(1, 2), (1, 3)]


def test_more_workers_than_checkpoints_share_each_one(project):
    save_steps(project, 1, 2)
    [(queue, _)] = queues_of(planned(project).attempts)
    turns = [Rota(queue, Post(shard, 0, 5)).next_turn() for shard in range(5)]
    found = sorted((turn.attempt.model.name[-1], turn.portion, turn.portions) for turn in turns)
    assert found == [("1", 0, 3), ("1", 1, 3), ("1", 2, 3), ("2", 0, 2), ("2", 1, 2)]


def test_a_new_checkpoint_joins_workers_until_they_have_left(project, starts):
    save_steps(project, 1)
    [first] = planned(project).attempts
    turns = worker.work(queue := WorkQueue.of(first), Post(0, 0, 1))
    next(turns)

    def add(step):
        save_steps(project, step)
        new = planned(project, only_new=True).attempts[-1]
        join([new], [queue])
        return new

    second = add(2)
    assert (list(turns), second.work_is_over(), starts.call_count) == ([0], True, 1)
    third = add(3)
    assert WorkQueue.of(third).lead is third and not queue.entries()


def test_a_job_takes_its_queue_only_when_told_and_refuses_more_code(project):
    save_steps(project, 1, 2, 3)
    lead, tampered, last = planned(project).attempts
    assert project.cli("work", lead.folder.url).code == 0 and not last.work_is_over()
    record = json.loads(tampered.folder.read("attempt.json"))
    record["manifest"]["models"][0]["model_args"]["trust_remote_code"] = True
    tampered.folder.write("attempt.json", json.dumps(record).encode())
    refused = project.cli("slurm-task", lead.folder.url, "--queue")
    assert refused.code == 2 and "names code" in refused.stderr
    assert last.work_is_over() and not tampered.statuses()


def test_remote_code_of_a_glob_is_trusted_as_far_as_the_glob_goes(project):
    save_steps(project, 1, 2)
    project.manifest["models"][0]["model_args"] += ",trust_remote_code=true"
    lead, _ = planned(project).attempts
    job = "slurm-task", lead.folder.url, "--queue", f"--digest={lead.record.digest}"
    assert project.cli(*job).code == COMPLETE
    record = json.loads(lead.folder.read("attempt.json")) | {"code_sources": ["/*"]}
    lead.folder.write("attempt.json", json.dumps(record).encode())
    assert "were changed" in project.cli(*job).stderr


def test_the_next_weights_are_fetched_while_the_present_ones_answer(project, monkeypatch):
    store, fetched = fsspec.filesystem("memory"), threading.Event()
    for folder in save_steps(project, 1, 2):
        store.put(str(folder), f"/{project.folder.name}/{folder.name}", recursive=True)
    project.manifest["models"] = [{"model_args": f"model_name=memory://{project.folder.name}/*"}]
    monkeypatch.setattr(worker, "fetch", lambda files: (held.fetch(files), fetched.set()))
    monkeypatch.setattr(type(store), "get_file", autospec(type(store).get_file))
    [(queue, _)] = queues_of(planned(project).attempts)
    turns = worker.work(queue, Post(0, 0, 1))
    assert next(turns) == 0 and fetched.wait(60)
    before = weights_copied(store)
    assert list(turns) == [0] and weights_copied(store) == before == 2


def autospec(method):
    return create_autospec(method, side_effect=method)


def weights_copied(store):
    return sum("safetensors" in call.args[1] for call in type(store).get_file.call_args_list)


def test_what_was_long_for_one_checkpoint_starts_first_for_the_next(project, monkeypatch):
    monkeypatch.setattr(model_plan, "MIN_UNIT_COST", 1)
    project.manifest["tasks"] = ["say"]
    save_steps(project, 1, 2)
    first, second = planned(project).attempts
    list(worker.work(WorkQueue.alone(first), Post(0, 0, 1)))
    assert set(Lengths.of(second).by_unit) == set(second.record.pending_units)

    Lengths(by_unit={7: 100, 3: 50}).keep_for(first)
    order, deliver = [], worker._Worker._deliver
    monkeypatch.setattr(
        worker._Worker,
        "_deliver",
        lambda self, feed, request, outcome: (
            order.append(self._in_flight[request].unit.index),
            deliver(self, feed, request, outcome),
        ),
    )
    project.manifest["models"][0]["model_args"] += ",batch_size=1"
    list(worker.work(WorkQueue.alone(planned(project).attempts[1]), Post(0, 0, 1)))
    assert order[:5] == [7, 3, 0, 1, 2]


@pytest.fixture
def two_sizes(project):
    big = {"name": "big", "model_args": "model_name=org/big", "shards": 5}
    project.manifest |= {
        "models": [{"model_args": "model_name=org/small"}, big],
        "output_dir": "s3://bucket/out",
        "cache_dir": "s3://bucket/cache",
        "shards": 2,
    }
    return big


def test_a_model_has_its_own_shards_and_resources_on_kubernetes(project, two_sizes):
    project.manifest["executor"] = {"kind": "kubernetes", "image": "i", "memory": "1Gi", "cpus": 2}
    two_sizes["executor"] = {"cpus": 8, "gpus": 4}
    jobs = [job["spec"] for job in yaml.safe_load_all(project.cli("render", project.save()).stdout)]
    assert [job["completions"] for job in jobs] == [2, 5]
    assert jobs[1]["template"]["spec"]["containers"][0]["resources"] == {
        "limits": {"nvidia.com/gpu": "4", "memory": "1Gi"},
        "requests": {"cpu": "8", "memory": "1Gi"},
    }


def test_a_model_has_its_own_shards_and_resources_on_slurm(project, two_sizes):
    project.manifest["executor"] = {"kind": "slurm", "memory": "1G", "time": "1:00:00"}
    two_sizes["executor"] = {"memory": "9G"}
    scripts = project.cli("render", project.save()).stdout.split("#!/bin/bash")[1::2]
    for script, lines in zip(scripts, [("0-1", "=1G"), ("0-4", "=9G")], strict=True):
        assert all(f"{line}\n" in script for line in (*lines, "--time=60"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"memroy": "1G"}, "Did you mean 'memory'"), ({"kind": "local"}, "for the whole run")],
)
def test_a_models_wrong_executor_keys_are_refused(project, two_sizes, keys, message):
    project.manifest["executor"], two_sizes["executor"] = {"kind": "slurm"}, keys
    refused = project.cli("render", project.save())
    assert refused.code == 2 and message in refused.stderr


def test_a_forged_lead_brings_no_code(project):
    save_steps(project, 1)
    [attempt] = planned(project).attempts
    project.manifest["name"] = "forged"
    project.manifest["models"][0]["model_args"] += ",trust_remote_code=true"
    [forged] = planned(project).attempts
    attempt.folder.write("lead", f"{forged.run_id} {forged.date}".encode())
    del project.manifest["name"]
    save_steps(project)
    refused = project.run(command="work")
    assert refused.code == 2 and "names code" in refused.stderr and not forged.statuses()


def test_weights_that_are_overwritten_after_the_load_change_no_answer(project, monkeypatch):
    [folder] = save_steps(project, 1)
    other = save_model(project.folder / "other", seed=5) / "model.safetensors"
    project.run(f"output_dir={project.folder}/undisturbed", f"cache_dir={project.folder}/apart")
    monkeypatch.setattr(worker._Engine, "fetch_next", lambda _: shutil.copy(other, folder))
    assert project.run().code == 0
    assert logprobs(project, "outputs") == logprobs(project, "undisturbed") != {}
