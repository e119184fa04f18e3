"""Models that think, by each kind of chat template: the right text is scored, on its own budget."""

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from lighteval_batch.config.models import TransformersModelConfig
from lighteval_batch.models.chat_format import ChatFormat
from lighteval_batch.models.completion import Detokenizer, StopRules
from lighteval_batch.models.encoding import PromptEncoder
from lighteval_batch.models.thoughts import split_thoughts
from lighteval_batch.requests import Decoding
from tests.support.mock_server import MockServer, chat, completion
from tests.support.tiny_models import EOS, byte_tokenizer, save_model

CONFIG = TransformersModelConfig(model_name="tiny")
ASKED = [{"role": "user", "content": "Which bird?"}]


def template(answer, prompt=""):
    return (
        "{% for m in messages %}<|turn|>{{ m.role }}"
        "{% if m.role == 'assistant' %}" + answer + "{% else %}:{{ m.content }}{% endif %}<|end|>"
        "{% endfor %}{% if add_generation_prompt %}<|turn|>assistant" + prompt + "{% endif %}"
    )


TAGGED = (
    "{% if loop.last %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}{{ m.content }}"
)
FINAL = "<|channel|>final<|text|>"
# Each kind's template, its special tokens, a reply, and what comes before a choice.
KINDS = {
    "tags that the model opens": (
        template(TAGGED),
        [],
        "<think>\nAn egret?\n</think>\n\nheron and more",
        "<think>\n\n</think>\n\n",
    ),
    "tags that the prompt opens": (
        template(TAGGED, "<think>\n"),
        ["<think>", "</think>"],
        "An egret?\n</think>\n\nheron and more",
        "<think>\n\n</think>\n\n",
    ),
    "thoughts that are never rendered": (
        template("{{ m.content.split('</think>')[-1] }}", "<think>\n"),
        [],
        "An egret?</think> heron and more",
        "<think>\n\n</think>\n\n",
    ),
    "channels": (
        template(
            "{% if m.thinking %}<|channel|>analysis<|text|>{{ m.thinking }}<|end|><|turn|>assistant"
            "{% endif %}" + FINAL + "{{ m.content }}"
        ),
        ["<|channel|>", "<|text|>"],
        f"<|channel|>analysis<|text|>An egret?<|end|><|turn|>assistant{FINAL}heron and more",
        FINAL,
    ),
    "recipients": (
        template(
            "{% if m.thinking %} to=self<|text|>{{ m.thinking }}<|end|><|turn|>assistant{% endif %}"
            " to=user<|text|>{{ m.content }}"
        ),
        ["<|text|>"],
        " to=self<|text|>An egret?<|end|><|turn|>assistant to=user<|text|>heron and more",
        " to=user<|text|>",
    ),
    "markers that are rendered only before a tool call": (
        template(
            "{% if m.tool_calls %}<|mind>aside\n{{ m.reasoning }}\n<mind|><call>{% endif %}"
            "{{ m.content }}"
        ),
        ["<|mind>", "<mind|>"],
        "<|mind>aside\nAn egret?\n<mind|>heron and more",
        "",
    ),
    "blocks in a mapping": (
        template(
            "{% if m.content is mapping %}<|in|>{{ m.content.blocks[0].text }}<|out|>"
            "{{ m.content.blocks[1].text }}{% else %}{{ m.content + '' }}{% endif %}"
        ),
        ["<|in|>", "<|out|>"],
        "<|in|>An egret?<|out|>heron and more",
        "",
    ),
    "a thought unless a variable turns it off": (
        template(
            "{% if m.reasoning %}<s:think>{{ m.reasoning }}</s:think>{% endif %}{{ m.content }}",
            "{% if thinking_budget == 0 %}<s:think>No.</s:think>{% endif %}",
        ),
        ["<s:think>", "</s:think>"],
        "<s:think>An egret?</s:think>heron and more",
        "<s:think></s:think>",
    ),
    "a marker that the instructions ask for": (
        "Reason, then write [BEGIN FINAL ANSWER] ... [END FINAL ANSWER]."
        + template("{{ m.content }}", "\nMy steps:\n"),
        [],
        "An egret?\n[BEGIN FINAL ANSWER]\nheron and more",
        "\nMy steps:\n[BEGIN FINAL ANSWER]\n",
    ),
    "blocks": (
        template(
            "{% if m.content is string %}{{ m.content }}{% else %}"
            "[THINK]{{ m.content[0].thinking }}[/THINK]{{ m.content[1].text }}{% endif %}"
        ),
        ["[THINK]", "[/THINK]"],
        "[THINK]An egret?[/THINK]heron and more",
        "",
    ),
}


