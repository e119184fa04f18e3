"""Whole runs on the real vLLM and SGLang."""

import contextlib
import json
import re
import signal
import subprocess
import sys

import psutil
import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoTokenizer

from benchmarks.engines import counted_tokens, distinct_tokens, planned_requests
from lighteval_batch.backends.selection import encoder_for, load_backend
from lighteval_batch.config.manifest import ModelEntry
from lighteval_batch.errors import InputError
from lighteval_batch.models.model_files import ModelFiles
from lighteval_batch.plan import model_plan
from lighteval_batch.requests import Decoding, Request
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.costs import TokenCount
from tests.conftest import COMMAND
from tests.models.test_thoughts import TAGGED, template
from tests.support.clusters import (
    REAL_MODEL,
    assert_same_results,
    saved_keys,
    wait_until,
)
from tests.support.engines import ENGINES, HYBRID, WIDE, branching_requests, cpu_arguments
from tests.support.plain_answers import answers_of, assert_same, plain_answer, tokens
from tests.support.tiny_models import (
    ARCHITECTURES,
    byte_tokenizer,
    random_model,
    random_wrapper,
    save_model,
    save_tekken,
)

pytestmark = pytest.mark.parametrize("backend", ENGINES)


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("wide"), **WIDE)


@pytest.fixture
def project(project, backend, wide_model, monkeypatch):
    monkeypatch.setattr(model_plan, "MIN_UNIT_COST", 20)
    model_args = cpu_arguments(backend, wide_model)
    project.manifest["models"][0] |= {"backend": backend, "model_args": model_args}
    return project


def on_transformers(project, model=None):
    model_args = {"model_name": str(model or project.model_args["model_name"]), "device": "cpu"}
    entry = json.dumps([{"name": "plain", "model_args": model_args}])
    return project.run(f"models={entry}", "executor={kind: local}", "shards=1")


def assert_same_run(actual, expected):
    assert_same_results(actual.file, expected.file)
    pairs = zip(*(run.responses("pick|2", "logprobs") for run in (actual, expected)), strict=True)
    for ours, theirs in pairs:
        assert ours == pytest.approx(theirs, abs=1e-3)


def test_a_model_that_thinks_answers_as_on_transformers(project):
    """It writes its closing tag in place of a frequent token, so that some thoughts end."""
    tokenizer = byte_tokenizer(chat_template=template(TAGGED, "<think>\n"))
    tokenizer.add_tokens(["</think>"], special_tokens=True)
    model = random_model("llama", **WIDE)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": "1 and 1?"}], add_generation_prompt=True
    )
    sixth = plain_answer(model, Request(tokens(prompt["input_ids"]), decoding=Decoding(6))).tokens[
        -1
    ]
    with torch.no_grad():
        model.lm_head.weight[-1] = 1.01 * model.lm_head.weight[sixth]
    folder = project.folder / "thinker"
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    project.model_args["model_name"] = str(folder)
    project.manifest["tasks"] = ["pick|2", {"task": "say|0", "max_thinking_tokens": 12}]
    actual, expected = project.run(), on_transformers(project)
    assert_same_run(actual, expected)
    assert actual.responses("say|0", "text") == expected.responses("say|0", "text")
    assert {"</think>" in text for [text] in actual.responses("say|0", "text")} == {True, False}


@pytest.mark.parametrize(("tp_size", "dp_size"), [(2, 1), (1, 2), (2, 2)])
def test_parallel_sizes_give_the_scores_of_one_by_one(project, backend, tp_size, dp_size):
    if (backend, tp_size, dp_size) == ("sglang", 2, 2):
        pytest.skip("It runs inside a Slurm array.")
    project.write_rows(30)
    project.model_args.update(tp_size=tp_size, dp_size=dp_size, batch_size=4)
    finished = project.run()
    assert_same_run(finished, on_transformers(project))
    assert finished.file["config_general"]["engines"][0]["engine"].startswith(backend)
    run = f"{project.folder}/outputs/runs/{finished.file['config_general']['job_id']}"
    assert sorted(status.replica for status in Attempt.at(run).statuses()) == list(range(dp_size))
    assert (
        project.run("models.0.model_args.tp_size=1", "models.0.model_args.dp_size=1").computed == 0
    )


