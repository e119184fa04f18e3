"""Models with recurrent layers on vLLM and SGLang. No engine has to be installed."""

import json
import subprocess
import sys
from collections import deque

import numpy as np
import pytest
import transformers
from safetensors.numpy import save_file

from benchmarks.engines import counted_tokens, distinct_tokens
from lighteval_batch.backends.engines import backend
from lighteval_batch.backends.engines.hybrids import expected_state_step
from lighteval_batch.backends.engines.process import EngineError
from lighteval_batch.config.manifest import ModelEntry
from lighteval_batch.models.model_files import ModelFiles
from lighteval_batch.requests import Answer, Decoding, Request
from lighteval_batch.runs.costs import TokenCount
from tests.support.engines import branching_requests
from tests.support.plain_answers import answers_of, tokens
from tests.support.tiny_models import byte_tokenizer

READY = {"engine": "fake", "device": "cpu", "cache_tokens": 10**6}


def checkpoint(folder, architecture, engine="vllm", **model_args):
    transformers.AutoConfig.for_model(architecture).save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    save_file({"weight": np.zeros(1)}, folder / "model.safetensors")
    model_args = {"model_name": str(folder), "device": "cuda"} | model_args
    config = ModelEntry(backend=engine, model_args=model_args).model_args
    return config, ModelFiles(config, str(folder / "cache"))


