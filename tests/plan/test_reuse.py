"""An answer serves every request that it answers, until a fix to how it was made expires it."""

import json

import pyarrow.parquet as pq
import pytest

from lighteval_batch.cache import parts
from lighteval_batch.cache.store import TaskCache
from lighteval_batch.requests import Answer
from lighteval_batch.storage import spool
from lighteval_batch.storage.folder import Folder
from tests.models.test_thoughts import TAGGED, template
from tests.support.mock_server import MockServer, chat
from tests.support.tiny_models import byte_tokenizer, save_model


def test_a_task_under_another_name_is_served_from_the_cache(project):
    first = project.run()
    project.pick["name"], project.say["name"] = "choose", "tell"
    project.write_rows(12)
    copied = project.run("tasks=choose|0,tell|0", "max_samples=12")
    assert copied.computed == 12 + 2  # other shots, and two more rows
    project.write_rows(10)
    assert list(project.run("tasks=choose|2,tell|0").scores.values()) == [*first.scores.values()]
    assert project.run("tasks=choose|2").computed == 0


def copy_of_say(project, **entry):
    project.pick = project.say | {"name": "tell"}
    project.manifest["tasks"] = [{"task": "tell|0", **entry}, "say|0"]


def answered(project):
    statuses = project.files("outputs/**/workers/*.json")
    return sum(json.loads(path.read_text())["answered"] for path in statuses)


@pytest.mark.parametrize("samples", [10, 4])
def test_a_task_and_its_copy_are_asked_once(project, monkeypatch, samples):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 0)  # as if the answers were long
    monkeypatch.setattr(spool, "LIGHT_ROW_BYTES", 0)
    copy_of_say(project, max_samples=samples)
    both = project.run()
    assert both.computed == answered(project) == 10
    assert both.responses("tell|0", "text") == both.responses("say|0", "text")[:samples]
    assert project.run().computed == 0
    kept = {path.stem: pq.read_metadata(path).num_rows for path in project.files("cache/tiny/*/*")}
    assert kept == {"say|0": 10, "tell|0": samples}


def test_a_copy_with_other_settings_is_asked_too(project):
    copy_of_say(project, max_new_tokens=3)
    assert project.run().computed == answered(project) == 20


def test_a_copy_has_no_results_before_its_original_is_answered(project):
    copy_of_say(project)
    project.run(command="plan")
    early = project.run(command="merge")
    assert early.code and "tell|0 (10 of 10 requests), say|0 (10 of 10 requests)" in early.stderr


def with_budget(project, budget, **entry):
    project.manifest["tasks"] = [{"task": "say|0", "max_new_tokens": budget, **entry}]
    return project.run()


def test_greedy_answers_that_ended_by_themselves_serve_other_budgets(project):
    stop = list("abcdefghijklmnopqrstuvwxyz")
    lengths = [
        len(own)
        for [own] in with_budget(project, 40, stop=stop).responses("say|0", "output_tokens")
    ]
    budget = sorted(lengths)[4]
    expected = sum(length > budget for length in lengths)
    assert 0 < expected < 10 and max(lengths) < 40
    smaller = with_budget(project, budget, stop=stop)
    assert smaller.computed == expected and with_budget(project, 90, stop=stop).computed == 0
    project.manifest["cache_dir"] = "fresh"
    afresh = with_budget(project, budget, stop=stop)
    assert afresh.responses("say|0", "text") == smaller.responses("say|0", "text")
    assert with_budget(project, 40, stop=stop).computed == expected


def test_sampled_answers_serve_no_other_budget(project):
    sampled = {"stop": list("abcdefghijklmnopqrstuvwxyz"), "temperature": 1}
    with_budget(project, 40, **sampled)
    assert with_budget(project, 50, **sampled).computed == 10