@pytest.mark.slurm
def test_parallel_sizes_inside_a_slurm_array(project, backend):
    if backend == "vllm":
        pytest.skip("Nothing in an array depends on the engine, and this suite is the longer.")
    project.model_args.update(tp_size=2, dp_size=2, batch_size=4)
    project.manifest["executor"] = {"kind": "slurm", "log_dir": "logs", "time": "0:20:00"}
    finished = project.run()
    logs = project.run(command="logs").stdout
    assert "shard 0" in logs and re.search(r"sglang \S+ computed", logs)
    assert_same_run(finished, on_transformers(project))


def test_the_prefix_cache_is_hit(project, backend, shared, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(REAL_MODEL)
    sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 2048}
    model = save_model(tmp_path / "model", tokenizer=tokenizer, **WIDE, **sizes)
    project.model_args["model_name"] = str(model)
    project.manifest |= {"datasets_dir": str(shared / "data/hub"), "max_samples": 20}
    project.manifest["tasks"] = ["mmlu_mcf:anatomy|5", "mmlu_mcf:virology|5", "arc:challenge|25"]
    finished = project.run()
    computed = int(re.search(r"computed (\d+) prompt tokens", finished.stderr)[1])
    run = f"{project.folder}/outputs/runs/{finished.file['config_general']['job_id']}"
    distinct = distinct_tokens(planned_requests(Attempt.at(run)))
    assert distinct <= computed <= distinct * {"vllm": 1.5, "sglang": 1.15}[backend]


def test_a_hybrid_resumes_from_saved_states_as_the_dry_run_counts(backend, tmp_path):
    """vLLM's blocks are longer than the prompts, as a large recurrent state makes them."""
    model_args = cpu_arguments(backend, save_model(tmp_path, **HYBRID))
    model_args |= {"block_size": 512} if backend == "vllm" else {}
    config = ModelEntry(backend=backend, model_args=model_args).model_args
    files, requests = ModelFiles(config, str(tmp_path)), branching_requests()
    with contextlib.closing(load_backend(config, files)) as engine:
        answers = answers_of(engine, requests)
    model = random_model(**HYBRID)
    assert_same(answers, [plain_answer(model, request) for request in requests])
    computed = engine.prompt_tokens - engine.cached_tokens
    assert computed == pytest.approx(counted_tokens(requests, TokenCount.of(config, files)), 0.03)
    assert computed <= distinct_tokens(requests) * {"vllm": 1.5, "sglang": 1.1}[backend]


@pytest.mark.parametrize("fault", ["crash", "hang", "worker killed"])
def test_a_fault_ends_the_shard_with_its_answers_saved_and_no_orphan(project, backend, fault):
    if (backend, fault) == ("vllm", "hang"):
        pytest.skip("The worker notices a hang in the same way for both engines.")
    project.write_rows(1)
    project.say |= {
        "num_samples": 64,
        "temperature": 1,
        "max_new_tokens": 400,
        "min_new_tokens": 400,
    }
    project.manifest["tasks"] = ["say"]
    project.model_args.update(batch_size=2, stall_timeout=10)
    assert project.run(command="plan").code == 0
    with (project.folder / "log").open("w") as log:
        worker = psutil.Popen([*COMMAND, "work", project.save()], stderr=log)
    wait_until(lambda: saved_keys(project) or worker.poll())
    started = worker.children(recursive=True)
    core = next(p for p in started if re.search("EngineCor|schedul", p.name()))
    target = worker if fault == "worker killed" else core
    target.send_signal(signal.SIGSTOP if fault == "hang" else signal.SIGKILL)

    assert worker.wait(45) != 0
    wait_until(lambda: not any(p.is_running() and p.status() != "zombie" for p in started), 20)
    assert 0 < len(saved_keys(project)) < 64
    told = {"crash": f"{backend} (failed|ended)", "hang": "stall_timeout", "worker killed": ""}
    assert re.search(told[fault], (project.folder / "log").read_text())


