"""Tokenizing, truncation, stop strings and thoughts."""

import pytest
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from lighteval_batch.config.models import TransformersModelConfig
from lighteval_batch.errors import InputError
from lighteval_batch.models.completion import Detokenizer, StopRules
from lighteval_batch.models.encoding import PromptEncoder
from lighteval_batch.models.thoughts import split_thoughts
from lighteval_batch.requests import Decoding
from tests.support.tiny_models import BOS, EOS, byte_tokenizer

CONFIG = TransformersModelConfig(model_name="tiny")
TOKENIZER = byte_tokenizer(adds_bos=True, chat_template="<s>{{ messages[0].content }}")


def encoder(window=8):
    return PromptEncoder(TOKENIZER, window, CONFIG)


def texts(request, tokenizer=TOKENIZER):
    return [tokenizer.decode(tokens) for tokens in (request.context, *request.continuations)]


@pytest.mark.parametrize("choice", ["b", "bc"])
def test_a_token_across_the_join_loses_no_text(choice):
    vocabulary = {token: i for i, token in enumerate(["a", "b", "c", "ab", "bc"])}
    merging = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(models.BPE(vocabulary, [("a", "b"), ("b", "c")]))
    )
    [[request]] = PromptEncoder(merging, 8, CONFIG).scoring(["ca"], [[choice]])
    assert texts(request, merging) == ["c a", choice]


def test_whitespace_moves_to_the_continuation():
    [first], [second] = encoder().scoring(["Is: ", "Is:"], [["no"], [" no"]])
    assert texts(first) == texts(second) == ["<s>Is:", " no"]


def test_one_start_token():
    prompts = encoder().render_chat([[{"role": "user", "content": "hi"}]])
    assert texts(encoder().scoring(prompts, [["x"]])[0][0]) == ["<s>hi", "x"]
    assert texts(encoder().generation(prompts, 1)[0][0]) == ["<s>hi"]


@pytest.mark.parametrize("adds_bos", [True, False])
def test_an_empty_context_is_one_token(adds_bos):
    [[request]] = PromptEncoder(byte_tokenizer(adds_bos=adds_bos), 8, CONFIG).scoring(
        [""], [["abc"]]
    )
    assert (request.context.tolist(), len(request.continuations[0])) == ([BOS], 3)


@pytest.mark.parametrize(
    ("prompt", "wanted", "kept", "dropped", "budget"),
    [
        ("123456789", 3, "<s>6789", 5, 3),
        ("1", 3, "<s>1", 0, 3),
        ("12", 8, "<s>12", 0, 5),
        ("12", 7, "<s>12", 0, 5),
        ("123456", None, "<s>123456", 0, 1),
        ("123456789", 99, "<s>789", 6, 4),
    ],
)
def test_generation_truncation(prompt, wanted, kept, dropped, budget):
    (request, room), _ = encoder().generation([prompt, "a longer neighbour"], wanted)
    assert (texts(request), request.truncated, room) == ([kept], dropped, budget)


def test_each_choice_cuts_the_context_only_as_far_as_it_needs():
    [requests] = encoder().scoring(["12345678"], [["ab", "c"]])
    assert [texts(request) for request in requests] == [["<s>45678", "ab"], ["<s>345678", "c"]]
    with pytest.raises(InputError, match="A choice has 8 tokens"):
        encoder().scoring(["1"], [["abcdefgh"]])


def test_rolling_windows_score_each_token_once():
    windows, none = encoder(window=4).rolling(["0123456789", ""])
    assert [texts(w) for w in windows] == [["<s>", "0123"], ["3", "4567"], ["567", "89"]]
    assert none == []


def generate(script, stop=(), thinking=False, tokenizer=TOKENIZER, end_tokens=(EOS,)):
    """Feed a model's would-be output to the stop rules, a token at a time."""
    tokens = tokenizer.encode(script, add_special_tokens=False)
    rules = StopRules(tokenizer, set(end_tokens), CONFIG)
    decoding = Decoding(len(tokens), stop=stop, thinking=thinking)
    return rules.replay(tokens, decoding, ended=False)


@pytest.mark.parametrize(
    ("script", "stop", "text", "reason"),
    [
        ("x;y.z", (".", ";"), "x", "stop"),
        ("x.y;z", (";",), "x.y", "stop"),
        ("ok END!", ("END",), "ok ", "stop"),
        ("a。b", ("。",), "a", "stop"),
        ("ab</s>c", (), "ab", "stop"),
        ("abc", ("\n",), "abc", "length"),
        ("<think>a;b</think>8;9", (";",), "<think>a;b</think>8", "stop"),
        ("<think>a</think>\n\n8\n9", ("\n",), "<think>a</think>\n\n8", "stop"),
    ],
)
def test_stops(script, stop, text, reason):
    answer = generate(script, stop)
    assert (answer.text, answer.finish_reason) == (text, reason)


def test_any_end_token_stops():
    assert generate("576", end_tokens=(EOS, TOKENIZER.convert_tokens_to_ids("7"))).text == "5"


def test_tags_survive_as_special_tokens_and_when_the_template_opens_them():
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["<think>", "</think>"]})
    answer = generate("a;<s>b</think>8;9", (";",), thinking=True, tokenizer=tokenizer)
    assert answer.text == "a;b</think>8"


@pytest.mark.parametrize(
    ("text", "thinking", "expected"),
    [
        ("8", False, ("8", None)),
        ("<think>3?</think>8", False, ("8", "3?")),
        ("3?</think>8", False, ("8", "3?")),
        ("<think>maybe 8", False, ("", "maybe 8")),
        ("maybe 8", True, ("", "maybe 8")),
        ("a<think>b</think>c<think>d</think>e", False, ("ace", "bd")),
    ],
)
def test_thoughts(text, thinking, expected):
    assert split_thoughts(text, CONFIG.reasoning_tags, thinking=thinking) == expected


def test_stop_strings_in_a_long_thought_are_not_each_a_reason_to_decode_it(monkeypatch):
    decoded, decode = [], Detokenizer.decode
    monkeypatch.setattr(Detokenizer, "decode", lambda *a: decoded.append(len(a[1])) or decode(*a))
    assert generate("<think>" + "a;" * 1000 + "</think>8;9", stop=(";",)).text.endswith(">8")
    assert sum(decoded) < 20 * 2000
