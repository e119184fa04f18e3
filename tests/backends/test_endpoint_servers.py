"""What differs from one server to the next: its weights, its token limit and its streams."""

import asyncio

import pytest

from lighteval_batch.backends.endpoint.generation import Budgets
from lighteval_batch.backends.endpoint.server import RefusalError
from lighteval_batch.config.endpoint_model import EndpointModelConfig
from lighteval_batch.models.served_weights import listed_weights
from lighteval_batch.requests import Answer, Decoding
from lighteval_batch.results.latest import latest_scores
from tests.support.mock_server import MockServer, chat, completion, delta, events, serving


@pytest.fixture
def server(project, monkeypatch):
    monkeypatch.setattr("lighteval_batch.backends.endpoint.server.FIRST_RETRY_SECONDS", 0)
    project.write_rows(1)
    yield from serving(project, max_retries=1)


def load(server, weights):
    """Its model says the name of its weights."""
    card = {"id": "org/served", "root": weights, "created": len(server.gets)}
    server.pages["/v1/models"], server.reply = {"data": [card]}, lambda _: chat(weights)


def said(finished):
    [[text]] = finished.responses("say|0", "text")
    return text, finished.computed


def test_other_weights_are_another_model_and_an_older_cache_still_hits(project, server):
    assert said(project.run()) == ("x", 1)
    load(server, "/a")
    assert said(project.run()) == ("x", 0)
    load(server, "/b")
    changed = project.run()
    assert said(changed) == ("/b", 1) and "now has /b, and not /a" in changed.stderr
    assert changed.file["config_general"]["engines"][0]["engine"].endswith("; weights /b")
    server.pages.clear()
    assert said(project.run()) == ("/b", 0)
    load(server, "/a")
    assert said(project.run()) == ("x", 0) and len(server.requests) == 2


def test_weights_that_only_a_worker_sees_are_not_stored_as_the_planned_ones(project, server):
    load(server, "/a")
    project.run(command="plan")
    load(server, "/b")
    assert "Plan again" in project.run(command="work").stderr and not server.requests
    server.pages.clear()
    assert said(project.run()) == ("/b", 1)
    load(server, "/a")
    assert said(project.run()) == ("/a", 1)


def test_weights_that_change_during_the_work_end_it_and_their_answers_are_not_kept(project, server):
    load(server, "/a")
    server.reply = lambda _: (load(server, "/b"), chat("/b"))[-1]
    finished = project.run()
    assert finished.code == 3 and "now has /b, and not /a" in finished.stderr
    load(server, "/a")
    assert said(project.run()) == ("/a", 1)


def test_an_export_does_not_join_the_scores_of_two_weights(project, server):
    load(server, "/a")
    project.run("tasks=say|0")
    load(server, "/b")
    project.write_rows(2)
    project.run("tasks=say|1")
    [results] = latest_scores(str(project.folder / "outputs"))
    assert list(results.tasks) == ["say|1"]


def test_an_empty_stream_is_asked_again_whole_and_a_null_there_fails(project, server):
    empty = events(delta(role="assistant", content=""), delta(finish="stop"))
    server.reply = lambda body: empty if body.get("stream") else chat(None)
    project.say["max_new_tokens"] = 200
    assert "no content" in project.run().stderr


def test_the_check_of_weights_can_be_left_out_and_needs_no_key(project, server):
    load(server, "/a")
    assert project.run("models.0.model_args.api_key_env=ABSENT", command="plan").code == 0
    assert project.run("models.0.model_args.check_weights=false", command="plan").code == 0
    assert not server.gets


def test_what_each_kind_of_listing_says_of_the_weights(monkeypatch):
    monkeypatch.setenv("MY_KEY", "secret")
    base, sglang = {"id": "base", "root": "/a/"}, {"id": "other", "root": "other"}
    listings = [
        ([base, {"id": "m", "root": "/lora", "parent": "base"}], "/a + /lora"),
        ([sglang | {"owned_by": "sglang"}], "/path 7"),
        ([{"id": "a.gguf", "owned_by": "llamacpp", "meta": {"n_params": 1, "size": 2}}], "1 2"),
        ([{"id": "m", "created": 1}], ""),
        ([base], ""),
        ([None], ""),
    ]
    with MockServer() as server:
        server.pages["/model_info?v=1"] = {"model_path": "/path", "weight_version": "7"}
        url = f"{server.url}?v=1"
        config = EndpointModelConfig(model_name="m", base_url=url, api_key_env="MY_KEY")
        for cards, weights in listings:
            server.pages["/v1/models?v=1"] = {"data": cards}
            assert listed_weights(config) == weights
        server.pages["/v1/models?v=1"] = 302, b"", {"Location": "/moved"}
        assert listed_weights(config) == ""
    assert ["Bearer secret" in get["headers"] for get in server.gets[-2:]] == [True, False]


