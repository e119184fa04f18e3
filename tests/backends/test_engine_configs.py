"""What is settled about vLLM and SGLang before either starts."""

import contextlib
import json
import tomllib
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from lighteval_batch import InputError, VLLMModelConfig
from lighteval_batch.backends.engines import backend, fit
from lighteval_batch.backends.engines.process import EngineError
from lighteval_batch.backends.selection import NEWEST_PYTHONS
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.units import UnitReader
from lighteval_batch.work import replicas
from tests.conftest import ROOT

LIGHTEVALS = {
    "vllm": "tensor_parallel_size=2,data_parallel_size=2,pipeline_parallel_size=1,swap_space=4,"
    "gpu_memory_utilization=0.9,enable_prefix_caching=True,max_model_length=64,quantization=fp8,"
    "load_format=auto,seed=7,multichoice_continuations_start_space=True,max_num_seqs=8,"
    "pairwise_tokenization=False,max_num_batched_tokens=2048,is_async=False",
    "sglang": "tp_size=2,dp_size=2,context_length=64,random_seed=7,device=cuda,load_format=auto,"
    "skip_tokenizer_init=False,kv_cache_dtype=auto,sampling_backend=pytorch,"
    "attention_backend=triton,mem_fraction_static=0.9,chunked_prefill_size=4096",
}


def plan(project, backend, tiny_model, model_args=""):
    entry = {"backend": backend, "model_args": f"model_name={tiny_model},{model_args}"}
    project.manifest |= {"models": [entry], "executor": {"kind": "slurm"}}
    return project.run(command="plan")


def attempt_of(finished):
    assert finished.code == 0, finished.stderr
    return Attempt.at(json.loads(finished.stdout)[0]["run"])


@pytest.mark.parametrize("name", LIGHTEVALS)
def test_lightevals_keys_are_accepted_and_survive_the_plan(project, tiny_model, name):
    config = attempt_of(plan(project, name, tiny_model, LIGHTEVALS[name])).model.model_args
    assert (config.gpus_per_shard, config.max_length, config.dtype) == (4, 64, "bfloat16")
    assert config.generation_parameters.seed == 7 and 0.9 in config.engine_arguments.values()


@pytest.mark.parametrize(
    ("name", "change", "is_new"),
    [
        ("vllm", "gpu_memory_utilization=0.5,tp_size=2,pp_size=2,max_num_seqs=3", False),
        ("sglang", "mem_fraction_static=0.5,dp_size=2,stall_timeout=9", False),
        ("vllm", "quantization=fp8", True),
        ("vllm", "seed=1", True),
        ("sglang", "attention_backend=triton", True),
        ("sglang", "kv_cache_dtype=fp8_e4m3", True),
    ],
)
def test_the_model_hash_covers_what_can_change_an_answer(project, tiny_model, name, change, is_new):
    before, after = (attempt_of(plan(project, name, tiny_model, args)) for args in ("", change))
    assert (before.record.model_hash != after.record.model_hash) == is_new


def test_an_adapter_is_identified_by_its_content(project, tiny_model):
    hashes = {attempt_of(plan(project, "vllm", tiny_model)).record.model_hash}
    project.write("adapter/adapter_config.json", "{}")
    for weights in "a", "b":
        project.write("adapter/adapter_model.safetensors", weights)
        hashes.add(
            attempt_of(plan(project, "vllm", tiny_model, "lora_path=adapter")).record.model_hash
        )
    assert len(hashes) == 3


@pytest.mark.parametrize(
    ("name", "model_args", "told"),
    [
        ("vllm", "tp_size=3", "does not divide the 4 attention heads"),
        ("sglang", "context_length=9000", "only 512 positions"),
        ("vllm", "tensor_paralel_size=2", "Did you mean 'tensor_parallel_size'?"),
        ("vllm", "temperature=0.7", "belongs in generation_parameters"),
        ("sglang", "model_path=x", "lighteval-batch sets it"),
        ("vllm", "hf_token=abc", "holds a secret"),
        ("vllm", "lora_path=.", "holds no LoRA adapter"),
        ("endpoint", "base_url=localhost:8000", "http://localhost:8000/v1"),
        ("endpoint", "base_url=http://h/v1,api_key=abc", "holds a secret"),
        ("endpoint", "base_url=http://h/v1?api-key=abc", "holds a secret"),
        ("endpoint", "base_url=http://h/v1,api_key_env=sk-abc", "and not the key"),
        ("endpoint", "base_url=http://h/v1?access_token=abc", "holds a secret"),
        ("sglang", "disable_radix_cache=no", "Write true or false"),
        ("vlm", "", "'vllm'"),
    ],
)
def test_bad_arguments_are_refused_when_planning(project, tiny_model, name, model_args, told):
    finished = plan(project, name, tiny_model, model_args)
    assert finished.code == 2 and told in finished.stderr and "abc" not in finished.stderr