class StateEngine:
    """Saves a state near the end of each prompt. Calls that it holds together share nothing."""

    def __init__(self, step, overhang):
        self._step, self._overhang = step, overhang
        self._saved, self._running = {()}, deque()

    def send(self, call):
        if prompt := tuple(call.get("tokens", ())):
            start = call.get("start", len(prompt))
            cached = max(len(s) for s in self._saved if prompt[: start - 1][: len(s)] == s)
            self._running.append((call, prompt, cached))

    def receive(self, *_):
        call, prompt, cached = self._running.popleft()
        self._saved.add(prompt[: (len(prompt) - self._overhang) // self._step * self._step])
        reply = {"name": call["name"], "cached": cached}
        if decoding := call.get("decoding"):
            count = decoding["max_new_tokens"]
            return reply | {"tokens": [5] * count, "logprobs": [-1] * count, "finish": "length"}
        scores = {"logprobs": [], "candidates": [-1] * len(call["candidates"])}
        return reply | scores | {"greedy": True, "likeliest": 0}


def started(monkeypatch, config, files, step=16, overhang=1):
    ready = READY | {"state_step": step, "state_overhang": overhang}
    monkeypatch.setattr(backend, "_start", lambda *_: (StateEngine(step, overhang), ready))
    return backend.EngineBackend.load(config, files)


@pytest.mark.parametrize(
    ("engine", "model_args", "step", "overhang", "most"),
    [
        ("vllm", {}, 16, 1, 1.5),
        ("vllm", {"prefix_match_unit": 32}, 32, 1, 2.1),
        ("sglang", {}, 64, 0, 2.6),
        ("sglang", {"mamba_radix_cache_strategy": "no_buffer"}, 1, 0, 1.05),
    ],
)
def test_states_are_saved_where_calls_part(
    tmp_path, monkeypatch, engine, model_args, step, overhang, most
):
    config, files = checkpoint(tmp_path, "qwen3_5", engine, **model_args)
    model, requests = started(monkeypatch, config, files, step, overhang), branching_requests()
    assert all(isinstance(answer, Answer) for answer in answers_of(model, requests))
    computed = model.prompt_tokens - model.cached_tokens
    assert computed == pytest.approx(counted_tokens(requests, TokenCount.of(config, files)), 0.03)
    assert computed <= most * distinct_tokens(requests)


def test_shots_that_were_not_seen_to_be_shared_are_read_only_once_more(tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "READ_AHEAD", 1)
    model = started(monkeypatch, *checkpoint(tmp_path, "qwen3_5"))
    answers_of(model, [Request(tokens([5] * 320 + [n] * 10), [tokens([6])]) for n in range(9, 29)])
    assert model.prompt_tokens - model.cached_tokens == 2 * 320 + 1 + 20 * 10


def test_long_generations_are_left_for_other_replicas(tmp_path, monkeypatch):
    model = started(monkeypatch, *checkpoint(tmp_path, "qwen3_5", batch_size=1))
    waiting, left = deque(Request(tokens([n]), decoding=Decoding(2048)) for n in range(9)), []
    model.answer((waiting.popleft() for _ in range(9)), lambda *_: left.append(len(waiting)))
    assert left[0] == 7


@pytest.mark.parametrize(
    ("architecture", "model_args", "unit", "counted"),
    [
        ("qwen3_5", {}, 16, 120),
        ("qwen3_next", {"prefix_match_unit": 64}, 64, 168),
        ("falcon_h1", {}, 16, 120),
        ("nemotron_h", {}, 16, 120),
        ("qwen3_5", {"enable_prefix_caching": False}, 16, 232),
        ("mamba2", {}, None, 232),
        ("recurrent_gemma", {}, None, 232),
        ("gpt_oss", {}, None, 116),
        ("lfm2", {}, None, 116),  # whose default has no convolution
        ("llama", {"enable_prefix_caching": False}, None, 232),
    ],
)
def test_vllms_match_unit_and_the_count(tmp_path, architecture, model_args, unit, counted):
    config, files = checkpoint(tmp_path, architecture, **model_args)
    assert backend.setup_of(config, files, None).arguments.get("prefix_match_unit") == unit
    requests = [Request(tokens([5] * 116), decoding=Decoding(1))] * 2
    assert counted_tokens(requests, TokenCount.of(config, files)) == counted


@pytest.mark.parametrize(
    ("settings", "step"),
    [
        ({"text_config": {"layer_types": ["linear_attention", "full_attention"]}}, 64),
        ({"layer_types": ["mamba", "attention"], "mamba_chunk_size": 256}, 256),
    ],
)
def test_layers_that_a_file_lists_are_read_without_transformers(tmp_path, settings, step):
    on_sglang, on_vllm = checkpoint(tmp_path, "llama", "sglang"), checkpoint(tmp_path, "llama")
    (tmp_path / "config.json").write_text(json.dumps(settings))  # which transformers cannot read
    assert on_sglang[1].has_recurrent_layers()
    assert (expected_state_step(*on_sglang), expected_state_step(*on_vllm)) == (step, 16)


@pytest.mark.parametrize("is_users", [False, True])
def test_only_a_default_that_vllm_refuses_is_dropped(tmp_path, monkeypatch, is_users):
    def start(setup, _):
        if "prefix_match_unit" in setup.arguments:
            raise EngineError("ValueError: Invalid prefix_match_unit=16; partial cache hits")
        return None, READY | {"state_step": 512, "state_overhang": 1}

    monkeypatch.setattr(backend, "_start", start)
    config, files = checkpoint(
        tmp_path, "qwen3_5", **({"prefix_match_unit": 16} if is_users else {})
    )
    if is_users:
        with pytest.raises(EngineError):
            backend.EngineBackend.load(config, files)
    else:
        assert backend.EngineBackend.load(config, files).engine == "fake"


def test_a_dry_run_counts_a_hybrid_without_torch(project):
    checkpoint(project.folder / "hybrid", "qwen3_5")
    model_args = {"model_name": "./hybrid", "device": "cuda"}
    project.manifest["models"] = [{"backend": "vllm", "model_args": model_args}]
    project.manifest["executor"] = {"kind": "slurm"}
    code = (
        "import sys; from lighteval_batch.cli.main import main;"
        "sys.exit(main(sys.argv[1:]) or any(name.startswith('torch') for name in sys.modules))"
    )
    arguments = ["run", project.save(), "--dry-run", "--json"]
    [hybrid] = json.loads(subprocess.check_output([sys.executable, "-c", code, *arguments]))
    checkpoint(project.folder / "hybrid", "llama")
    [dense] = json.loads(project.cli(*arguments).stdout)
    assert hybrid["prompt_tokens"] > dense["prompt_tokens"]