def test_the_models_that_replies_name_are_recorded_and_a_mix_is_told(project, server):
    server.reply = lambda _: chat("x") | {"model": "m-may"}
    assert "several models" not in project.run().stderr
    project.write_rows(2)
    server.reply = lambda _: chat("x") | {"model": "m-june"}
    mixed = project.run()
    assert "several models: m-june, m-may" in mixed.stderr
    engines = [own["engine"] for own in mixed.file["config_general"]["engines"]]
    assert [engine.partition("; ")[2] for engine in engines] == ["model m-june", "model m-may"]


WINDOW = "This model's maximum context length is 4096 tokens"


@pytest.mark.parametrize(
    ("reason", "room", "budgets"),
    [
        ("max_tokens={n} cannot be greater than max_model_len=4096.", 4096, [4096]),
        (WINDOW + ". 96 tokens from the input messages and {n} for the completion", 4000, [4000]),
        (WINDOW + ". You requested {n} tokens (96 in the messages, …)", 4000, [4000]),
        (WINDOW + ". Your prompt contains at least 11 input tokens", 3700, [4096, 3840, 3584]),
        ("max_tokens is too large: {n}. This model supports at most 16,384.", 16384, [16384]),
        ("max_tokens: {n} > 8192, which is the maximum for m-20241022", 8192, [8192]),
        ("The valid range of max_tokens is [1, 8192]", 8192, [8192]),
        ("Too many tokens", 9000, [16384, 8192]),
        (WINDOW + ". Your prompt contains 5000 input tokens", 0, []),
        ("Flagged", 0, []),
    ],
)
def test_a_budget_is_fitted_to_what_the_server_says(reason, room, budgets):
    asked = []

    async def generate(decoding):
        asked.append(decoding.max_new_tokens)
        if asked[-1] > room:
            raise RefusalError("", said=reason.format(n=asked[-1]))
        return Answer([])

    fitting = Budgets().fitted(generate, Decoding(32_768))
    if room:
        asyncio.run(fitting)
    else:
        with pytest.raises(RefusalError):
            asyncio.run(fitting)
    assert asked == [32_768, *budgets]


@pytest.mark.parametrize(("api", "reply"), [("chat", chat), ("completions", completion)])
def test_a_fitted_budget_is_counted_beside_the_score(project, server, api, reply):
    too_many = 400, {"error": {"message": "This model supports at most 4096 tokens"}}, {}
    server.reply = lambda body: too_many if body["max_tokens"] > 4096 else reply("0")
    project.write_rows(3)
    project.say["max_new_tokens"] = 32_768
    project.model_args.update(api=api, concurrency=1)
    assert project.run().file["summary_tasks"]["say|0"]["budget_fitted"] == 3
    assert [body["max_tokens"] for body in server.bodies] == [32_768, 4096, 4096, 4096]
    assert "3 with a smaller budget" in " ".join(project.cli("run", project.save()).stdout.split())


SPENT = {"choices": [], "usage": {"completion_tokens_details": {"reasoning_tokens": 9}}}
THINKING = [{"type": "thinking", "thinking": [{"type": "text", "text": "a"}]}]


@pytest.mark.parametrize(
    ("chunks", "text"),
    [
        ([delta(""), delta("1"), delta("8;9"), delta(finish="stop")], "18"),
        ([delta(reasoning="a"), delta(reasoning=";b"), delta("8", "stop")], "<think>a;b</think>8"),
        ([delta(""), delta(THINKING), delta("8", "stop")], "<think>a</think>8"),
        ([delta("\ud83d"), delta("\ude00", "stop")], "\N{GRINNING FACE}"),
        ([delta(finish="length"), SPENT], "<think>"),
        ([completion("1", None), completion("8", "length")], "18"),
    ],
)
def test_a_long_generation_is_streamed(project, server, chunks, text):
    project.say |= {"max_new_tokens": 1000, "stop": ";"}
    project.model_args["api"] = "chat" if "delta" in chunks[0]["choices"][0] else "completions"
    server.reply = lambda body: events(*chunks) if body["stream"] else None
    assert said(project.run()) == (text, 1)


