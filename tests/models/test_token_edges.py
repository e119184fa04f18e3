"""Known faults in cutting prompts, ending generations and adding log-probabilities."""

import math
from dataclasses import replace

import pytest
import torch
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

from lighteval_batch.backends.transformers.backend import TransformersBackend
from lighteval_batch.config.task_entries import TaskEntry
from lighteval_batch.models.completion import StopRules
from lighteval_batch.requests import Decoding, Request
from tests.backends.test_transformers import LARGE, RULES
from tests.models.test_text_rules import CONFIG, encoder, texts
from tests.support.plain_answers import answers_of, tokens
from tests.support.tiny_models import byte_tokenizer, random_model


def test_a_long_context_is_cut_and_its_continuation_is_not():
    [[request]] = encoder().scoring(["12345678"], [["ab"]])
    assert (texts(request), request.truncated) == (["<s>45678", "ab"], 3)


def test_each_prompt_of_a_batch_is_cut_by_its_own_length():
    fitted = encoder().generation(["1", "12345678"], 3)
    assert [len(request.context) for request, _ in fitted] == [2, 5]


def test_a_bare_stop_string_across_two_tokens():
    pieces = Tokenizer(models.WordLevel({"ok E": 0, "ND!": 1, "more": 2}, "more"))
    pieces.decoder = decoders.Fuse()
    rules = StopRules(PreTrainedTokenizerFast(tokenizer_object=pieces), set(), CONFIG)
    decoding = Decoding(9, stop=tuple(TaskEntry(task="a", stop="END").stop))
    answer = rules.replay([0, 1, 2], decoding, ended=False)
    assert (answer.text, answer.tokens) == ("ok ", [0, 1])


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
@pytest.mark.parametrize("stop", ["\n\n", "END"])
def test_a_stop_string_that_ends_the_prompt_stops_nothing(architecture, stop):
    context = tokens(byte_tokenizer().encode(f"Go on{stop}"))
    requests = [Request(context, decoding=Decoding(6, 6, stops)) for stops in ((stop,), ())]
    backend = TransformersBackend(random_model(architecture), RULES, LARGE)
    with_stop, without = answers_of(backend, requests)
    assert with_stop.text == without.text and len(with_stop.tokens) == 6


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
@pytest.mark.parametrize("rows", [1, 2, 8])
def test_a_uniform_model_scores_ten_tokens_once_each_at_any_batch_size(architecture, rows):
    model = random_model(architecture, vocab_size=8)
    torch.nn.init.zeros_(model.lm_head.weight)
    [windows] = encoder(window=4).rolling(["!#$%&!#$%&"])  # the first tokens of the vocabulary
    answers = answers_of(TransformersBackend(model, RULES, replace(LARGE, rows=rows)), windows)
    assert sum(sum(answer.logprobs[0]) for answer in answers) == pytest.approx(-10 * math.log(8))
