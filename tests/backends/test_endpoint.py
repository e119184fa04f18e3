"""The endpoint backend against a mock. A real server is in the conformance and reference tests."""

import asyncio
import re
import threading
import time

import pytest

from tests.support.clusters import wait_until
from tests.support.mock_server import chat, completion, serving

KEY = "sk-Very9Secret"
SOON = {"Retry-After": "0.01"}


@pytest.fixture
def server(project):
    yield from serving(project, max_retries=2)


def block(kind, content):
    return {"type": kind, kind: content}


def right_answer(body):
    if body["messages"][-1]["content"] == "Hello":
        return chat("Hi")
    number = int(re.findall(r"(\d+) and", body["messages"][-1]["content"])[-1])
    return chat(str(2 * number))


def test_replies_out_of_order_reach_their_requests_and_concurrency_is_bounded(project, server):
    running, most = [], []

    def slower_at_first(body):
        running.append(1)
        most.append(len(running))
        delay = 0.3 / len(most)
        wait_until(lambda: max(most) >= 3, pause=0.01)
        time.sleep(delay)
        running.pop()
        return right_answer(body)

    server.reply = slower_at_first
    project.model_args.update(
        concurrency=3, system_prompt="Add.", chat_template_kwargs={"a": False}
    )
    project.manifest["tasks"] = ["say|1"]
    assert project.run().scores["say|1"]["em"] == 1 and max(most) == 3
    body = server.bodies[0]
    assert [turn["role"] for turn in body.pop("messages")] == [
        "system",
        "user",
        "assistant",
        "user",
    ]
    assert body == {
        "model": "org/served",
        "temperature": 0,
        "max_tokens": 6,
        "chat_template_kwargs": {"a": False},
    }
    assert project.run("models.0.model_args.concurrency=9").computed == 0
    assert project.run("models.0.model_args.revision=2").computed == 10
    assert project.run(f"models.0.model_args.base_url={server.url}?a=b").computed == 10
    assert server.requests[-1]["path"] == "/v1/chat/completions?a=b"


def test_passing_errors_are_retried_after_the_time_asked(project, server):
    project.write_rows(1)
    replies = iter([(429, {}, {"Retry-After": "1.2"}), (503, {}, SOON), chat("0")])
    server.reply = lambda _: next(replies)
    assert project.run().responses("say|0", "text") == [["0"]]
    first, second, _ = (request["at"] for request in server.requests)
    assert second - first >= 1.2


@pytest.mark.parametrize(
    "bad",
    [
        (500, {}, SOON),
        (400, {"error": "too long"}, {}),
        {"choices": []},
        chat("8", "abort"),
        (403, {"error": "flagged"}, {}),
        chat(None, None),
        chat(None),
        chat([]),
        chat([{"type": "text", "text": None}]),
        chat(None, refusal="No."),
        {"choices": [{"message": {}, "finish_reason": "stop"}]},
        chat("8", "content_filter"),
        [],
    ],
)
def test_a_failed_request_is_neither_scored_nor_cached(project, server, bad):
    server.reply = lambda body: bad if "4 and" in str(body) else right_answer(body)
    failed = project.run()
    assert (
        failed.code == 3 and "row 4" in failed.stderr and not project.files("outputs/results/**/*")
    )
    server.reply = right_answer
    again = project.run()
    assert (again.computed, again.scores["say|0"]["em"]) == (1, 1)


@pytest.mark.parametrize(
    ("reply", "code", "told"),
    [
        ((401, {"error": f"{KEY} is wrong"}, {}), 2, "api_key_env"),
        ((402, {}, {}), 2, "credit"),
        ((403, {}, {}), 2, "what its key may use"),
        ((404, {}, {}), 2, "model_name"),
        ((400, {"error": "Your credit balance is too low"}, {}), 2, "account's credit"),
        ((400, {"error": "'temperature' is not supported"}, {}), 2, "{temperature: null}"),
        ((422, {"detail": "max_tokens is too large"}, {}), 2, "lower max_new_tokens"),
        ({"error": {"code": 402}}, 2, "credit"),
        ({"error": {"message": f"{KEY} is busy"}}, 1, "is busy"),
        (b"<html>", 2, "does not answer in JSON"),
        ((502, {"error": KEY}, SOON), 1, "in a row"),
    ],
)
def test_a_server_that_answers_nothing_ends_the_work_early(
    project, server, monkeypatch, reply, code, told
):
    monkeypatch.setenv("MY_KEY", KEY)
    project.model_args.update(api_key_env="MY_KEY", concurrency=2, max_retries=0)
    project.write_rows(200)
    server.reply = lambda _: reply
    project.run(command="plan")
    finished = project.run(command="work")
    assert finished.code == code and told in finished.stderr and len(server.requests) < 40
    assert f"Bearer {KEY}" in server.requests[0]["headers"] and KEY not in finished.stderr
    assert not any(KEY.encode() in file.read_bytes() for file in project.files("**/*"))


