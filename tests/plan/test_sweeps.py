"""Checkpoints under a glob and revisions on the Hub, while training still goes on."""

import json
import shutil

import fsspec
import pytest
import torch
from huggingface_hub import constants

from lighteval_batch.errors import InputError
from lighteval_batch.models.checkpoints import open_checkpoint
from lighteval_batch.models.unfinished import check_finished
from lighteval_batch.plan import model_plan
from tests.support.mock_hub import MockModelHub
from tests.support.tiny_models import random_model, save_model

SHARD = "model-00002-of-00002.safetensors"
INDEX = "model.safetensors.index.json"


@pytest.fixture
def tokenized(monkeypatch):
    """The names of the models for which prompts were tokenized."""
    names, write = [], model_plan._write_plan

    def noting(run, model, *rest):
        names.append(model.entry.name)
        write(run, model, *rest)

    monkeypatch.setattr(model_plan, "_write_plan", noting)
    return names


@pytest.fixture
def hub(project, monkeypatch):
    model_args = "model_name=org/tiny,device=cpu"
    project.manifest["models"] = [{"model_args": model_args, "revisions": ["step10", "step2"]}]
    project.manifest["tasks"] = ["pick|0"]
    with MockModelHub(project.folder / "hub") as hub:
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(project.folder / "hub-cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        for step in 2, 10:
            save_model(hub.folder / f"step{step}", seed=step)
        yield hub
        hub.shutdown()


def computed(finished):
    models = json.loads(finished.stdout)["models"]
    summaries = [(model["model_name"], model["results"]["summary_general"]) for model in models]
    return [(name, own["requests"] - own["cached_requests"]) for name, own in summaries]


def cut(file):
    file.write_bytes(file.read_bytes()[:-1])


def test_revisions_run_in_order_and_only_when_new(project, hub, tokenized):
    project.manifest["models"][0]["revisions"].append("step3")
    first = project.run()
    assert computed(first) == [("org/tiny@step2", 10), ("org/tiny@step10", 10)]
    assert first.code == 3 and "org/tiny@step3 was skipped" in first.stderr

    save_model(hub.folder / "step3", seed=3)
    second = project.run()
    assert second.models[::2] == json.loads(first.stdout)["models"]
    assert computed(second)[1] == ("org/tiny@step3", 10)
    assert tokenized == ["org/tiny@step2"]
    pinned = [model["results"]["config_general"]["model_sha"] for model in second.models]
    assert pinned == [hub.commit_of(f"step{step}") for step in (2, 3, 10)]


def test_revisions_are_prefetched_for_a_run_offline(project, hub, monkeypatch):
    missing = project.run("models.0.revisions=[step1,step2,step10]", command="prefetch")
    assert missing.code == 3 and "org/tiny@step1 was skipped" in missing.stderr
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert len(project.run().models) == 2


@pytest.mark.parametrize(
    "executor, each", [({"kind": "slurm"}, "--array"), ({"kind": "kubernetes"}, "kind: Job")]
)
def test_revisions_are_rendered_as_one_set_of_jobs(project, executor, each):
    project.manifest |= {
        "models": [{"model_args": "model_name=org/tiny", "revisions": ["a", "b", "c", "a"]}],
        "executor": executor | {"image": "image"},
        "output_dir": "s3://bucket/out",
        "cache_dir": "s3://bucket/cache",
    }
    rendered = project.run(command="render").stdout
    assert rendered.count(each) == rendered.count("--queue") == 1


@pytest.mark.parametrize(
    "model_args, message",
    [
        ("model_name=./folder", "on the Hub"),
        ("model_name=step-*", "on the Hub"),
        ("model_name=org/tiny,revision=old", "either"),
    ],
)
def test_misplaced_revisions_are_refused(project, model_args, message):
    project.manifest["models"] = [{"model_args": model_args, "revisions": ["a"]}]
    refused = project.run()
    assert refused.code == 2 and message in refused.stderr


def test_unfinished_checkpoints_wait_for_the_next_run(project, tokenized):
    folders = [save_model(project.folder / f"step-{step}", seed=step) for step in range(4)]
    cut(folders[1] / "model.safetensors")
    (folders[2] / "config.json").unlink()
    for file in folders[3].glob("tokenizer*"):
        file.unlink()
    project.manifest |= {"models": [{"model_args": "model_name=step-*"}], "tasks": ["pick|0"]}
    first = project.run("executor.gpus=0")
    assert (first.code, computed(first)) == (3, [("step-0", 10)])
    errors = json.loads(first.stdout)["errors"]
    for error, reason in zip(errors, ["cut short", "config.json", "tokenizer"], strict=True):
        assert "was skipped" in error and reason in error

    tokenized.clear()
    for step in 1, 2, 3:
        save_model(folders[step], seed=step)
    second = project.run("executor.gpus=0")
    assert second.models[:1] == json.loads(first.stdout)["models"]
    assert [count for _, count in computed(second)[1:]] == [10, 10, 10]
    assert not tokenized


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("whole"), random_model("llama")
    model.save_pretrained(folder / "sharded", max_shard_size="80KB")
    model.config.save_pretrained(folder / "bin")
    torch.save(model.state_dict(), folder / "bin/pytorch_model.bin")
    return folder


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize(
    "kind, name, change, reason",
    [
        ("sharded", SHARD, cut, f"{SHARD} is cut short"),
        ("sharded", SHARD, lambda file: file.write_bytes(b""), f"{SHARD} is cut short"),
        ("sharded", SHARD, lambda file: file.write_bytes(bytes(999)), f"{SHARD} is cut short"),
        ("sharded", SHARD, lambda file: file.unlink(), f"lists {SHARD}"),
        ("sharded", INDEX, lambda file: file.unlink(), "index.json is missing"),
        ("sharded", INDEX, lambda file: file.write_text("{"), "cannot be read"),
        ("bin", "pytorch_model.bin", cut, "bin is cut short"),
        ("bin", "added_tokens.json.tmp", lambda file: file.touch(), "temporary file"),
    ],
)
def test_signs_of_writing(tmp_path, whole, is_remote, kind, name, change, reason):
    folder = shutil.copytree(whole / kind, tmp_path / "copy")

    def check(stage):
        source = f"memory:/{tmp_path}/{stage}" if is_remote else str(folder)
        if is_remote:
            fsspec.filesystem("memory").put(str(folder), source, recursive=True)
        check_finished(open_checkpoint(source, "main", None, str(tmp_path)))

    check("before")
    change(folder / name)
    with pytest.raises(InputError, match=reason):
        check("after")


def test_other_files_and_shard_names_are_no_sign_of_writing(tmp_path, tiny_model):
    folder = shutil.copytree(tiny_model, tmp_path / "whole")
    shard = "model.safetensors-00001-of-00001.safetensors"
    (folder / "model.safetensors").rename(folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": shard}}))
    for name in "train.log.tmp", "config.json.20250101":
        (folder / name).touch()
    check_finished(open_checkpoint(str(folder), "main", None, str(tmp_path)))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": "b"}}))
    with pytest.raises(InputError, match="lists b"):
        check_finished(open_checkpoint(str(folder), "main", None, str(tmp_path)))
