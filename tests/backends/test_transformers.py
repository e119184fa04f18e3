"""The transformers backend against one plain forward pass for each request and token."""

import weakref
from contextlib import suppress
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoModelForCausalLM

from lighteval_batch.backends.selection import load_backend
from lighteval_batch.backends.transformers import gpu_tuning
from lighteval_batch.backends.transformers.backend import TransformersBackend
from lighteval_batch.backends.transformers.fork_runner import ForkRunner
from lighteval_batch.backends.transformers.limits import Limits
from lighteval_batch.backends.transformers.plain_runner import PlainRunner
from lighteval_batch.backends.transformers.tree import attention
from lighteval_batch.backends.transformers.tree.prefix_tree import PrefixTree
from lighteval_batch.backends.transformers.tree.row_groups import row_groups
from lighteval_batch.backends.transformers.tree.runner import TreeRunner
from lighteval_batch.config.models import TransformersModelConfig
from lighteval_batch.models.completion import StopRules
from lighteval_batch.models.model_files import ModelFiles
from lighteval_batch.requests import Answer, Decoding, Failure, Request
from tests.support.plain_answers import (
    answers_of,
    assert_same,
    mixed_requests,
    plain_answer,
    plain_logprobs,
    tokens,
)
from tests.support.tiny_models import (
    ARCHITECTURES,
    EOS,
    VOCABULARY,
    byte_tokenizer,
    random_model,
    random_wrapper,
)

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SMALL = Limits(
    40, 16, rows=3, row_bytes=2**30, padding_pairs=8, least_spared_tokens=1, pass_tokens=2
)
LARGE = Limits(step_tokens=4096, block_tokens=256, rows=64, row_bytes=2**30)
RULES = StopRules(byte_tokenizer(), {EOS}, TransformersModelConfig(model_name="tiny"))
TREE_MODEL_TYPES = sorted(set(ARCHITECTURES) - {"bloom", "lfm2", "mamba", "phi3+longrope"})


def model_on_device(architecture="llama", **settings):
    return random_model(architecture, **settings).to(DEVICE)


def watched_model(architecture="llama", **settings):
    """With its path chosen already, so that a test's hooks do not see the trial."""
    model = model_on_device(architecture, **settings)
    model.chosen_path = TransformersBackend(model, RULES, SMALL).path
    return model


def answers(model, requests, limits=SMALL):
    return answers_of(
        TransformersBackend(model, RULES, limits, getattr(model, "chosen_path", None)), requests
    )


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_path_equals_a_plain_forward_pass(architecture):
    requests, reference = mixed_requests(), model_on_device(architecture)
    expected = [plain_answer(reference, request) for request in requests]
    for limits in SMALL, LARGE:
        assert_same(answers(model_on_device(architecture), requests, limits), expected)


def test_the_tree_is_used_for_exactly_the_tested_architectures():
    backends = {
        name: TransformersBackend(random_model(name), RULES, SMALL) for name in ARCHITECTURES
    }
    on_tree = {name for name, backend in backends.items() if type(backend.runner) is TreeRunner}
    assert on_tree == set(TREE_MODEL_TYPES)


_sequences = st.lists(st.integers(2, 4), min_size=1, max_size=9).map(tokens)
_requests = st.builds(
    Request, _sequences, st.lists(_sequences, min_size=1, max_size=3)
) | st.builds(Request, _sequences, decoding=st.builds(Decoding, st.integers(1, 5)))


@pytest.fixture(scope="module", params=["llama", "lfm2"])
def tree_or_fork_model(request):
    return watched_model(request.param)


@given(st.lists(_requests, min_size=1, max_size=8), st.integers(1, 30), st.integers(1, 4))
def test_any_tree_equals_plain_scoring(tree_or_fork_model, requests, step_tokens, rows):
    reference = tree_or_fork_model
    limits = Limits(
        step_tokens,
        block_tokens=5,
        rows=rows,
        row_bytes=2**30,
        least_spared_tokens=1,
        pass_tokens=rows // 2,
    )
    expected = [plain_answer(reference, request) for request in requests]
    assert_same(answers(reference, requests, limits), expected)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.25)])
def test_every_length_across_the_kernels_tiles(dtype, tolerance):
    settings = {"head_dim": 64, "initializer_range": 0.15}
    model, reference = watched_model(**settings).to(dtype), model_on_device(**settings)
    text = tokens(np.random.default_rng(0).integers(2, VOCABULARY, 140))
    expected = plain_answer(reference, Request(text[:1], [text[1:]])).logprobs[0]
    for length in range(1, len(text)):
        [answer] = answers(model, [Request(text[:1], [text[1 : length + 1]])], LARGE)
        assert answer.logprobs[0] == pytest.approx(expected[:length], abs=tolerance)