def test_no_key_is_sent_unasked_and_a_missing_one_is_bad_input(project, server, monkeypatch):
    for name in "API_KEY", "ORG_ID", "PROJECT_ID":
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"x-api-key: {KEY}")
    assert project.run("models.0.model_args.api_key_env=ABSENT").code == 2 and not server.requests
    assert project.run().code == 0 and KEY not in str(server.requests)


@pytest.mark.parametrize(
    ("reply", "final", "thoughts", "cut_off"),
    [
        (chat(None, "length"), "", None, 1),
        (chat("<think>a;b</think>8;9"), "8", "a;b", 0),
        (chat("3?</think>8"), "8", "3?", 0),
        (chat("8;9", reasoning_content="a;b"), "8", "a;b", 0),
        (chat(None, "length", reasoning="maybe 8"), "", "maybe 8", 1),
        (chat(""), "", None, 0),
        ({"choices": [chat(None)["choices"][0] | {"matched_stop": 2}]}, "", None, 0),
        (chat(None, reasoning="hm"), "", "hm", 0),
        (chat("8") | {"error": None}, "8", None, 0),
        (chat([block("text", "1"), block("text", "8;9")]), "18", None, 0),
        (chat([block("thinking", [block("text", "a;b")]), block("text", "8")]), "8", "a;b", 0),
        (chat([block("thinking", "maybe 8")], "length"), "", "maybe 8", 1),
        (chat("\ud83d"), "\\ud83d", None, 0),
    ],
)
def test_chat_replies(project, server, reply, final, thoughts, cut_off):
    project.write_rows(1)
    project.say["stop"] = ";"
    server.reply = lambda _: reply
    finished = project.run()
    assert finished.responses("say|0", "text_post_processed") == [[final]]
    assert finished.responses("say|0", "reasonings") == [[thoughts]]
    assert finished.file["summary_general"]["length_limited"] == cut_off


@pytest.mark.parametrize(("text", "requests"), [("8;9", 1), ("<think>a;b</think>8;9", 2)])
def test_the_servers_stop_strings_are_used_but_not_trusted_in_a_thought(
    project, server, text, requests
):
    project.write_rows(1)
    project.say["stop"], project.model_args["api"] = ";", "completions"
    server.reply = lambda body: completion(text.split(";")[0] if "stop" in body else text)
    assert project.run().responses("say|0", "text_post_processed") == [["8"]]
    assert len(server.requests) == requests and server.bodies[0]["prompt"] == "0 and 0?"


def test_each_sample_is_a_request_with_its_own_seed(project, server):
    project.write_rows(1)
    project.say |= {"num_samples": 3, "temperature": 0.7}
    server.reply = lambda body: chat(str(body["seed"]))
    [texts] = project.run().responses("say|0", "text")
    assert len(set(texts)) == len(server.requests) == 3 and "n" not in server.bodies[0]


@pytest.mark.parametrize(("context", "choice", "total"), [("ab", "cd", -6), ("abx", "yd", -6)])
def test_echoed_log_probabilities(project, server, context, choice, total):
    def echo(body):
        tokens = [*re.findall("xy|.", body["prompt"]), "!"]
        logprobs = [None, -1, -2, -4, -8][: len(tokens)]
        return completion("", logprobs={"tokens": tokens, "token_logprobs": logprobs})

    server.reply = echo
    project.pick |= {"prompt": context, "choices": [choice, "z"], "gold": choice}
    project.manifest["tasks"], project.model_args["api"] = ["pick"], "completions"
    finished = project.run()
    assert finished.responses("pick|0", "logprobs")[0][0] == total
    assert finished.responses("pick|0", "output_tokens")[0] == [[-1, -1], [-1]]


def test_log_likelihoods_need_a_server_that_echoes(project, server):
    project.manifest["tasks"] = ["pick"]
    refused = project.run()
    assert refused.code == 2 and "api=completions" in refused.stderr and not server.requests
    server.reply = lambda _: completion("x")
    assert "does not echo" in project.run("models.0.model_args.api=completions").stderr