@pytest.mark.parametrize(
    "broken",
    [
        events(delta("1")),
        events(delta("1"), {"error": {"message": "overloaded"}}, delta("2", "stop")),
        events(delta("1"), {"object": "error"}, delta("2", "stop")),
        (200, events(delta("1"))[1] + b'data: {"cho\n\n', {}),
        (200, events(delta("1"))[1], events()[2] | {"Content-Length": 999}),
    ],
)
def test_a_stream_that_breaks_off_is_asked_again(project, server, broken):
    project.say["max_new_tokens"] = 1000
    replies = iter([broken, events(delta("8", "stop"))])
    server.reply = lambda _: next(replies)
    assert said(project.run()) == ("8", 1)


@pytest.mark.parametrize(("field", "refusals"), [("stream_options", 1), ("stream", 2)])
def test_a_server_that_refuses_to_stream_is_asked_without(project, server, field, refusals):
    project.write_rows(3)
    project.say["max_new_tokens"], project.model_args["concurrency"] = 1000, 1
    refusal = 400, {"error": f"'{field}' is not supported"}, {}
    server.reply = lambda body: refusal if field in body else chat("8")
    assert project.run().computed == 3 and len(server.requests) == 3 + refusals


def listing(server, **card):
    server.pages["/v1/models"] = {"data": [{"id": "org/served", **card}]}


@pytest.mark.parametrize("check_weights", [True, False])
@pytest.mark.parametrize("kind", ["vllm", "sglang", "llamacpp"])
def test_a_server_with_defaults_of_its_own_is_told_every_setting(
    project, server, kind, check_weights
):
    project.model_args["check_weights"] = check_weights
    listing(server, owned_by=kind)
    assert said(project.run()) == ("x", 1) and said(project.run()) == ("x", 0)
    idle = {"top_k": -1, "top_p": 1, "min_p": 0, "repetition_penalty": 1, "presence_penalty": 0}
    assert server.bodies[0].items() >= idle.items()


def test_answers_that_a_servers_defaults_may_have_changed_are_asked_again_once(project, server):
    server.reply = lambda body: chat("plain" if "repetition_penalty" in body else "penalized")
    assert said(project.run()) == ("penalized", 1)
    listing(server, owned_by="vllm")
    assert said(project.run()) == ("plain", 1)
    server.pages.clear()
    assert said(project.run()) == ("plain", 0)


def test_only_an_answer_that_a_smaller_window_cut_is_asked_again(project, server):
    project.write_rows(2)
    project.say["max_new_tokens"] = 1000

    def run_with(window):
        def reply(body):
            if body["max_tokens"] > window:
                return 400, {"error": f"The limit is {window} tokens"}, {}
            is_cut = "1 and" in str(body) and body["max_tokens"] < 500
            return chat(str(window), "length" if is_cut else "stop")

        listing(server, max_model_len=window)
        server.reply = reply
        finished = project.run()
        return sorted(text for [text] in finished.responses("say|0", "text")), finished.computed

    assert run_with(100) == (["100", "100"], 2) and run_with(100) == (["100", "100"], 0)
    assert run_with(200) == (["100", "200"], 1) and run_with(100) == (["100", "200"], 0)
    assert run_with(600) == (["100", "600"], 1) and run_with(900) == (["100", "600"], 0)


@pytest.mark.parametrize("kind", ["vllm", "a proxy"])
@pytest.mark.parametrize(
    ("opens", "entry", "answer"),
    [(True, {}, "0"), (True, {"max_new_tokens": 7}, ""), (False, {}, "Maybe 0")],
)
def test_a_cut_off_thought_with_no_tag_is_no_answer(project, server, kind, opens, entry, answer):
    def reply(body):
        if "max_tokens" not in body:
            return {"tokens": [1], "prompt": "assistant\n" + "<think>\n" * opens}
        if body["max_tokens"] < 10:
            return chat("Maybe 0; or", "length")
        return chat("Maybe 0; or 1</think>" * opens + "0")

    listing(server, owned_by=kind)
    server.reply = reply
    project.write_rows(3)
    project.manifest["tasks"] = [{"task": "say", "stop": ";", **entry}]
    assert project.run().responses("say|0", "text_post_processed") == [[answer]] * 3
    probes = [own["path"] for own in server.requests if " and " not in str(own["body"])]
    assert probes == (["/tokenize", "/detokenize"] if kind == "vllm" else ["/v1/chat/completions"])
