"""Beside the real lighteval and lm-eval, on other models and tasks than the stored reference."""

import json
import os
import subprocess
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from benchmarks import peers

pytestmark = pytest.mark.parity
PEERS = Path(os.environ.get("PEERS", ".peers")).absolute()
GPT2, INSTRUCT = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
# The same file defines these tasks for both tools, but for its imports.
CUSTOM_TASKS = """
def prompt(row, name):
    options = row["choices"]
    gold = options["label"].index(row["answerKey"])
    return Doc(row["question"], [" " + text for text in options["text"]], gold)
TASKS_TABLE = [
    LightevalTaskConfig(
        name=selection, prompt_function=prompt, hf_repo="allenai/ai2_arc", hf_subset="ARC-Easy",
        evaluation_splits=["test"], few_shots_select=selection, metrics=[Metrics.loglikelihood_acc],
    )
    for selection in ("balanced", "sequential")
]
"""
THEIR_IMPORTS = """
from lighteval.metrics.metrics import Metrics
from lighteval.tasks.lighteval_task import LightevalTaskConfig
from lighteval.tasks.requests import Doc
"""


def run_peer(command, folder):
    subprocess.run(command, cwd=folder, env=peers.offline_environment(), check=True)


def ours(project, shared, model, specs, samples):
    peers.download(model)
    project.write("own.py", "from lighteval_batch import *" + CUSTOM_TASKS)
    project.manifest |= {
        "models": [{"model_args": f"model_name={model},dtype=float32"}],
        "tasks": specs,
        "custom_tasks": ["own.py"],
        "max_samples": samples,
        "datasets_dir": str(shared / "data/hub"),
    }
    peers.link_datasets(shared / "data/hub", project.folder)
    return project.run()


# One generative task a run: lighteval cuts generative prompts to the length of their neighbours.
@pytest.mark.parametrize(
    ("model", "specs", "samples"),
    [
        (GPT2, ["winogrande|3", "balanced|3", "sequential|2", "mmlu:marketing|2"], 12),
        (GPT2, ["arc:challenge|30", "gsm8k|1"], 3),
        (INSTRUCT, ["winogrande|2", "hellaswag|1"], 8),
    ],
)
def test_every_sample_equals_lightevals(project, shared, model, specs, samples):
    finished = ours(project, shared, model, specs, samples)
    custom = project.write("their_tasks.py", THEIR_IMPORTS + CUSTOM_TASKS)
    command = peers.lighteval_command(PEERS, model, specs, samples, batch_size=1)
    run_peer([*command, f"--custom-tasks={custom}"], project.folder)

    for spec in specs:
        [file] = project.files(f"lighteval-out/details/**/details_{spec}_*.parquet")
        expected = {row["doc"]["id"]: row for row in pq.ParquetFile(file).read().to_pylist()}
        rows = finished.details(spec)
        assert sorted(row["doc"]["id"] for row in rows) == sorted(expected)
        for row in rows:
            theirs = expected[row["doc"]["id"]]
            response, their_response = row["model_response"], theirs["model_response"]
            # It records the tokens before it cuts them.
            cut = response["truncated_tokens_count"]
            assert (
                response["input_tokens"]
                == their_response["input_tokens"][-len(response["input_tokens"]) if cut else 0 :]
            )
            assert response["text"] == their_response["text"]
            if their_response["logprobs"]:
                assert response["logprobs"] == pytest.approx(their_response["logprobs"], abs=1e-3)
            assert row["metric"].items() >= theirs["metric"].items()
    folders = project.folder / "lighteval-out", project.folder / "outputs"
    compared = project.cli("compare", *folders, "--json")
    assert compared.code == 0, compared.stderr
    assert {change["verdict"] for change in json.loads(compared.stdout)["changes"]} == {"same"}


@pytest.mark.parametrize(
    ("task", "their_task", "samples", "metrics"),
    [
        ("wikitext", "wiki", 2, ["word_perplexity", "byte_perplexity", "bits_per_byte"]),
        ("hellaswag_cf", "hellaswag", 30, ["acc", "acc_norm"]),
    ],
)
def test_tasks_that_lighteval_cannot_run_equal_lm_evals(
    project, shared, task, their_task, samples, metrics
):
    finished = ours(project, shared, GPT2, [task], samples)
    [spec] = finished.file["config_tasks"]
    rows = {their_task: sorted(int(row["doc"]["id"]) for row in finished.details(spec))}
    peers.write_wikitext_task(PEERS, project.folder)
    run_peer(
        peers.lm_eval_command(PEERS, GPT2, [their_task], rows, shots=0, batch_size=1),
        project.folder,
    )
    [file] = project.files("lm-eval-out/**/results_*.json")
    theirs = json.loads(file.read_text())["results"][their_task]
    for metric in metrics:
        assert finished.scores[spec][metric] == pytest.approx(theirs[f"{metric},none"], rel=1e-4)