def tokenizer_of(kind):
    tokenizer = byte_tokenizer(chat_template=KINDS[kind][0])
    tokenizer.add_tokens(["<|turn|>", "<|end|>", *KINDS[kind][1]], special_tokens=True)
    return tokenizer


def generate(tokenizer, script, thinking=100):
    chat_format = ChatFormat(tokenizer, CONFIG)
    [prompt] = chat_format.render([ASKED])
    is_open = prompt.rstrip().endswith(chat_format.thoughts.tags[0])
    decoding = Decoding(999, thinking=is_open, max_thinking_tokens=thinking, max_answer_tokens=5)
    tokens = tokenizer.encode(script, add_special_tokens=False)
    answer = StopRules(tokenizer, {EOS}, CONFIG).replay(tokens, decoding, ended=False)
    return split_thoughts(answer.text, CONFIG.reasoning_tags, thinking=is_open)


@pytest.mark.parametrize("kind", KINDS)
def test_the_answer_gets_the_tasks_budget_after_the_thought(kind):
    answer, thought = generate(tokenizer_of(kind), KINDS[kind][2])
    assert (answer.strip(), thought.strip()) == ("heron", "An egret?")


@pytest.mark.parametrize("kind", KINDS)
def test_a_thought_past_its_budget_leaves_no_answer(kind):
    answer, thought = generate(tokenizer_of(kind), KINDS[kind][2].replace("An", "An" * 99), 50)
    assert not answer.strip() and 30 < len(thought) <= 50


@pytest.mark.parametrize(("kind", "lead"), [("tags that the model opens", ""), ("channels", FINAL)])
def test_an_answer_without_a_thought_keeps_to_its_budget(kind, lead):
    assert generate(tokenizer_of(kind), f"{lead}heron and more") == ("heron", None)


@pytest.mark.parametrize("kind", KINDS)
def test_choices_are_scored_where_an_answer_stands(kind):
    chat_format = ChatFormat(tokenizer_of(kind), CONFIG)
    [prompt] = chat_format.render([ASKED])
    assert chat_format.at_answer(prompt).partition("assistant")[2] == KINDS[kind][3]


def test_the_marker_after_an_answer_is_no_part_of_it():
    reader = Detokenizer(tokenizer_of("a marker that the instructions ask for"), set(), CONFIG)
    tokens = reader.encode("Hm[BEGIN FINAL ANSWER]heron[END FINAL ANSWER]")
    assert reader.decode(tokens) == "Hm</think>heron"


def test_a_model_that_is_told_to_think_has_its_choices_after_an_empty_thought():
    config = TransformersModelConfig(
        model_name="tiny", chat_template_kwargs={"enable_thinking": True}
    )
    assert ChatFormat(tokenizer_of("blocks"), config).at_answer("Q") == "Q[THINK][/THINK]"


def test_a_plain_template_has_no_thoughts_a_fixed_date_and_a_folded_system_turn():
    plain = (
        "{{ strftime_now('%Y-%m-%d') }}{% for m in messages %}{% if m.role == 'system' %}"
        "{{ raise_exception('No such role') }}{% endif %} {{ m.role }}: {{ m.content }}{% endfor %}"
    )
    chat_format = ChatFormat(byte_tokenizer(chat_template=plain), CONFIG)
    [prompt] = chat_format.render([[{"role": "system", "content": "Be brief."}, *ASKED]])
    assert prompt == chat_format.at_answer(prompt) == "2026-01-01 user: Be brief.\n\nWhich bird?"
    assert chat_format.thoughts is None


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_a_run_gives_a_thought_its_budget_unless_the_manifest_bounds_both(project, architecture):
    tokenizer = byte_tokenizer(chat_template=template(TAGGED, "<think>\n"))
    model = save_model(project.folder / "thinker", architecture, tokenizer=tokenizer)
    project.model_args.update(model_name=str(model), max_length=120)

    def lengths(**entry):
        project.manifest["tasks"] = [{"task": "say|0", "min_new_tokens": 120, **entry}]
        return {len(own) for [own] in project.run().responses("say|0", "output_tokens")}

    [prompt] = ChatFormat(tokenizer, CONFIG).render([[{"role": "user", "content": "1 and 1?"}]])
    assert lengths() == {120 - len(prompt)}
    assert lengths(max_thinking_tokens=20) == {20}
    assert lengths(max_new_tokens=6) == {6}


