"""Known faults in what a scheduler and an engine are handed. Neither has to be installed."""

import json
import os
import runpy
import sys
from unittest import mock

import pytest

from lighteval_batch.executors.slurm.scripts import Script
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.work import replicas

ENGINE_MODULES = {
    "vllm": "exceptions inputs lora.request platforms sampling_params v1.engine.async_llm",
    "sglang": "srt.server_args srt.managers.io_struct srt.sampling.custom_logit_processor",
}


def engine_arguments(engine, setups):
    modules = [engine, *(f"{engine}.{name}" for name in ENGINE_MODULES[engine].split())]
    with (
        mock.patch.dict(sys.modules, dict.fromkeys(modules, mock.MagicMock())),
        mock.patch("importlib.metadata.version", return_value="1.0"),
    ):
        module = runpy.run_module(f"lighteval_batch.backends.engines.{engine}_engine")
    return list(map(module["engine_arguments"], setups))


@pytest.fixture
def setup():
    with mock.patch.dict(os.environ):  # an engine's module sets variables at import
        yield mock.MagicMock(
            window=131_072, batch_size=256, adapter=None, arguments={}, config_changes={}
        )


def test_vllm_reads_few_tokens_a_step_however_long_the_window(setup):
    [arguments] = engine_arguments("vllm", [setup])
    assert arguments["max_num_batched_tokens"] == 2048


def test_vllm_loads_no_vision_tower(setup):
    [arguments] = engine_arguments("vllm", [setup])
    assert arguments["language_model_only"] is True


def test_engines_on_one_node_are_not_given_one_port(setup):
    os.environ["VLLM_PORT"] = "8000"
    engine_arguments("vllm", [setup])
    assert "VLLM_PORT" not in os.environ
    assert len({each["nccl_port"] for each in engine_arguments("sglang", [setup] * 4)}) > 1


def test_two_workers_get_one_of_the_visible_gpus_each(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    project.model_args["device"] = "cuda"
    [plan] = json.loads(project.run("executor.gpus=1", command="plan").stdout)
    given = [replicas.worker_environment(Attempt.at(plan["run"]), slot, 2) for slot in (0, 1)]
    assert [each["CUDA_VISIBLE_DEVICES"] for each in given] == ["4", "6"]


def test_a_submission_inside_a_job_passes_on_only_slurms_config(tmp_path, monkeypatch):
    sbatch = tmp_path / "sbatch"
    sbatch.write_text(f"#!/bin/sh\n/usr/bin/env > '{tmp_path}/seen'\necho '81;east'")
    sbatch.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in "CONF", "JOB_ID", "MEM_PER_CPU", "ARRAY_TASK_ID":
        monkeypatch.setenv(f"SLURM_{name}", "1")
    assert Script(str(tmp_path / "logs"), ["true"]).send() == "81"
    seen = (tmp_path / "seen").read_text().splitlines()
    assert [line for line in seen if line.startswith("SLURM_")] == ["SLURM_CONF=1"]