def flash_by_definition(query, keys, values, query_starts, key_starts, *rest, **settings):
    """A stand-in for torch's flash kernel, which runs on a GPU only."""
    (most_queries, most_keys, _, is_causal, _), counts = rest, settings["seqused_k"]
    assert most_queries >= query_starts.diff().max() and most_keys >= counts.max()
    group, outputs, totals = query.shape[1] // keys.shape[1], [], []
    for n, (first, count) in enumerate(zip(key_starts, counts, strict=False)):
        new = query[query_starts[n] : query_starts[n + 1]]
        seen = [part[first : first + count].repeat_interleave(group, 1) for part in (keys, values)]
        scores = torch.einsum("qhd,khd->hqk", new, seen[0]) * settings["scale"]
        if is_causal:
            distance = torch.arange(count - len(new), count)[:, None] - torch.arange(count)
            scores[:, (distance < 0) | (distance > settings.get("window_size_left", count))] = -1e30
        outputs.append(torch.einsum("hqk,khd->qhd", scores.softmax(-1), seen[1]))
        totals.append(scores.logsumexp(-1).nan_to_num(neginf=torch.inf))
    return torch.cat(outputs), torch.cat(totals, 1)


@pytest.mark.parametrize("architecture", TREE_MODEL_TYPES)
def test_the_gpus_shortcuts_change_no_answer(architecture, monkeypatch):
    kernel = mock.Mock(wraps=flash_by_definition)
    monkeypatch.setattr(attention, "suits_flash", lambda _: True)
    monkeypatch.setattr(gpu_tuning, "_flash_kernel", kernel)
    model, requests = random_model(architecture), mixed_requests()[:10]
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data.uniform_(0.5, 1.5)
    expected = [plain_answer(model, request) for request in requests]
    gpu_tuning.fuse_norms(model)
    for limits in SMALL, LARGE:
        assert_same(answers(model, requests, limits), expected)
    assert kernel.called == (architecture != "gemma2")  # the kernel cannot cap scores


def test_this_torchs_flash_kernel_takes_our_call():
    tree = PrefixTree(tokens([]), capacity=8)
    tree.add(tokens([5, 6, 7]), 0)
    query, memory = torch.empty(2, 3, 2, 2, 8, device="meta", dtype=torch.bfloat16)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        output, _ = gpu_tuning.FlashChains(tree.chains).attend(query, memory, 9, 0.5)
    assert output.shape == query.shape


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
@pytest.mark.parametrize("architecture", sorted(set(TREE_MODEL_TYPES) - {"gemma2"}))
def test_flash_attention_in_half_precision_equals_the_cpu(architecture):
    reference = random_model(architecture, initializer_range=0.15).half().float()
    requests = mixed_requests()
    for limits in SMALL, LARGE:
        model = model_on_device(architecture, initializer_range=0.15).half()
        with mock.patch.object(gpu_tuning, "_flash_kernel", wraps=gpu_tuning._flash_kernel) as used:
            given = answers(model, requests, limits)
        # Rounding can change a generation's tokens, so the CPU scores those that it has.
        scored = [
            Request(request.context, request.continuations or [tokens(answer.tokens)])
            for request, answer in zip(requests, given, strict=True)
        ]
        for kind in True, False:
            errors = [
                np.abs(
                    np.concatenate(a.logprobs) - np.concatenate(plain_answer(reference, r).logprobs)
                )
                for r, a in zip(scored, given, strict=True)
                if bool(a.tokens) == kind
            ]
            # Not the largest error, since rounding can send a token to another expert.
            assert used.called and np.quantile(np.concatenate(errors), 0.97) < 0.02


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_a_gpu_draws_the_samples_that_a_cpu_draws(architecture):
    decodings = [Decoding(20, temperature=0.9, top_p=0.95, seed=seed) for seed in range(12)]
    requests = [Request(tokens(range(5, 99)), decoding=decoding) for decoding in decodings]
    on_cpu = answers(random_model(architecture), requests, LARGE)
    assert_same(answers(model_on_device(architecture), requests, LARGE), on_cpu)