HIDDEN = {"usage": {"completion_tokens_details": {"reasoning_tokens": 5}}}


@pytest.mark.parametrize(
    "cut",
    [
        chat(None, "length", reasoning_content="Hm"),
        chat("It", "length", reasoning_content="Hm"),
        chat(None, "length"),
        chat("It", "length") | HIDDEN,
    ],
)
def test_a_served_model_that_thinks_is_asked_again_with_room(project, cut):
    def reply(body):
        if (budget := body.get("max_tokens", 4000)) > 4000:
            return 400, {"error": {"message": "max_tokens is too large"}}, {}
        right = f"{2 * int(body['messages'][-1]['content'][0])}"
        return chat(right) if budget > 6 else cut

    with MockServer() as server:
        server.reply = reply
        model_args = {"model_name": "thinker", "base_url": server.url}
        project.manifest |= {"models": [{"backend": "endpoint", "model_args": model_args}]}
        project.manifest["tasks"] = ["say"]
        assert project.run().scores["say|0"]["em"] == 1
        project.manifest["tasks"] = [{"task": "say", "max_new_tokens": 6}]
        assert project.run().scores["say|0"]["em"] == 0


def test_a_thought_that_the_template_opened_is_not_scored_after_asking_again(project):
    with MockServer() as server:
        server.reply = lambda body: chat(
            "Hm</think>0", "stop" if body["max_tokens"] > 6 else "length"
        )
        model_args = {"model_name": "thinker", "base_url": server.url}
        project.manifest |= {
            "models": [{"backend": "endpoint", "model_args": model_args}],
            "tasks": ["say"],
        }
        assert project.run().responses("say|0", "text_post_processed") == [["0"]] * 10


def test_a_server_with_a_small_window_and_no_token_ids_keeps_the_answers_budget(project):
    tokenizer = byte_tokenizer(chat_template=template(TAGGED, "<think>\n"))
    folder = save_model(project.folder / "thinker", tokenizer=tokenizer)
    too_many = 400, {"error": {"message": "max_tokens is too large"}}, {}
    with MockServer() as server:
        server.reply = lambda body: (
            too_many if body["max_tokens"] > 200 else completion("Hm</think>a heron flies")
        )
        served = {"base_url": server.url, "api": "completions", "tokenizer": str(folder)}
        project.manifest["models"] = [
            {"backend": "endpoint", "model_args": served | {"model_name": "m"}}
        ]
        project.manifest["tasks"] = ["say"]
        assert project.run().responses("say|0", "text_post_processed") == [["a hero"]] * 10


def test_a_base_model_on_a_server_is_not_asked_again_for_white_space(project):
    with MockServer() as server:
        server.reply = lambda body: completion(" ", "length")
        served = {"base_url": server.url, "api": "completions", "model_name": "m"}
        project.manifest |= {
            "models": [{"backend": "endpoint", "model_args": served}],
            "tasks": ["say"],
        }
        assert project.run().code == 0 and len(server.requests) == 10


def test_a_tokenizer_that_adds_a_first_space_neither_loses_nor_gains_one():
    space = "\N{LOWER ONE EIGHTH BLOCK}"
    pieces = [space, "a", "b", "A", "(", "\n", f"{space}a", f"{space}b", f"{space}A"]
    rust = Tokenizer(
        models.BPE({piece: n for n, piece in enumerate(pieces)}, [(space, x) for x in "abA"])
    )
    rust.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    rust.decoder = decoders.Metaspace(prepend_scheme="first", split=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=rust)
    assert Detokenizer(tokenizer, set(), CONFIG).decode([0, 0, 0, 6]) == "    a"
    requests = PromptEncoder(tokenizer, 16, CONFIG).scoring(
        ["a (", "a\n", "a"], [["A"], ["A"], [" A"]]
    )
    found = [[pieces[token] for token in request.continuations[0]] for [request] in requests]
    assert found == [["A"], ["\n", "A"], [f"{space}A"]]

    # After `[/INST]`, the space is the template's.
    tokenizer.chat_template = "{{ messages[0].content }}"
    assert Detokenizer(tokenizer, set(), CONFIG).decode([8]) == "A"
    requests = PromptEncoder(tokenizer, 16, CONFIG).scoring(["a (", "a\n"], [["A"], ["A"]])
    assert [request.continuations[0].tolist() for [request] in requests] == [[8], [5, 3]]