@pytest.mark.parametrize(
    ("rope", "reach"),
    [
        ({"rope_type": "default"}, 512),
        ({"rope_type": "llama3", "factor": 8}, 512),
        ({"rope_type": "yarn", "factor": 4}, 2048),
        ({"rope_type": "longrope", "factor": 4}, 512),
    ],
)
def test_how_far_the_window_may_reach(rope, reach):
    architecture = SimpleNamespace(rope_parameters=rope | {"original_max_position_embeddings": 512})
    files = SimpleNamespace(architecture=architecture, positions=lambda: 512, window=lambda: 512)
    fit.check_fit(VLLMModelConfig(model_name="m", max_length=reach, dtype="half"), files)
    with pytest.raises(InputError):
        fit.check_fit(VLLMModelConfig(model_name="m", max_length=reach + 1, hf_overrides={}), files)


def test_each_replica_gets_its_own_gpus_and_too_few_are_refused(project, tiny_model, monkeypatch):
    attempt = attempt_of(plan(project, "vllm", tiny_model, "tp_size=2,pp_size=2,dp_size=2"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,6,5,4,GPU-a,3,2,1")
    slices = [replicas.worker_environment(attempt, n, 2)["CUDA_VISIBLE_DEVICES"] for n in (0, 1)]
    assert slices == ["7,6,5,4", "GPU-a,3,2,1"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3")
    finished = project.run(command="work")
    assert finished.code == 2 and "needs 8 GPUs" in finished.stderr


def test_an_engine_that_loses_a_race_for_a_port_is_started_again(monkeypatch):
    errors = [EngineError("DistNetworkError: EADDRINUSE, message: address already in use")]

    def receive(*_, **__):
        if errors:
            raise errors.pop()
        return "ready"

    process = SimpleNamespace(receive=receive, close=lambda grace_seconds: None)
    monkeypatch.setattr(backend, "EngineProcess", lambda _: process)
    assert backend._start(None, 1) == (process, "ready")


@pytest.mark.parametrize("name", ["transformers", "vllm", "sglang"])
def test_the_example_model_files_plan(project, name):
    model_args = str(ROOT / f"examples/{name}_model_config.yaml")
    project.manifest["models"] = [{"backend": name, "model_args": model_args}]
    assert name == attempt_of(project.run(command="plan")).model.model_args.BACKEND


@pytest.mark.parametrize("name", NEWEST_PYTHONS)
@pytest.mark.parametrize("minor", range(12, 17))
def test_an_extra_names_the_python_that_a_run_names(name, minor):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    listed = map(Requirement, project["optional-dependencies"][name])
    [asked] = [each for each in listed if each.marker.evaluate({"python_version": f"3.{minor}"})]
    newest = NEWEST_PYTHONS[name]
    refusal = "==0+needs.python.{}.{}.or.older".format(*newest)
    assert asked.name == name and (str(asked.specifier) == refusal) == ((3, minor) > newest)


@pytest.mark.parametrize("setting", ["scales={}/config.json", "speculative_config={{model:{}}}"])
def test_a_file_that_a_setting_names_is_identified_by_content(project, tiny_model, setting):
    def model_hash(content):
        project.write("draft/config.json", content)
        model_args = setting.format(project.folder / "draft")
        return attempt_of(plan(project, "vllm", tiny_model, model_args)).record.model_hash

    assert model_hash("1") != model_hash("2") == model_hash("2")


def test_a_named_file_that_planning_cannot_see_is_refused(project, tiny_model):
    refused = plan(project, "sglang", tiny_model, "quantization_param_path=/absent/scales.json")
    assert refused.code == 2 and "Cannot find /absent/scales.json" in refused.stderr


def test_only_sglangs_penalized_requests_have_keys_of_their_own(project, tiny_model):
    def keys(name, penalty):
        project.manifest["tasks"] = [{"task": "say", "repetition_penalty": penalty}]
        attempt = attempt_of(plan(project, name, tiny_model))
        with contextlib.closing(UnitReader(attempt.run)) as reader:
            return {item.key for item in reader.requests(attempt.record.pending_units)}

    assert keys("sglang", 1) == keys("vllm", 1) and not keys("sglang", 1.5) & keys("vllm", 1.5)


def test_cuda_is_refused_where_no_gpu_is_visible(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    refused = project.run("models.0.model_args.device=cuda")
    assert refused.code == 2 and "no GPU is visible" in refused.stderr