def test_a_misspelt_engine_argument_is_bad_input(project, backend):
    project.model_args["quantisation"] = "fp8"
    assert project.run(command="plan").code == 0
    finished = project.run(command="work")
    assert finished.code == 2 and "Did you mean 'quantization'?" in finished.stderr
    script = (
        f"from lighteval_batch.backends.engines.{backend}_engine import *;print(*argument_names())"
    )
    names = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1]
    refused = []
    for name in names.split():
        try:
            ModelEntry(backend=backend, model_args={"model_name": "m", name: None})
        except InputError as error:
            refused += [name] if "Unknown key" in str(error) else []
    assert len(names.split()) > 100 and not refused


def test_a_lora_adapter_gives_the_merged_models_scores(project, backend, tmp_path):
    model, tensors = random_model("llama", **WIDE), {}
    for name, layer in model.named_modules():
        if name.endswith(("o_proj", "down_proj")):
            down, up = torch.randn(8, layer.in_features) / 5, torch.randn(layer.out_features, 8) / 5
            layer.weight.data += up @ down
            tensors |= {
                f"base_model.model.{name}.lora_{n}.weight": t
                for n, t in zip("AB", (down, up), strict=True)
            }
    model.save_pretrained(tmp_path / "merged")
    byte_tokenizer().save_pretrained(tmp_path / "merged")
    settings = {
        "peft_type": "LORA",
        "r": 8,
        "lora_alpha": 8,
        "target_modules": ["o_proj", "down_proj"],
    }
    project.write("adapter/adapter_config.json", json.dumps(settings))
    save_file(tensors, tmp_path / "adapter/adapter_model.safetensors")
    project.model_args["lora_path"] = "./adapter"
    if backend == "sglang":
        project.model_args["lora_backend"] = "torch_native"
    assert_same_run(project.run(), on_transformers(project, tmp_path / "merged"))


def test_long_rope_gives_transformers_answers_on_both_sides_of_its_length(backend, tmp_path):
    rope = ARCHITECTURES["phi3+longrope"]["rope_parameters"]
    rope = rope | {"short_factor": [1.0] * 16, "long_factor": [4.0] * 16}
    settings = WIDE | {"rope_parameters": rope, "sliding_window": None}
    save_model(tmp_path, "phi3+longrope", **settings)
    model = random_model("phi3+longrope", **settings)
    contexts = [tokens(range(2, 2 + length)) for length in (20, 126, 128, 129, 200)]
    requests = [Request(context, [tokens([7]), tokens([8, 9])]) for context in contexts]
    requests += [Request(context, decoding=Decoding(6)) for context in contexts]
    config = ModelEntry(backend=backend, model_args=cpu_arguments(backend, tmp_path)).model_args
    with contextlib.closing(load_backend(config, ModelFiles(config, str(tmp_path)))) as engine:
        assert_same(answers_of(engine, requests), [plain_answer(model, r) for r in requests])


def test_mistral_common_does_not_replace_a_checkpoints_tokenizer(backend, tmp_path):
    save_tekken(save_model(tmp_path, "mistral", tokenizer=byte_tokenizer(chat_template="own")))
    config = ModelEntry(backend=backend, model_args=cpu_arguments(backend, tmp_path)).model_args
    encoder = encoder_for(config, ModelFiles(config, str(tmp_path)))
    assert encoder.render_chat([[{"role": "user", "content": "Hi"}]]) == ["own"]


def test_a_mistral_that_reads_images_and_has_only_a_tekken_file(project, backend, tmp_path):
    if backend == "sglang":
        pytest.skip("It needs the files of an image processor.")
    model = random_wrapper("mistral3", **WIDE, vocab_size=270, bos_token_id=1, eos_token_id=2)
    model.save_pretrained(tmp_path / "mistral")
    save_tekken(tmp_path / "mistral")
    project.model_args["model_name"] = str(tmp_path / "mistral")
    finished = project.run()
    assert_same_run(finished, on_transformers(project))
    assert finished.responses("say|0", "input_tokens")[0][:2] == [1, 3]  # <s>[INST]