def test_an_endpoint_asks_a_cluster_for_no_gpu(project, server):
    rendered = project.run("executor={kind: slurm, gpus: 4}", command="render")
    assert rendered.code == 0 and "gres" not in rendered.stdout


def test_refusals_count_as_no_answer_only_when_asked(project, server):
    odd = {"3 and": chat("6", "content_filter"), "4 and": (400, {}, {}), "Hello": chat("Hi")}

    def reply(body):
        return next((odd[k] for k in odd if k in str(body)), None) or right_answer(body)

    server.reply = reply
    assert "score_refusals" in project.run().stderr
    results = project.run("models.0.model_args.score_refusals=true").file
    assert (results["results"]["all"]["em"], results["summary_general"]["no_answer"]) == (0.8, 2)


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_a_refused_setting_is_not_scored_as_a_refusal(project, server, api):
    project.model_args.update(score_refusals=True, api=api)
    server.reply = lambda body: (400, {"error": "Unsupported parameter: max_tokens"}, {})
    refused = project.run()
    assert refused.code == 3 and "Unsupported parameter: max_tokens" in refused.stderr
    server.reply = lambda body: chat("x") if api == "chat" else completion("x")
    assert project.run().computed == 10


def test_a_refused_seed_is_not_scored_as_a_refusal(project, server):
    project.model_args.update(score_refusals=True, generation_parameters={"temperature": 1})
    server.reply = lambda body: (400, {}, {}) if body["seed"] else chat("x")
    assert "also refuses a harmless prompt" in project.run().stderr


def test_a_harmless_prompt_with_the_same_roles_follows_each_refusal(project, server):
    project.model_args.update(score_refusals=True, system_prompt="Add.", concurrency=1)
    server.reply = lambda body: (400, {}, {}) if " and " in str(body) else chat("Hi")
    assert project.run().file["summary_general"]["no_answer"] == 10
    checks = [[turn["role"] for turn in body["messages"]] for body in server.bodies[1::2]]
    assert checks == [["system", "user"]] * 10 and " and " not in str(server.bodies[1::2])


@pytest.mark.parametrize("reason", ["credit too low", "This organization is disabled", ""])
def test_an_account_that_fails_after_a_real_refusal_stops_the_run(project, server, reason):
    project.model_args.update(score_refusals=True, concurrency=1)
    replies = iter([(400, {"error": ""}, {}), chat("Hi"), chat("x")])
    server.reply = lambda _: next(replies, (400, {"error": reason}, {}))
    stopped = project.run()
    assert stopped.code == 3 and reason in stopped.stderr and len(server.requests) <= 5
    server.reply = right_answer
    assert project.run().computed == 8


@pytest.mark.parametrize(("window", "count"), [(105, "budget_fitted"), (8, "refused")])
def test_a_budget_that_does_not_fit_is_no_refusal_but_a_prompt_is(project, server, window, count):
    def reply(body):
        prompt = body["messages"][-1]["content"]
        fits = prompt == "Hello" or len(prompt) + body["max_tokens"] <= window
        return chat("x") if fits else (400, {"error": f"The limit is {window} tokens"}, {})

    server.reply = reply
    project.say["max_new_tokens"], project.model_args["score_refusals"] = 100, True
    assert project.run().file["summary_general"][count] == 10


def test_a_refusal_is_not_scored_if_the_harmless_prompt_fails(project, server):
    project.write_rows(1)
    project.model_args["score_refusals"] = True
    server.reply = lambda body: (400, {}, {}) if " and " in str(body) else (500, {}, SOON)
    assert project.run().code == 3


@pytest.mark.parametrize(
    "refusal",
    [(400, {}, {}), (403, {}, {}), chat(None, refusal="No."), chat([block("refusal", "No.")])],
)
def test_cached_refusals_count_only_while_the_option_is_set(project, server, refusal):
    scoring = "models.0.model_args.score_refusals=true"
    server.reply = lambda body: refusal if "4 and" in str(body) else right_answer(body)
    assert project.run(scoring).scores["say|0"]["em"] == 0.9
    assert project.run(scoring).computed == 0
    assert project.run().code == 3
    server.reply = right_answer
    again = project.run()
    assert (again.computed, again.scores["say|0"]["em"]) == (1, 1)
    for overrides in [], [scoring]:
        compacted = project.run(*overrides)
        assert (compacted.computed, compacted.scores["say|0"]["em"]) == (0, 1)


