"""What every backend must do, on a tiny random model."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import (
    AddedToken,
    AutoModelForCausalLM,
    GenerationConfig,
    RepetitionPenaltyLogitsProcessor,
)

from lighteval_batch.backends.selection import encoder_for, load_backend
from lighteval_batch.config.manifest import ModelEntry
from lighteval_batch.models.model_files import ModelFiles
from lighteval_batch.requests import Answer, Decoding, Failure, Request
from tests.support.engines import ENGINES, SERVED, WIDE, model_arguments
from tests.support.plain_answers import (
    answers_of,
    assert_same,
    mixed_requests,
    plain_answer,
    plain_logprobs,
    tokens,
)
from tests.support.tiny_models import BOS, EOS, VOCABULARY, WINDOW, byte_tokenizer, random_model

PROMPT = tokens(range(40, 75))
BYTES = byte_tokenizer()


def greedy(model, count, context=PROMPT):
    return plain_answer(model, Request(context, decoding=Decoding(count))).tokens


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its own sampling defaults must not apply. Its reasoning tags are special tokens."""
    folder = tmp_path_factory.mktemp("conformance")
    model = random_model("llama", **WIDE)
    model.generation_config = GenerationConfig(
        do_sample=True, top_k=1, repetition_penalty=1.9, bos_token_id=BOS, eos_token_id=EOS
    )
    model.save_pretrained(folder)
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens([AddedToken(tag, special=True) for tag in tags_of(model)])
    tokenizer.save_pretrained(folder)
    return folder


def readable(model):
    """The places in the greedy text of the ASCII letters and digits that occur only once."""
    generated = greedy(model, 60)
    characters = [BYTES.decode([token]) for token in generated]
    return [
        (index, character)
        for index, character in enumerate(characters)
        if character.isascii() and character.isalnum() and characters.count(character) == 1
    ]


def tags_of(model):
    found = readable(model)
    return found[1][1], found[3][1]


@pytest.fixture(scope="module")
def model(folder):
    return AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")


@pytest.fixture(scope="module", params=["transformers", *ENGINES, SERVED])
def backend(request, folder, model):
    with model_arguments(request.param, folder) as model_args:
        model_args |= {"reasoning_tags": tags_of(model)}
        config = ModelEntry(backend=request.param, model_args=model_args).model_args
        files = ModelFiles(config, str(folder / "cache"))
        with contextlib.closing(load_backend(config, files)) as backend:
            backend.name, backend.encoder = request.param, encoder_for(config, files)
            yield backend


def generate(backend, *decodings, context=PROMPT):
    return answers_of(backend, [Request(context, decoding=decoding) for decoding in decodings])


def assert_as_plain(backend, model, requests):
    actual, expected = answers_of(backend, requests), [plain_answer(model, r) for r in requests]
    for request, answer in zip(requests, expected, strict=True):
        if request.decoding and backend.name == "endpoint":
            answer.logprobs = []  # not asked for: most servers refuse them
    assert_same(actual, expected)


def test_scores_and_greedy_text_equal_a_plain_forward_pass(backend, model):
    likeliest = tokens(greedy(model, 3))
    requests = [*mixed_requests(), Request(PROMPT, [likeliest, likeliest[:1], likeliest[::-1]])]
    assert_as_plain(backend, model, requests)
    assert answers_of(backend, requests[-1:])[0].greedy == [True, True, False]


def test_more_choices_than_an_engine_takes_at_once(backend, model):
    assert_as_plain(backend, model, [Request(PROMPT[:3], [tokens([t]) for t in range(VOCABULARY)])])


def test_the_whole_window_is_used(backend, model):
    text = "".join(map(chr, np.random.default_rng(0).integers(97, 123, 2 * WINDOW + 50)))
    [windows] = backend.encoder.rolling([text])
    [[scoring]] = backend.encoder.scoring([text], [["ab", "cd"]])
    [(request, budget)] = backend.encoder.generation([text], 3)
    assert len(windows) == 3 and len(request.context) + budget == WINDOW - 8 * (
        backend.name == "endpoint"
    )
    assert_as_plain(
        backend, model, [*windows, scoring, replace(request, decoding=Decoding(budget))]
    )


