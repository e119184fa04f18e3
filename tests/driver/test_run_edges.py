"""Known faults of evaluation harnesses that only a whole run can show."""

import json
import re
import shutil
import time

import huggingface_hub.constants
import pyarrow.parquet as pq
import pytest

from lighteval_batch.plan import model_plan
from tests.support.mock_server import MockServer, chat, completion
from tests.support.tiny_models import byte_tokenizer, save_model


def row_of(body):
    return int(re.search(r"(\d+) and", str(body))[1])


@pytest.fixture
def server(project, monkeypatch):
    """It is right but for row 3. Each request is a unit, so that shards get some each."""
    monkeypatch.setattr(model_plan, "MIN_UNIT_COST", 1)
    with MockServer() as server:
        server.reply = lambda body: chat("no" if row_of(body) == 3 else str(2 * row_of(body)))
        model_args = {"model_name": "served", "base_url": server.url, "max_retries": 0}
        model = {"backend": "endpoint", "model_args": model_args}
        project.manifest |= {"models": [model], "tasks": ["say"]}
        yield server


def plan(project, *overrides):
    return json.loads(project.run(*overrides, command="plan").stdout)[0]["run"]


def test_uneven_shards_and_one_delivered_twice_count_each_item_once(project, server):
    project.write_rows(4)
    right, run = server.reply, plan(project, "shards=2")
    server.reply = lambda body: (500, {}, {}) if row_of(body) == 3 else right(body)
    project.cli("work", run, "--shard=0")
    server.reply = right
    project.cli("work", run, "--shard=1")
    parts = project.files("cache/**/parts/*/*")
    assert sorted(pq.read_metadata(part).num_rows for part in parts) == [1, 3]
    largest = max(parts, key=lambda part: pq.read_metadata(part).num_rows)
    shutil.copy(largest, largest.with_stem("again"))
    merged = project.cli("merge", run, "--json")
    assert merged.scores["say|0"] == {"em": 0.75, "em_stderr": 0.25}
    assert merged.file["summary_general"]["samples"] == 4


def test_more_shards_than_items(project, server):
    project.write_rows(2)
    run = plan(project, "shards=5")
    assert [project.cli("work", run, f"--shard={n}").code for n in (4, 0)] == [0, 0]
    assert project.cli("merge", run, "--json").file["summary_general"]["samples"] == 2


def test_answers_of_another_model_or_task_version_complete_no_run(project, server):
    run = plan(project)
    assert project.run("models.0.model_args.revision=other").computed == 10
    assert project.cli("merge", run).code == 3
    project.cli("work", run)
    project.say["prompt"] += " Think."
    project.save()
    assert project.cli("merge", run).code == 2


def test_six_saved_answers_of_ten_serve_another_shard_count(project, server):
    right = server.reply
    server.reply = lambda body: right(body) if row_of(body) < 6 else (500, {}, {})
    assert project.run().code == 3
    server.reply, server.requests = right, []
    run = plan(project, "shards=3")
    project.cli("work", run, "--shard=2")
    assert sorted(map(row_of, server.bodies)) == [6, 7, 8, 9]
    assert project.cli("merge", run, "--json").scores["say|0"]["em"] == 0.9


def test_an_empty_part_is_a_warning_and_only_its_answers_are_redone(project, server):
    project.run("max_samples=3")
    [part] = project.files("cache/**/parts/*/*")
    project.cli("work", plan(project))
    part.write_bytes(b"")
    again = project.run()
    assert again.computed == 3 and f"{part.name} is damaged" in again.stderr


def test_another_key_or_order_of_keys_hits(project, server, monkeypatch):
    project.model_args["extra_body"] = {"a": 1, "b": 2}
    project.run()
    monkeypatch.setenv("OTHER_KEY", "other")
    settings = project.model_args | {"extra_body": {"b": 2, "a": 1}, "api_key_env": "OTHER_KEY"}
    project.manifest["models"][0]["model_args"] = dict(reversed(settings.items()))
    assert project.run().computed == 0


def test_a_new_commit_behind_main_misses(project, tiny_model, monkeypatch):
    cached = project.folder / "hub/models--org--m"
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cached.parent))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    project.model_args["model_name"], computed = "org/m", []
    for commit in "a" * 40, "b" * 40, "a" * 40:
        shutil.copytree(tiny_model, cached / "snapshots" / commit, dirs_exist_ok=True)
        project.write(cached / "refs/main", commit)
        computed.append(project.run("max_samples=1").computed)
    assert computed == [2, 2, 0]