def test_a_cached_empty_answer_is_no_refusal(project, server):
    server.reply = lambda _: chat("")
    assert project.run().computed == 10 and project.run().computed == 0


@pytest.mark.parametrize("score_refusals", [False, True])
def test_a_null_completion_is_a_failure(project, server, score_refusals):
    project.model_args.update(api="completions", score_refusals=score_refusals)
    server.reply = lambda body: completion(None if "4 and" in body["prompt"] else "x")
    failed = project.run()
    assert failed.code == 3 and "no content" in failed.stderr


def test_a_flagged_choice_fails_alone_and_is_never_scored(project, server):
    def echo(body):
        if body["prompt"].startswith("4 "):
            return 403, {}, {}
        tokens = [*body["prompt"], "!"]
        return completion("", logprobs={"tokens": tokens, "token_logprobs": [-1] * len(tokens)})

    server.reply = echo
    project.manifest["tasks"] = ["pick"]
    project.model_args.update(api="completions", score_refusals=True)
    failed = project.run()
    assert failed.code == 3 and "(1 of 10 requests)" in failed.stderr


@pytest.mark.parametrize(
    "error",
    [
        {"error": {"code": 502, "message": "overloaded"}},
        {"error": "overloaded"},
        {"object": "error", "message": "overloaded"},
        {"choices": [chat("half")["choices"][0] | {"error": {"message": "overloaded"}}]},
    ],
)
def test_an_error_inside_a_200_is_retried_and_told(project, server, monkeypatch, error):
    monkeypatch.setattr("lighteval_batch.backends.endpoint.server.FIRST_RETRY_SECONDS", 0)
    project.write_rows(1)
    replies = iter([error] * 4 + [chat("0")])
    server.reply = lambda _: next(replies)
    failed = project.run()
    assert failed.code == 3 and "overloaded" in failed.stderr and len(server.requests) == 3
    assert project.run().responses("say|0", "text") == [["0"]]


def test_seeds_fit_31_bits_and_a_null_leaves_a_field_out(project, server):
    project.say["temperature"] = 0.7
    assert project.run().code == 0 and all(0 <= body["seed"] < 2**31 for body in server.bodies)
    server.reply = lambda body: (
        (422, {"detail": "seed: not permitted"}, {}) if "seed" in body else chat("x")
    )
    refused = project.run("models.0.model_args.revision=2")
    assert "{seed: null}" in refused.stderr and "score_refusals" not in refused.stderr
    assert project.run("models.0.model_args.extra_body={seed: 1}").code == 2
    assert project.run("models.0.model_args.extra_body={seed: null, temperature: null}").code == 0
    assert server.bodies[-1].keys() == {"model", "messages", "max_tokens"}


def test_a_null_budget_is_sent_to_the_completions_api(project, server):
    project.model_args.update(api="completions", extra_body={"max_tokens": None})
    server.reply = lambda _: completion("x")
    assert project.run().code == 0 and server.bodies[0]["max_tokens"] is None


def test_it_runs_inside_a_running_event_loop(project, server):
    async def cell():
        return project.run()

    server.reply = lambda body: (404, {}, {})
    assert "Check model_name" in asyncio.run(cell()).stderr
    server.reply = right_answer
    assert asyncio.run(cell()).scores["say|0"]["em"] == 1


def test_one_reply_that_is_not_json_fails_alone(project, server):
    project.model_args["concurrency"] = 1
    server.reply = lambda body: b"" if len(server.requests) == 3 else right_answer(body)
    assert project.run().code == 3 and project.run().computed == 1


def test_a_replica_that_breaks_ends_its_shard_with_its_exit_code(project, server, monkeypatch):
    monkeypatch.setattr("lighteval_batch.plan.model_plan.MIN_UNIT_COST", 20)
    project.model_args.update(dp_size=2, concurrency=1)
    project.write_rows(200)
    replies = iter([chat("x"), chat("x"), (404, {}, {})])
    ended = threading.Event()

    def held():
        """So the other replica ends early only if it is stopped."""
        ended.wait(240)
        ended.set()
        return chat("x")

    server.reply = lambda body: next(replies, None) or held()
    project.run(command="plan")
    code = project.run(command="work").code
    ended.set()
    assert code == 2 and len(server.requests) < 100