def test_a_prompt_is_stored_once_for_all_its_answers():
    decodings = [Decoding(6, 6, temperature=1, seed=seed) for seed in range(16)]
    prompts = [tokens([n] * 400) for n in (5, 6, 7)]
    requests = [Request(prompt, decoding=decoding) for prompt in prompts for decoding in decodings]
    backend = TransformersBackend(random_model("llama"), RULES, LARGE)
    shared = answers_of(backend, requests)
    memory = backend.runner._memory
    assert memory.rows.length == 128 and len(memory.prefixes.layers[0]) <= 3 * 400 * 1.4
    copied = replace(LARGE, least_spared_tokens=10**9)
    assert_same(shared, answers(random_model("llama"), requests, copied))


def test_shared_tokens_are_read_once_and_logits_made_only_where_scored():
    model, read, scored = watched_model(), [], []
    model.get_input_embeddings().register_forward_hook(lambda _, i, o: read.append(o.shape[1]))
    model.lm_head.register_forward_hook(lambda _, i, o: scored.append(o.shape[1]))
    last_mlp = model.model.layers[-1].mlp
    last_mlp.act_fn.register_forward_hook(lambda _, i, o: scored.append(o.shape[1]))
    shots = list(range(2, 202))
    choices = [tokens([5, 6]), tokens([7, 8]), tokens([9])]
    answers(model, [Request(tokens([*shots, n, n]), choices) for n in range(10, 20)], LARGE)
    assert sum(read) == 200 + 10 * (2 + 2)
    assert scored == [10 * 3, 10 * 3]


@pytest.mark.parametrize("architecture", ["llama", "gemma3_text"])
@pytest.mark.parametrize("padding_pairs", [40, 10**9])
def test_drafts_save_passes_and_change_no_token(architecture, padding_pairs):
    requests = [Request(tokens([n, n + 1]), decoding=Decoding(120)) for n in range(20, 26)]
    # With such small weights a random model soon repeats itself.
    reference, model = (watched_model(architecture, initializer_range=0.05) for _ in range(2))
    expected = [plain_answer(reference, request) for request in requests]
    passes = failing_when(model, lambda _: False)
    assert_same(answers(model, requests, replace(LARGE, padding_pairs=padding_pairs)), expected)
    assert len(passes) < max(len(answer.tokens) for answer in expected) * 0.9


def test_a_long_draft_does_not_pad_its_neighbours():
    groups = row_groups(np.array([100, 101, 100, 99]), np.array([1, 1, 13, 1]), padding=500)
    assert [(list(g.rows), g.width, g.length) for g in groups] == [
        ([0, 1], 1, 101),
        ([2], 13, 100),
        ([3], 1, 99),
    ]


def test_generations_that_outgrow_the_memory_wait_and_go_on():
    decoding = Decoding(400, min_new_tokens=400)
    requests = [Request(tokens([5 + n] * 20), decoding=decoding) for n in range(3)]
    model, read = watched_model(), []
    model.get_input_embeddings().register_forward_hook(lambda _, i, o: read.append(o.shape[1]))
    three_short_rows = replace(LARGE, row_bytes=3 * 384 * 256)
    assert_same(answers(model, requests, three_short_rows), answers(model_on_device(), requests))
    assert max(read) > 200  # one was read again from its start


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_samples_depend_on_the_seed_and_not_on_the_batch(architecture):
    decodings = [Decoding(8, temperature=0.9, top_p=0.95, seed=seed) for seed in range(12)]
    requests = [Request(tokens([5, 6, 7]), decoding=decoding) for decoding in decodings]
    together = answers(model_on_device(architecture), requests, LARGE)
    alone = answers(model_on_device(architecture), requests[::-1], replace(SMALL, rows=1))
    assert_same(together, alone[::-1])
    assert len({tuple(answer.tokens) for answer in together}) == 12


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({"top_k": 3}, lambda p: torch.arange(len(p)) < 3),
        ({"top_p": 0.3}, lambda p: p.cumsum(0) - p < 0.3),
        ({"min_p": 0.5}, lambda p: p >= 0.5 * p[0]),
    ],
)
def test_samples_follow_the_filtered_distribution(settings, kept):
    context = tokens([5, 6, 7])
    chances, order = (plain_logprobs(model_on_device(), context)[-1] / 0.7).softmax(0).sort(0, True)
    chances = chances * kept(chances) / chances[kept(chances)].sum()
    decodings = [Decoding(1, temperature=0.7, seed=seed, **settings) for seed in range(1500)]
    drawn = answers(model_on_device(), [Request(context, decoding=d) for d in decodings], LARGE)
    shares = np.bincount([answer.tokens[0] for answer in drawn], minlength=VOCABULARY) / len(drawn)
    assert shares[order] == pytest.approx(chances.numpy(), abs=0.04)
    assert not shares[order][chances == 0].any()


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_only_the_request_sets_the_repetition_penalty(architecture):
    context = tokens([5, 6, 7, 8])
    for penalty in 1.0, 1.8:
        inputs = torch.tensor([context.tolist()], device=DEVICE)
        expected = model_on_device(architecture).generate(
            inputs, max_new_tokens=30, repetition_penalty=penalty
        )
        model = model_on_device(architecture)
        model.generation_config.update(do_sample=True, repetition_penalty=5.0)
        request = Request(context, decoding=Decoding(30, repetition_penalty=penalty))
        assert answers(model, [request])[0].tokens == expected[0, 4:].tolist()


