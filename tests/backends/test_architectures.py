"""Each causal architecture of the installed transformers, tiny, against its own forward passes."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from lighteval_batch.backends.transformers.backend import TransformersBackend
from lighteval_batch.backends.transformers.fork_runner import ForkRunner
from lighteval_batch.backends.transformers.plain_runner import PlainRunner
from lighteval_batch.backends.transformers.tree.runner import TreeRunner
from lighteval_batch.requests import Decoding, Request
from tests.backends.test_transformers import DEVICE, LARGE, RULES, SMALL
from tests.support.plain_answers import (
    answers_of,
    assert_same,
    mixed_requests,
    plain_answer,
    tokens,
)
from tests.support.tiny_architectures import CAUSAL_TYPES, tiny_model_of

# The last two share nothing, and differ in length by more than a small step holds.
REQUESTS = [*mixed_requests()[:7], Request(tokens([5]), decoding=Decoding(12))]
REQUESTS += [Request(tokens(range(n, 2 * n)), decoding=Decoding(3)) for n in (30, 70)]
RUNNERS = {
    TreeRunner: "deepseek_v3 gemma3 gemma4 glm4_moe gpt_oss qwen2_moe",
    ForkRunner: "falcon_h1 granitemoehybrid llama4_text nemotron_h qwen3_5_text qwen3_next",
    PlainRunner: "jamba recurrent_gemma rwkv",
}
# Encoders with a head for generating, whose `generate` differs from their own forward pass.
NOT_TRULY_CAUSAL = {"camembert", "cpmant", "data2vec-text", "prophetnet", "xlm", "xlnet"}
NOT_TRULY_CAUSAL |= {"roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl"}


def checked_runner(model, requests=REQUESTS):
    expected = [plain_answer(model, request) for request in requests]
    backend = TransformersBackend(model, RULES, SMALL)
    assert_same(answers_of(backend, requests), expected)
    assert_same(
        answers_of(TransformersBackend(model, RULES, LARGE, backend.path), requests), expected
    )
    return backend.runner


@pytest.mark.slow
@pytest.mark.parametrize(
    ("runner", "model_type"),
    [(runner, name) for runner, names in RUNNERS.items() for name in names.split()],
)
def test_a_family_takes_its_path_in_either_precision(runner, model_type):
    model = tiny_model_of(model_type).to(DEVICE)
    assert type(checked_runner(model)) is runner
    assert type(TransformersBackend(model.to(torch.bfloat16), RULES, SMALL).runner) is runner


@pytest.mark.every_architecture
@pytest.mark.parametrize("model_type", CAUSAL_TYPES)
def test_every_architecture_equals_its_forward_passes(model_type, record_property):
    try:
        model = tiny_model_of(model_type).to(DEVICE)
    except Exception as error:
        pytest.skip(f"It cannot be shrunk: {error!r:.80}")
    choices_only = model_type in NOT_TRULY_CAUSAL
    runner = checked_runner(model, [r for r in REQUESTS if not (choices_only and r.decoding)])
    record_property("runner", type(runner).__name__)


@pytest.mark.parametrize(
    ("kind", "is_remote_code"),
    [("chunked_attention", False), ("full_attention", False), ("full_attention", True)],
)
def test_llama_4_scales_queries_by_their_true_positions(kind, is_remote_code):
    config = tiny_model_of("llama4_text").config
    config.layer_types = [kind] * 3 + ["full_attention"]
    config.floor_scale, config.attn_scale = 65, 1.0  # beyond the trial, as the real 8,192 is
    requests = [Request(tokens(range(n, 2 * n)), decoding=Decoding(3)) for n in (30, 70)]
    model = AutoModelForCausalLM.from_config(config).to(DEVICE).eval()
    if is_remote_code:
        model.__class__ = type("RemoteLlama4", (type(model),), {})
    checked_runner(model, requests)


def test_a_hybrid_reads_shared_shots_once():
    model, read = tiny_model_of("qwen3_5_text"), []
    backend = TransformersBackend(model, RULES, LARGE)
    model.get_input_embeddings().register_forward_hook(lambda _, i, o: read.append(i[0].numel()))
    shots, letters = list(range(2, 202)), [tokens([5]), tokens([6])]
    answers_of(backend, [Request(tokens([*shots, n, n]), letters) for n in range(10, 20)])
    assert sum(read) == 200 + 10 * 2


def test_short_choices_are_not_padded_to_a_long_one():
    model, read = tiny_model_of("qwen3_5_text"), []
    backend = TransformersBackend(model, RULES, LARGE)
    model.get_input_embeddings().register_forward_hook(lambda _, i, o: read.append(i[0].numel()))
    choices = [tokens(range(2, 62)), *(tokens([n, n]) for n in range(3, 6))]
    answers_of(backend, [Request(tokens([9]), choices)])
    assert read == [60, 3 * 2]


def test_recurrent_layers_pad_no_chunk_and_get_their_size_back():
    model, sizes = tiny_model_of("granitemoehybrid"), []
    layer = next(module for module in model.modules() if hasattr(module, "A_log"))
    layer.chunk_size = 16
    backend = TransformersBackend(model, RULES, LARGE)
    layer.register_forward_hook(lambda *_: sizes.append(layer.chunk_size))
    answers_of(backend, [Request(tokens([9]), [tokens(range(2, 22))])])
    assert (sizes, layer.chunk_size) == ([10], 16)