def test_a_larger_thought_budget_asks_only_for_what_was_cut_off(project):
    tokenizer = byte_tokenizer(chat_template=template(TAGGED, "<think>\n"))
    folder = save_model(project.folder / "thinker", tokenizer=tokenizer)

    def reply(body):
        is_long = "3 and" in tokenizer.decode(body["prompt"])
        text = f"{'Hm. ' * (9 if is_long else 1)}</think>4"
        return {"choices": [{"text": text, "finish_reason": "stop"}]}

    with MockServer() as server:
        server.reply = reply
        served = {"base_url": server.url, "api": "completions", "tokenizer": str(folder)}
        project.manifest["models"] = [
            {"backend": "endpoint", "model_args": served | {"model_name": "m"}}
        ]
        assert with_budget(project, None, max_thinking_tokens=20).computed == 10
        assert with_budget(project, None).computed == 1


@pytest.mark.parametrize(
    ("text", "extra", "asked"),
    [
        ("4", {}, 0),
        ("Hm</think>4", {}, 0),
        ("Hmmmmmm</think>4", {}, 10),
        ("4", {"temperature": None}, 10),
    ],
)
def test_a_servers_answer_serves_a_larger_budget_unless_it_needed_room_or_sampled(
    project, text, extra, asked
):
    with MockServer() as server:
        server.reply = lambda body: (
            chat(None, "length") if text.count("m") >= body["max_tokens"] else chat(text)
        )
        model_args = {"model_name": "m", "base_url": server.url, "extra_body": extra}
        project.manifest["models"] = [{"backend": "endpoint", "model_args": model_args}]
        with_budget(project, None)
        assert (with_budget(project, 50).computed, with_budget(project, 3).computed) == (asked, 10)


@pytest.mark.parametrize("first", ["entry", "task"])
def test_an_entrys_budget_and_a_tasks_own_share_only_what_needed_no_room(project, first):
    def reply(body):
        is_cut = "3 and" in str(body) and body["max_tokens"] <= 9
        return chat("<think>Hm", "length") if is_cut else chat("<think>Hm</think>6")

    def run(budget_of):
        project.say["max_new_tokens"] = 9 if budget_of == "task" else 6
        finished = with_budget(project, None if budget_of == "task" else 9)
        assert finished.scores["say|0"]["em"] == (0.1 if budget_of == "task" else 0)
        return finished.computed

    with MockServer() as server:
        server.reply = reply
        model_args = {"model_name": "m", "base_url": server.url}
        project.manifest["models"] = [{"backend": "endpoint", "model_args": model_args}]
        assert (run(first), run("entry") + run("task")) == (10, 1)


def test_only_the_rows_that_a_fix_names_expire_and_only_once(tmp_path):
    answers = {
        "empty": Answer([], finish_reason="stop"),
        "cut thought": Answer([], text="<think>Hm", finish_reason="length"),
        "hidden thought": Answer([], finish_reason="length"),
        "cut answer": Answer([], text="It is", finish_reason="length"),
        "whole": Answer([], text="<think>Hm</think>4", finish_reason="stop"),
        "with tokens": Answer([], tokens=[1], finish_reason="stop"),
        "choices": Answer([[-1.0]], [True]),
    }
    served = parts.to_table(list(answers.items()), parts.Origin("w", "endpoint, openai 2", "url"))
    local = parts.to_table([("local", answers["empty"])], parts.Origin("w", "vllm", "cpu"))
    (tmp_path / "parts/t").mkdir(parents=True)
    for name, table in ("served", served), ("local", local):
        pq.write_table(table.drop_columns("revision"), tmp_path / f"parts/t/{name}.parquet")

    def cache():
        return TaskCache(Folder(str(tmp_path)), "t")

    sound = {"cut answer", "whole", "with tokens", "choices", "local"}
    assert cache().keys() == sound
    cache().compact(cache().read())
    assert cache().keys() == sound and len(cache().read().table) == 8
    cache().add(served)
    cache().compact(cache().read())
    assert cache().keys() == {*answers, "local"}
