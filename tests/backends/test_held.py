"""Which models share an engine, and when it is started anew. No engine has to be installed."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
import torch
from safetensors.torch import load_file, save_file

from lighteval_batch.backends.engines import backend as engines
from lighteval_batch.backends.engines.process import EngineError
from lighteval_batch.backends.held import HeldBackend, engine_key, fetch
from lighteval_batch.backends.transformers import backend as in_process
from lighteval_batch.config.manifest import ModelEntry
from lighteval_batch.models.model_files import ModelFiles
from lighteval_batch.requests import Decoding, Request
from tests.support.plain_answers import answers_of, plain_answer, tokens
from tests.support.tiny_models import byte_tokenizer, random_model, save_model


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    for seed in 0, 1:
        save_model(run / str(seed), seed=seed, max_position_embeddings=8192)
    return run


@pytest.fixture
def first(originals, tmp_path):
    return shutil.copytree(originals / "0", tmp_path / "first")


@pytest.fixture
def second(originals, tmp_path):
    return shutil.copytree(originals / "1", tmp_path / "second")


def opened(source, backend="vllm", **model_args):
    model_args = {"model_name": str(source), "device": "cpu"} | model_args
    config = ModelEntry(backend=backend, model_args=model_args).model_args
    return config, ModelFiles(config, "memory://cache")


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_bytes()) | changes))


def adapter_of(base, folder):
    folder.mkdir()
    (folder / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(base)}))
    save_file({folder.name: torch.ones(1)}, folder / "adapter_model.safetensors")
    return folder


def test_the_key_leaves_out_where_a_checkpoint_is_and_came_from(first, second):
    edit(second / "config.json", _name_or_path="elsewhere", transformers_version="9")
    edit(second / "generation_config.json", temperature=0.3)
    assert engine_key(*opened(first)) == engine_key(*opened(second, tokenizer=str(first))) != ""


def test_the_key_tells_apart_what_one_engine_cannot_serve(first, second):
    settings = [{}, {"backend": "sglang"}, {"dtype": "float16"}, {"quantization": "fp8"}]
    keys = [engine_key(*opened(first, **given)) for given in settings]
    changes = [
        lambda: edit(second / "config.json", rms_norm_eps=0.1),
        lambda: byte_tokenizer(adds_bos=True).save_pretrained(second),
        lambda: (second / "modeling.py").write_text("pass"),
        lambda: (second / "hf_quant_config.json").write_text("{}"),
        lambda: (second / "model.safetensors").rename(second / "pytorch_model.bin"),
    ]
    for change in changes:
        change()
        keys.append(engine_key(*opened(second)))
    assert len(set(keys)) == len(keys)
    served = ModelEntry(backend="endpoint", model_args="model_name=m,base_url=http://127.0.0.1/v1")
    assert engine_key(served.model_args, ModelFiles(served.model_args, "memory://cache")) == ""


def test_adapters_share_a_key_if_they_share_a_base(first, second, tmp_path):
    one, two = (adapter_of(first, tmp_path / name) for name in ("one", "two"))
    key = engine_key(*opened(one))
    assert key == engine_key(*opened(two)) == engine_key(*opened(first, lora_path=str(two)))
    assert key != engine_key(*opened(first))
    assert key != engine_key(*opened(second, lora_path=str(one)))


class FakeProcess:
    """Records the folders that it is given."""

    def __init__(self, setup):
        self.folders, self.is_open, self.error = [setup.weights], True, None

    def send(self, message):
        self.name = message["name"]
        self.folders.append(message.get("folder"))

    def receive(self, *_, **__):
        if self.error:
            raise self.error
        return {"name": self.name}

    def is_running(self):
        return self.is_open

    def close(self):
        self.is_open = False


@pytest.fixture
def started(monkeypatch):
    processes = []

    def start(setup, _):
        assert not any(process.is_open for process in processes)
        processes.append(FakeProcess(setup))
        return processes[-1], {"engine": "fake", "device": "cpu", "cache_tokens": 10**6}

    monkeypatch.setattr(engines, "_start", start)
    monkeypatch.setattr("lighteval_batch.backends.selection.check_ready", lambda _: None)
    return processes


def starts_for(started, *folders, **model_args):
    held = HeldBackend()
    for folder in folders:
        held.serving(*opened(folder, **model_args), None)
    held.close()
    held.close()
    assert not started[-1].is_open
    return len(started)


def test_the_same_weights_are_not_loaded_again(started, first, second):
    assert starts_for(started, first, first, second, second) == 1
    assert started[0].folders == [str(first), str(second)]


def test_a_checkpoint_that_the_trainer_has_deleted_can_be_followed(started, first, second):
    held = HeldBackend()
    held.serving(*opened(first), None)
    shutil.rmtree(first)
    held.serving(*opened(second), None)
    assert len(started) == 1


@pytest.mark.parametrize(
    ("model_args", "starts"),
    [
        ({"quantization": "fp8"}, 2),
        ({"cpu_offload_gb": 4}, 2),
        ({"kv_transfer_config": {"kv_connector": "LMCacheConnectorV1"}}, 2),
        ({"speculative_config": {"method": "mtp"}}, 2),
        ({"speculative_config": {"method": "ngram"}}, 1),
        ({"backend": "sglang", "speculative_algorithm": "EAGLE"}, 2),
        ({"backend": "sglang", "speculative_algorithm": "NGRAM"}, 1),
        ({"backend": "sglang", "enable_hierarchical_cache": True}, 2),
    ],
)
def test_arguments_that_need_a_new_engine(started, first, second, model_args, starts):
    assert starts_for(started, first, second, **model_args) == starts


@pytest.mark.parametrize("difference", ["tensor", "shape", "header", "end token", "quantized"])
def test_checkpoints_that_need_a_new_engine(started, first, second, difference):
    weights = second / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(weights).items()}
    match difference:
        case "tensor":
            del tensors["model.norm.weight"]
            save_file(tensors, weights)
        case "shape":
            save_file(tensors | {"model.norm.weight": torch.ones(1)}, weights)
        case "header":
            weights.write_bytes(weights.read_bytes()[:50])
        case "end token":
            edit(second / "generation_config.json", eos_token_id=[1, 7])
        case "quantized":
            for folder in first, second:
                edit(folder / "config.json", quantization_config={"quant_method": "fp8"})
    assert starts_for(started, first, second) == 2


def test_a_window_that_is_too_small_needs_a_new_engine(started, first, second):
    held, counts = HeldBackend(), []
    for folder, positions in (first, 3000), (second, 9), (second, 3001), (first, None):
        held.serving(*opened(folder), positions)
        counts.append(len(started))
    assert counts == [1, 1, 2, 3]


@pytest.mark.parametrize("fault", ["failed swap", "interrupted swap", "left over", "died"])
def test_an_engine_in_an_unknown_state_is_not_used_again(started, first, second, fault):
    held = HeldBackend()
    backend = held.serving(*opened(first), None)
    started[0].error = EngineError("It failed.") if fault == "failed swap" else KeyboardInterrupt()
    match fault:
        case "failed swap":
            held.serving(*opened(second), None)
        case "interrupted swap":
            with pytest.raises(KeyboardInterrupt):
                held.serving(*opened(second), None)
        case "left over":
            with pytest.raises(KeyboardInterrupt):
                answers_of(backend, [Request(tokens([5]), [tokens([6])])])
        case "died":
            started[0].is_open = False
    assert held.serving(*opened(first), None) is not backend and len(started) == 2


def uploaded(folder):
    url = f"memory://{folder.parent.name}/{folder.name}"
    fsspec.filesystem("memory").put(str(folder), url, recursive=True)
    return url


def test_only_what_is_loaded_stays_staged(started, first, second):
    held, stages = HeldBackend(), []
    for folder in first, second:
        config, files = opened(uploaded(folder))
        held.serving(config, files, None)
        stages.append(files.weights.local_folder(weights=False))
    del files
    assert [stage.exists() for stage in stages] == [False, True]
    held.close()
    assert not stages[1].exists()


def test_a_download_is_shared_and_never_seen_in_part(first, monkeypatch):
    """The first breaks off. The second is under way while others want the same files."""
    url, storage = uploaded(first), type(fsspec.filesystem("memory"))
    download, attempts = storage.get_file, []
    under_way, may_end = threading.Event(), threading.Event()

    def slow_download(self, source, target):
        if source.endswith(".safetensors"):
            attempts.append(source)
            with open(target, "w") as file:
                file.write("half")
            if len(attempts) == 1:
                raise OSError("It broke off.")
            under_way.set()
            assert may_end.wait(60)
        download(self, source, target)

    monkeypatch.setattr(storage, "get_file", slow_download)
    (_, files), (config, same_files) = opened(url), opened(url)
    with pytest.raises(OSError, match="broke off"):
        fetch(files)
    with ThreadPoolExecutor() as pool:
        pool.submit(fetch, files)
        assert under_way.wait(60)
        waiting = pool.submit(same_files.weights.local_folder, weights=True)
        assert engine_key(config, same_files)
        assert not (files.weights.local_folder(weights=False) / "model.safetensors").exists()
        may_end.set()
        staged = waiting.result() / "model.safetensors"
    assert staged.read_bytes() == (first / staged.name).read_bytes() and len(attempts) == 2


def test_on_transformers_the_end_tokens_follow_the_checkpoint(first, second):
    request, held = Request(tokens([5, 6]), decoding=Decoding(4)), HeldBackend()
    greedy = plain_answer(random_model("llama", seed=1), request).tokens
    edit(second / "generation_config.json", eos_token_id=greedy[0])
    backend = held.serving(*opened(first, "transformers"), None)
    assert held.serving(*opened(second, "transformers"), None) is backend
    assert answers_of(backend, [request])[0].tokens == greedy[:1] != greedy


def test_a_path_is_kept_once_its_trial_could_have_failed(first, second, tmp_path, monkeypatch):
    """The first checkpoint's attention adds nothing, as some trainers initialize it."""
    blind = shutil.copytree(first, tmp_path / "blind")
    tensors = load_file(first / "model.safetensors")
    save_file({k: v * ("o_proj" not in k) for k, v in tensors.items()}, blind / "model.safetensors")
    choose, choices, counts, held = in_process.choose_path, [], [], HeldBackend()
    monkeypatch.setattr(in_process, "choose_path", lambda *a: choices.append(1) or choose(*a))
    for folder in blind, first, second, blind, first:
        held.serving(*opened(folder, "transformers"), None)
        counts.append(len(choices))
    assert counts == [1, 2, 2, 2, 2]
