"""One running engine answers for checkpoint after checkpoint, on each real backend."""

import contextlib
import json
import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from lighteval_batch.backends.engines import process
from lighteval_batch.backends.held import HeldBackend
from lighteval_batch.config.manifest import ModelEntry
from lighteval_batch.errors import EvaluationError
from lighteval_batch.models.model_files import ModelFiles
from lighteval_batch.requests import Decoding, Request
from tests.support import forgetful_host
from tests.support.engines import ENGINES, HYBRID, WIDE, cpu_arguments
from tests.support.plain_answers import answers_of, assert_same, plain_answer, tokens
from tests.support.tiny_models import random_model, save_model

pytestmark = pytest.mark.parametrize("backend", ["transformers", *ENGINES])

SHOTS = list(range(40, 140))
EXACT = [
    Request(tokens([*SHOTS, 7, 8]), [tokens([9]), tokens([10, 11, 12])]),
    Request(tokens([*SHOTS, 7, 9]), decoding=Decoding(3)),
]
SAMPLED = Request(tokens([*SHOTS, 8]), decoding=Decoding(4, temperature=1.3, seed=5))
# An engine is still busy with it when its answer is delivered.
ABORTED = Request(tokens(SHOTS), decoding=Decoding(300, stop=tuple(map(chr, range(33, 127)))))


@pytest.fixture
def serve(backend, tmp_path):
    with contextlib.closing(HeldBackend()) as held:

        def serve(folder, **model_args):
            model_args = cpu_arguments(backend, folder) | model_args
            config = ModelEntry(backend=backend, model_args=model_args).model_args
            return held.serving(config, ModelFiles(config, str(tmp_path / "cache")), None)

        yield serve


def checked_sample(engine, model):
    """Compares an engine with a model's plain forward passes, and returns what it samples."""
    assert_same(answers_of(engine, EXACT), [plain_answer(model, request) for request in EXACT])
    [sample] = answers_of(engine, [SAMPLED])  # beside a greedy one, SGLang draws in another way
    [expected] = plain_answer(model, Request(SAMPLED.context, [tokens(sample.tokens)])).logprobs
    assert sample.logprobs[0] == pytest.approx(expected, abs=1e-3)
    answers_of(engine, [ABORTED])
    return sample.tokens


def assert_one_engine_serves(serve, checkpoints, **model_args):
    """The first checkpoint comes again at the end, where it must sample as from a fresh start."""
    engines, samples = [], []
    for folder, model in [*checkpoints, checkpoints[0]]:
        engines.append(serve(folder, **model_args))
        samples.append(checked_sample(engines[-1], model))
    assert len(set(engines)) == 1
    assert samples[-1] == samples[0] != samples[1]


def training_run(folder, count, **settings):
    return [
        (save_model(folder / str(seed), seed=seed, **settings), random_model(seed=seed, **settings))
        for seed in range(count)
    ]


@pytest.fixture
def forgetful(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    monkeypatch.setattr(process, "_HOST", forgetful_host.__name__)


def test_eight_checkpoints_and_none_reads_the_last_ones_cache(
    backend, serve, tmp_path, forgetful, monkeypatch
):
    """The engines run them in two parallel parts, whose embeddings are tied."""
    settings = WIDE | {"architecture": "llama", "tie_word_embeddings": True}
    parallel = {} if backend == "transformers" else {"tp_size": 2}
    checkpoints = training_run(tmp_path, 8, **settings)
    assert_one_engine_serves(serve, checkpoints, **parallel)

    folder, model = checkpoints[1]
    stale = folder.rename(tmp_path / forgetful_host.STALE)
    if backend == "transformers":
        old = serve(checkpoints[0][0]).runner
        kept = {"_queue": old._queue, "_scheduler": old._scheduler, "_memory": old._memory}
        vars(serve(stale).runner).update(kept)
    engine, unshared = serve(stale, **parallel), Request(tokens([3, 4]), [tokens([5, 6])])
    with pytest.raises(AssertionError):
        checked_sample(engine, model)
    assert_same(answers_of(engine, [unshared]), [plain_answer(model, unshared)])


def test_a_hybrid_keeps_no_state_and_no_tensor_that_the_next_one_lacks(backend, serve, tmp_path):
    checkpoints = training_run(tmp_path, 3, **HYBRID)
    assert_one_engine_serves(serve, checkpoints)

    if backend == "transformers":  # an engine is started anew for it, as test_held.py shows
        weights = checkpoints[1][0] / "model.safetensors"
        save_file({k: v for k, v in load_file(weights).items() if "q_proj" not in k}, weights)
        with pytest.raises(EvaluationError, match="lacks weights"):
            serve(weights.parent)
        checked_sample(serve(checkpoints[2][0]), checkpoints[2][1])


def save_adapter(folder, base, seed, rank, targets):
    """Returns the folder, which holds only an adapter, and the base with that merged in."""
    model, tensors = random_model("llama", **WIDE), {}
    torch.manual_seed(seed)
    for name, layer in model.named_modules():
        if name.endswith(targets):
            down = torch.randn(rank, layer.in_features) / 5
            up = torch.randn(layer.out_features, rank) / 5
            layer.weight.data += up @ down
            tensors[f"base_model.model.{name}.lora_A.weight"] = down
            tensors[f"base_model.model.{name}.lora_B.weight"] = up
    settings = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": targets}
    folder.mkdir()
    (folder / "adapter_config.json").write_text(
        json.dumps(settings | {"base_model_name_or_path": str(base)})
    )
    save_file(tensors, folder / "adapter_model.safetensors")
    return folder, model


def test_adapters_of_one_base(backend, serve, tmp_path):
    """The last has a lower rank and leaves out a layer, which must go back to the base's."""
    base, both = save_model(tmp_path / "base", **WIDE), ("o_proj", "down_proj")
    kinds = [(8, both), (8, both), (8, both), (4, ("o_proj",))]
    adapters = [save_adapter(tmp_path / str(n), base, n, *kind) for n, kind in enumerate(kinds)]
    model_args = {"lora_backend": "torch_native"} if backend == "sglang" else {}
    assert_one_engine_serves(serve, adapters, **model_args)
