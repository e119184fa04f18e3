"""Tokens, hours and money in the results, against counts made here."""

import json

import pyarrow.parquet as pq
import pytest
from transformers import AutoTokenizer

from lighteval_batch.cache import parts
from lighteval_batch.config.models import ModelConfig
from lighteval_batch.models.completion import StopRules
from lighteval_batch.requests import Decoding
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.costs import record_rate
from lighteval_batch.runs.records import WorkerStatus
from tests.support.mock_server import MockServer, chat


def usage_of(finished):
    assert finished.code == 0, finished.stderr
    return finished.file["config_general"]["usage"]


def test_tokens_are_the_tokenizers_and_are_paid_once(project, tiny_model):
    project.manifest["tasks"] = ["say|0"]
    first, tokenizer = project.run(), AutoTokenizer.from_pretrained(tiny_model)
    prompt = sum(len(tokenizer.encode(f"{n} and {n}?")) for n in range(10))
    answer = sum(len(tokens) for [tokens] in first.responses("say|0", "output_tokens"))
    counts = {"prompt": prompt, "generated": answer, "thought": 0, "answer": answer}
    counts |= {"generations": 10, "mean_answer": answer / 10}
    cold = usage_of(first)
    assert cold["model"]["tasks"] == {"say|0": {"tokens": counts, "paid_tokens": counts}}
    assert cold["cost"] is cold["currency"] is None

    for file in project.files("cache/**/*.parquet"):  # as the last release wrote them
        if "thought_tokens" in (table := pq.read_table(file)).column_names:
            file.write_bytes(parts.encode(table.select(range(table.num_columns - 3))))
    priced = project.run("prices.gpu_hour=2")
    warm = usage_of(priced)["model"]
    assert (warm["tokens"], warm["paid_tokens"]["prompt"], warm["cost"]) == (counts, 0, 0)
    assert priced.file["config_general"]["job_id"] == first.file["config_general"]["job_id"]


@pytest.mark.parametrize(
    "before, thought, after, thinking",
    [
        ("", "<think>a b</think>", " so 4", False),
        ("", "a b</think>", " 4", True),
        ("Hm ", "<think>a</think>", " 4", False),
        ("", "<think>never closed", "", False),
        ("only an answer", "", "", False),
    ],
)
def test_thoughts_are_counted_apart(tiny_model, before, thought, after, thinking):
    config = ModelConfig(model_name="tiny")
    rules = StopRules(AutoTokenizer.from_pretrained(tiny_model), set(), config)
    pieces = list(map(rules.text.encode, (before, thought, after)))
    tokens = [token for piece in pieces for token in piece]
    answer = rules.replay(tokens, Decoding(99, thinking=thinking), ended=True)
    assert answer.thought_tokens == len(pieces[1])


def test_an_endpoint_and_its_judge_are_priced_by_what_they_report(project):
    project.say["metrics"] = ["judge"]
    spent = {"prompt_tokens": 7, "completion_tokens": 30}
    hidden = {"completion_tokens_details": {"reasoning_tokens": 25}}
    with MockServer() as model, MockServer() as judge:
        model.reply = lambda body: chat("4") | {"usage": spent | hidden}
        judge.reply = lambda body: chat("CORRECT") | {"usage": spent}
        entries = [
            {"backend": "endpoint", "model_args": {"model_name": name, "base_url": server.url}}
            for name, server in [("model", model), ("judge", judge)]
        ]
        prices = {"prompt_tokens": 1000, "generated_tokens": 2000}
        prices["judge"] = {"prompt_tokens": 100, "generated_tokens": 0}
        project.manifest |= {"tasks": ["say"], "models": entries[:1], "judge": entries[1]}
        project.manifest["prices"] = prices
        [estimate] = json.loads(project.cli("run", project.save(), "--dry-run", "--json").stdout)
        assert estimate["cost"][1] - estimate["cost"][0] == pytest.approx(50 * 2000 / 1e6)
        assert (
            "Tokens: 70 prompt, 50 answer, 250 thought, 370 judge. "
            "Paid for: 740 tokens, 0.6770 USD."
        ) in project.cli("run", project.save()).stdout
        assert usage_of(project.run())["cost"] == 0

        model.reply = lambda body: chat("4")
        unknown = usage_of(project.run("models.0.model_args.model_name=silent"))
    assert unknown["cost"] is unknown["model"]["tokens"]["generated"] is None


def test_a_dead_attempts_hours_count_once(project):
    project.manifest |= {"tasks": ["say|0"], "prices": {"gpu_hour": 2}}
    [planned] = json.loads(project.run(command="plan").stdout)
    dead = Attempt.at(planned["run"])
    dead.model.model_args.device, dead.model.model_args.dp_size = "cuda", 2
    dead.record.manifest.executor.gpus = 4  # two for each replica
    dead.record.write(dead.folder, "attempt.json")
    status = WorkerStatus(shard=0, replica=0, started_at=0, updated_at=5400, device="H100")
    status.write(dead.workers, "dead.json")
    usage = usage_of(project.run())
    assert (usage["resumed_attempts"], usage["gpu_hours"], usage["cost"]) == (1, 3, 6)
    assert usage_of(project.run())["gpu_hours"] == 0


def test_a_sweep_starts_one_engine_and_a_swap_is_no_cold_start(project, tiny_model):
    [planned] = json.loads(project.run(command="plan").stdout)
    attempt = Attempt.at(planned["run"])
    common = {"shard": 0, "replica": 0, "prompt_tokens": 1, "generated_tokens": 1}
    for day in range(30):
        attempt.date = f"2026-01-{day:02}"
        seconds = 36 if day else 3600
        record_rate(attempt, [WorkerStatus(**common, load_seconds=seconds, is_warm=bool(day))])
    for step in (1, 2):
        for file in tiny_model.iterdir():
            content = file.read_bytes()
            is_weights = file.suffix == ".safetensors"
            changed = content[:-4] + bytes([step, 0, 0, 0]) if is_weights else content
            project.write(f"sweep/step{step}/{file.name}", changed)
    project.model_args["model_name"] = str(project.folder / "sweep/step*")
    found = json.loads(project.cli("run", project.save(), "--dry-run", "--json").stdout)
    assert [(e["jobs"], e["job_hours"][0]) for e in found] == [(1, 1), (0, 0.01)]


@pytest.mark.parametrize("price", ["-1", "cheap", ".nan", ".inf", "true"])
def test_a_bad_price_is_refused(project, price):
    refused = project.run(f"prices.judge.gpu_hour={price}")
    assert refused.code == 2 and "prices.judge.gpu_hour" in refused.stderr
