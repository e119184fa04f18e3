"""The endpoint backend against a mock. A real server is in the conformance and reference tests."""

import asyncio
import re
import threading
import time

import pytest

from tests.cluster_support import wait_until
from tests.mock_server import chat, completion, serving

KEY = "sk-Very9Secret"
SOON = {"Retry-After": "0.01"}


@pytest.fixture
def server(project):
    yield from serving(project, max_retries=2)


def right_answer(body):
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
        "seed": 0,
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
        chat(None, None),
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
        ((404, {}, {}), 2, "model_name"),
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


def test_settings_are_checked_once_however_many_prompts_are_refused(project, server):
    project.model_args.update(score_refusals=True, system_prompt="Add.")
    server.reply = lambda body: (400, {}, {}) if " and " in str(body) else chat("Hi")
    assert project.run().file["summary_general"]["no_answer"] == 10
    [check] = [body for body in server.bodies if " and " not in str(body)]
    assert [turn["role"] for turn in check["messages"]] == ["system", "user"]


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
    monkeypatch.setattr("lighteval_batch.stages.model_plan.MIN_UNIT_COST", 20)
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