def test_request_seeds_are_distinct_and_the_same_for_any_shard_count(project, server):
    project.write_rows(6)
    project.say |= {"num_samples": 4, "temperature": 1, "seed": 7}
    project.run()
    first, server.requests = {body["seed"] for body in server.bodies}, []
    elsewhere = [f"{key}_dir={project.folder}/other-{key}" for key in ("cache", "output")]
    project.cli("work", plan(project, "shards=3", *elsewhere), "--shard=1")
    assert len(first) == 24 and sorted(first) == sorted(body["seed"] for body in server.bodies)


def test_relative_data_is_found_by_stages_that_start_elsewhere(project, server, monkeypatch):
    monkeypatch.chdir(project.folder)
    [planned] = json.loads(project.cli("plan", project.save().name, "--json").stdout)
    monkeypatch.chdir(project.write("elsewhere/rows.jsonl", "{}").parent)
    assert project.cli("work", planned["run"]).code == 0
    assert project.cli("merge", planned["run"], "--json").scores["say|0"]["em"] == 0.9


def test_any_model_name_keeps_its_own_files_in_the_folders(project, server):
    names = [f"{project.folder}/m/x", "../../x", "é" * 150 + "a", "é" * 150 + "b"]
    project.manifest["models"] = [project.manifest["models"][0] | {"name": n} for n in names]
    project.manifest |= {"output_dir": "a/b/out", "cache_dir": "a/b/cache", "max_samples": 1}
    assert project.run().code == 0
    assert len({file.parent for file in project.files("a/b/out/results/**/*.json")}) == 4
    stray = set(project.files("*/**/*")) - set(project.files("a/b/out/**/*"))
    assert stray == set(project.files("a/b/cache/**/*"))


def test_generated_and_scored_rows_have_one_schema(project):
    finished = project.run("max_samples=1")
    files = map(finished.details_file, ("pick|2", "say|0"))
    scored, generated = (pq.read_schema(file).remove(2) for file in files)  # but for the metrics
    assert scored == generated and scored.names == ["__doc__", "__model_response__"]


def test_every_metric_and_sample_is_scored_without_its_thoughts(project, server):
    project.write_rows(1)
    metrics = ["em", "f1", "extractive_match", "maj@2", "pass@1", "avg@2", "rougeL"]
    project.say |= {"gold": "8", "num_samples": 2, "temperature": 1, "metrics": metrics}
    server.reply = lambda _: chat("<think>The answer is 3?</think>8")
    finished = project.run()
    assert finished.scores["say|0"] == dict.fromkeys(metrics, 1)
    assert finished.responses("say|0", "text") == [["<think>The answer is 3?</think>8"] * 2]


@pytest.mark.parametrize(("opened", "text"), [("", "<think>maybe 8"), ("<think>\n", "maybe 8")])
def test_a_thought_that_runs_out_of_tokens_is_no_answer(project, server, opened, text):
    tokenizer = byte_tokenizer(chat_template="{{ messages[0].content }}" + opened)
    tokenizer.save_pretrained(folder := project.folder / "tokenizer")
    project.model_args.update(api="completions", tokenizer=str(folder), max_length=64)
    project.say |= {"gold": "8", "metrics": ["extractive_match"]}
    server.reply = lambda _: completion(text, "length")
    results = project.run("max_samples=1").file
    summary = results["summary_general"]
    assert results["results"]["all"] == {"extractive_match": 0}
    assert (summary["length_limited"], summary["no_answer"]) == (1, 1)


def test_choices_that_return_out_of_order_keep_their_scores(project, server):
    def echo(body):
        time.sleep(0.2 * body["prompt"].endswith("x"))
        logprobs = [{"x": -1, "y": -2}.get(token) for token in body["prompt"] + "!"]
        tokens = [*body["prompt"], "!"]
        return completion("", logprobs={"tokens": tokens, "token_logprobs": logprobs})

    server.reply, project.model_args["api"] = echo, "completions"
    project.pick |= {"prompt": "a", "choices": ["x", "y"], "gold": "x"}
    assert project.run("tasks=pick", "max_samples=1").responses("pick|0", "logprobs") == [[-1, -2]]


def test_a_short_budget_is_a_warning_and_the_models_defaults_are_not_recorded(project):
    folder = save_model(project.folder / "m")
    project.write("m/generation_config.json", '{"do_sample": true, "repetition_penalty": 1.3}')
    project.model_args.update(model_name=str(folder), max_length=8)
    project.say |= {"prompt": "abc", "max_new_tokens": 8, "min_new_tokens": 8}
    finished = project.run("tasks=say", "max_samples=1")
    [row] = finished.details("say|0")
    response = row["model_response"]
    assert (len(response["input_tokens"]), len(response["output_tokens"][0])) == (3, 5)
    assert "room for fewer than 8 new tokens" in finished.stderr
    settings = finished.file["config_tasks"]["say|0"]["generation_parameters"]
    assert (settings["temperature"], settings["repetition_penalty"]) == (0, 1)