@pytest.mark.parametrize("penalty", ["frequency_penalty", "presence_penalty"])
def test_a_large_penalty_stops_repeats(penalty):
    decodings = Decoding(60, min_new_tokens=60), Decoding(60, min_new_tokens=60, **{penalty: 99.0})
    free, penalized = answers(model_on_device(), [Request(tokens([5]), [], d) for d in decodings])
    assert len(set(free.tokens)) < len(set(penalized.tokens)) == 60


def failing_when(model, too_big):
    sizes = []

    def fail(_, arguments):
        sizes.append(arguments[0].shape)
        if too_big(arguments[0]):
            raise torch.OutOfMemoryError

    model.get_input_embeddings().register_forward_pre_hook(fail)
    return sizes


def test_batches_halve_until_they_fit():
    model = watched_model("bloom")
    sizes = failing_when(model, lambda batch: len(batch) > 2)
    requests = [Request(tokens([n, n]), [tokens([3])]) for n in range(2, 10)]
    expected = [plain_answer(model_on_device("bloom"), request) for request in requests]
    assert_same(answers(model, requests, replace(LARGE, rows=8)), expected)
    assert [rows for rows, _ in sizes] == [8, 4, 2, 2, 2, 2]


@pytest.mark.parametrize("failing_step", [1, 3, 6, 9])
def test_running_out_of_memory_changes_no_answer(failing_step):
    requests, model = mixed_requests(), watched_model()
    sizes = failing_when(model, lambda _: len(sizes) == failing_step)
    assert_same(answers(model, requests), answers(model_on_device(), requests))
    assert max(length for _, length in sizes[failing_step:]) <= SMALL.step_tokens // 2 + 3


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_a_request_that_never_fits_fails_alone(architecture):
    model = watched_model(architecture)
    failing_when(model, lambda batch: (batch == 99).any())
    requests = [Request(tokens([n] * 30), [tokens([3])]) for n in (5, 99, 6)]
    before, failure, after = answers(model, requests)
    assert failure == Failure("Out of memory on its own, at 30 tokens.")
    assert isinstance(before, Answer) and isinstance(after, Answer)


@pytest.mark.parametrize("runner", [PlainRunner, ForkRunner])
def test_a_finished_row_never_steps_past_the_last_position(runner):
    model = model_on_device("gpt2", n_positions=32)
    model.chosen_path = partial(runner, pads_left=True)
    requests = [Request(tokens([5] * n), decoding=Decoding(32 - n, 32 - n)) for n in (30, 2)]
    assert [len(answer.tokens) for answer in answers(model, requests)] == [2, 30]


def test_nan_is_a_failure_and_not_an_answer():
    model = model_on_device()
    model.lm_head.weight.data[7] = torch.nan
    requests = [Request(tokens([5]), [tokens([3])]), Request(tokens([5]), decoding=Decoding(4))]
    assert all("NaN" in failure.reason for failure in answers(model, requests))


def test_half_precision_log_probabilities_are_taken_in_float32():
    request = Request(tokens([5, 6]), [tokens(range(10, 50))])
    [answer] = answers(model_on_device().bfloat16(), [request])
    logprobs = torch.tensor(answer.logprobs[0])
    assert (logprobs != logprobs.bfloat16().float()).float().mean() > 0.9
    expected = plain_answer(model_on_device(), request).logprobs[0]
    assert answer.logprobs[0] == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "bloom"])
def test_a_cpu_without_half_precision_gives_half_precision_answers(architecture, monkeypatch):
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: False)
    request, dtypes = Request(tokens([5, 6]), [tokens(range(10, 50))]), set()
    model = random_model(architecture).bfloat16()
    model.lm_head.register_forward_hook(lambda _, i, o: dtypes.add(o.dtype))
    [answer] = answers(model, [request])
    expected = plain_answer(random_model(architecture).bfloat16(), request).logprobs[0]
    assert answer.logprobs[0] == pytest.approx(expected, abs=0.15)
    assert dtypes == {torch.bfloat16}