def test_each_request_has_its_own_stop_strings_and_none_fires_in_a_thought(backend, model):
    (first, early), (_, opening), (_, inside), (_, closing), (last, late) = readable(model)[:5]
    stops = [(late, early), (inside, late), (), (inside, early, late)]
    decodings = [Decoding(60, stop=stop) for stop in stops]
    decodings[3] = replace(decodings[3], thinking=True)
    before, after, whole, opened = generate(backend, *decodings)
    assert [a.finish_reason for a in (before, after, whole)] == ["stop", "stop", "length"]
    assert before.text == whole.text[: whole.text.index(early)]
    assert after.text == opened.text == whole.text[: whole.text.index(late)]
    assert opening in after.text and closing in after.text
    assert (before.tokens, after.tokens) == (whole.tokens[: first + 1], whole.tokens[: last + 1])


def test_the_end_token_ends_a_generation_but_not_before_the_minimum(backend, model):
    contexts = (tokens([a, b]) for a in range(2, VOCABULARY) for b in range(2, VOCABULARY))
    context = next(c for c in contexts if plain_logprobs(model, c)[-1].argmax() == EOS)
    at_once, later = generate(backend, Decoding(5), Decoding(5, min_new_tokens=5), context=context)
    assert (at_once.text, at_once.tokens, at_once.finish_reason) == ("", [EOS], "stop")
    assert len(later.tokens) == 5 and EOS not in later.tokens


def test_a_sample_depends_on_its_seed_and_not_on_its_batch(backend, model):
    decodings = [Decoding(8, temperature=1.3, seed=2**63 - 1 - n) for n in range(6)]
    together = generate(backend, *decodings)
    assert len({tuple(answer.tokens) for answer in together}) == 6
    assert [generate(backend, d)[0].tokens for d in decodings[:2]] == [
        a.tokens for a in together[:2]
    ]
    sampled = together[0]
    [expected] = plain_answer(model, Request(PROMPT, [tokens(sampled.tokens)])).logprobs
    if backend.name != "endpoint":
        assert sampled.logprobs[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("only_the_best", [{"top_k": 1}, {"top_p": 1e-6}, {"min_p": 0.9999}])
def test_filters_apply(backend, model, only_the_best):
    [answer] = generate(backend, Decoding(6, temperature=2.0, seed=1, **only_the_best))
    assert answer.tokens == greedy(model, 6)


@pytest.mark.parametrize("penalty", ["presence_penalty", "frequency_penalty", "repetition_penalty"])
def test_penalties_apply(backend, model, penalty):
    [answer] = generate(backend, Decoding(60, min_new_tokens=60, **{penalty: 2.0}))
    assert len(set(answer.tokens)) > len(set(greedy(model, 60)))


@pytest.mark.parametrize("presence", [0.0, 0.4])
def test_the_repetition_penalty_counts_the_prompt_and_comes_first(backend, model, presence):
    context = tokens([*greedy(model, 20), *range(150), *PROMPT])
    expected = []
    for _ in range(20):
        seen = torch.tensor([*context, *expected])
        scores = model(seen[None]).logits[0, -1].detach()
        scores = RepetitionPenaltyLogitsProcessor(1.8)(seen[None], scores[None])[0]
        scores[expected] -= presence
        scores[EOS] = -torch.inf
        expected.append(int(scores.argmax()))
    decoding = Decoding(20, min_new_tokens=20, repetition_penalty=1.8, presence_penalty=presence)
    [answer] = answers_of(backend, [Request(context, decoding=decoding)])
    assert answer.tokens == expected


def test_answers_arrive_as_they_finish(backend):
    """Of only two: an engine can finish the long one while it is handed hundreds more."""
    long = Request(PROMPT, decoding=Decoding(120, min_new_tokens=120))
    short, delivered = Request(tokens([2, 3]), decoding=Decoding(1)), []
    backend.answer(iter([long, short]), lambda request, answer: delivered.append(request))
    assert delivered == [short, long]


def test_requests_are_taken_as_there_is_room(backend):
    taken, taken_at_delivery = [], []

    def requests():
        for number in range(1200):
            taken.append(number)
            yield Request(tokens([2 + number % 250, 2 + number // 250]), decoding=Decoding(1))
            if taken_at_delivery:
                return

    backend.answer(requests(), lambda request, answer: taken_at_delivery.append(len(taken)))
    assert 1 < taken_at_delivery[0] < 1200


def test_a_refused_request_fails_alone(backend):
    if backend.name == "transformers":
        pytest.skip("It is given only what the planner has fitted to the window.")
    too_long = Request(tokens([5] * 2 * WINDOW), [tokens([6, 7])])
    failed, answered = answers_of(backend, [too_long, Request(too_long.context[:9], [tokens([6])])])
    assert isinstance(failed, Failure) and isinstance(answered, Answer)