def test_a_gpus_number_in_max_memory_reaches_transformers_as_a_number(tiny_model, tmp_path):
    limits = {0: "1GiB", "cpu": "2GiB"}
    config = TransformersModelConfig(
        model_name=str(tiny_model), device="cpu", model_loading_kwargs={"max_memory": limits}
    )
    load = AutoModelForCausalLM.from_pretrained
    with mock.patch.object(AutoModelForCausalLM, "from_pretrained", wraps=load) as loading:
        load_backend(config, ModelFiles(config, str(tmp_path)))
    assert loading.call_args.kwargs["max_memory"] == limits


@pytest.mark.parametrize("special", [50256, -1])
def test_special_tokens_outside_the_vocabulary_keep_the_fast_path(special):
    model = model_on_device("gpt2", bos_token_id=special)
    rules = StopRules(byte_tokenizer(), {EOS, 50256}, TransformersModelConfig(model_name="tiny"))
    backend = TransformersBackend(model, rules, SMALL)
    assert type(backend.runner) is TreeRunner
    [answer] = answers_of(backend, [Request(tokens([5]), decoding=Decoding(3, 3))])
    assert len(answer.tokens) == 3


@pytest.mark.parametrize("failing_pass", [1, 2, 4])
def test_running_out_of_memory_in_the_trial_never_picks_a_slower_path(failing_pass):
    model = model_on_device()
    sizes = failing_when(model, lambda _: len(sizes) == failing_pass)
    with suppress(torch.OutOfMemoryError):
        assert type(TransformersBackend(model, RULES, SMALL).runner) is TreeRunner


def test_a_tower_keeps_its_own_kind_of_attention(monkeypatch):
    model = random_wrapper("mistral3")
    model.set_attn_implementation({"vision_config": "eager"})
    monkeypatch.setattr(type(model.model.vision_tower), "_supports_sdpa", False)
    assert type(TransformersBackend(model, RULES, SMALL).runner) is TreeRunner
    assert model.config.vision_config._attn_implementation == "eager"
    assert model.config.text_config._attn_implementation == "sdpa"


def test_a_chain_of_forks_keeps_few_copies_of_the_cache():
    model, caches, most = model_on_device("lfm2"), weakref.WeakSet(), []

    def count(_, __, output):
        caches.add(output.past_key_values)
        most.append(len(caches))

    model.chosen_path = partial(ForkRunner, pads_left=False)
    text = tokens(range(2, 42))
    requests = [Request(text[:n], [text[n : n + 1]]) for n in range(1, 40)]
    expected = [plain_answer(model, request) for request in requests]
    model.register_forward_hook(count)
    assert_same(answers(model, requests), expected)
    assert max(most) <= 3


def test_large_scores_do_not_overflow_half_precision_after_a_shared_prefix():
    model = watched_model("qwen2").half()
    for layer in model.model.layers:  # as in Qwen2.5, whose first layer has such biases
        layer.self_attn.q_proj.bias.data[:] = layer.self_attn.k_proj.bias.data[:] = 100
    requests = [Request(tokens([5, 6, 7, n]), decoding=Decoding(3, 3)) for n in (8, 9)]
    assert [type(answer) for answer in answers(model, requests, replace(SMALL, rows=8))] == [
        Answer
    ] * 2


def test_the_rounding_of_large_logits_fails_no_trial():
    model = model_on_device("phi").bfloat16()
    model.lm_head.bias.data[:] = -500
    # As another order of sums does, the size of a pass tips the rounding.
    model.lm_head.register_forward_hook(
        lambda _, i, o: o + 2 * (torch.arange(VOCABULARY, device=DEVICE) % 2) * (len(o) > 1)
    )
    assert type(TransformersBackend(model, RULES, SMALL).runner) is TreeRunner


def test_short_answers_to_unequal_prompts_take_few_passes_without_padding():
    model = watched_model("bloom")
    requests = [Request(tokens([n] * n), decoding=Decoding(4)) for n in (20, 21, 120, 220)]
    expected = [plain_answer(model, request) for request in requests]
    passes = failing_when(model, lambda _: False)
    assert_same(answers(model, requests, LARGE), expected)
    assert len(passes) <= 3 * (1 + 4) + 1
