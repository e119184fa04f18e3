"""What an engine is started with and on which GPUs. No engine has to be installed."""

import contextlib
import queue
from collections import deque
from types import SimpleNamespace

import pytest

from lighteval_batch import VLLMModelConfig
from lighteval_batch.backends.engines import backend, process
from lighteval_batch.models.model_files import ModelFiles
from lighteval_batch.requests import Decoding, Request
from lighteval_batch.runs import devices
from lighteval_batch.work import replicas
from tests.backends.test_engine_configs import attempt_of, plan
from tests.support.plain_answers import answers_of, tokens
from tests.support.tiny_models import save_model

CUDA, HIP, ROCR = (f"{name}_VISIBLE_DEVICES" for name in ("CUDA", "HIP", "ROCR"))


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """It has no GPU until a test gives it one."""
    for name in CUDA, HIP, ROCR, "OMP_NUM_THREADS":
        monkeypatch.delenv(name, raising=False)
    for name in "installed_gpus", "_nvidia_gpus":
        monkeypatch.setattr(devices, name, getattr(devices, name).__wrapped__)
    monkeypatch.setattr(devices, "AMD_NODES", tmp_path / "nodes")
    monkeypatch.setattr(devices, "AMD_DEVICES", tmp_path / "dri")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))


def add_nvidia(project, capability):
    script = f'#!/bin/sh\ncase "$1" in *uuid) echo GPU-a;; *) echo {capability};; esac\n'
    project.write("bin/nvidia-smi", script).chmod(0o755)


def plan_locally(project, name="vllm"):
    project.manifest["models"][0]["backend"] = name
    project.model_args.pop("device", None)
    return attempt_of(project.run(command="plan"))


@pytest.mark.parametrize(
    ("variables", "second"),
    [({ROCR: "4,6"}, "1"), ({HIP: "4,6"}, "6"), ({ROCR: "2,4,6", HIP: "0,2"}, "2")],
)
def test_amd_gpus_are_seen_and_divided(project, machine, monkeypatch, variables, second):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    attempt = plan_locally(project)
    given = replicas.worker_environment(attempt, 1, 2)
    assert attempt.model.model_args.device == "cuda" and len(devices.visible_gpus()) == 2
    assert given[CUDA] == given[HIP] == second and ROCR not in given


def test_amds_driver_is_believed_where_torch_is_built_for_it(project, machine, monkeypatch):
    for node, minor in enumerate([0, 128, 129, 130]):  # a CPU, two GPUs, and another job's
        project.write(f"nodes/{node}/properties", f"drm_render_minor {minor}\n")
    for minor in 128, 129:
        project.write(f"dri/renderD{minor}", "")
    assert not devices.has_gpus()
    project.write("site/torch-2.dist-info/METADATA", "Name: torch")
    project.write("site/torch/lib/libtorch_hip.so", "")
    monkeypatch.syspath_prepend(project.folder / "site")
    assert devices.has_gpus() and devices.visible_gpus() == ["0", "1"]


def test_amds_variables_do_not_hide_nvidias_gpus(project, machine, monkeypatch):
    add_nvidia(project, 9.0)
    monkeypatch.setenv(ROCR, "0,1")
    assert devices.visible_gpus() == ["GPU-a"]


@pytest.mark.parametrize(("capability", "dtype"), [(7.5, "auto"), (10.0, "bfloat16")])
def test_an_engine_chooses_its_threads_and_a_dtype_for_old_gpus(
    project, machine, capability, dtype
):
    add_nvidia(project, capability)
    attempt = plan_locally(project)
    assert attempt.model.model_args.dtype == dtype
    assert "OMP_NUM_THREADS" not in replicas.worker_environment(attempt, 0, 2)


@pytest.mark.parametrize("is_start", [True, False])
def test_only_a_start_is_waited_for_while_it_logs(project, tiny_model, monkeypatch, is_start):
    """The engine draws a progress bar for an hour, on a clock that each look for a reply moves."""
    host = "import sys\nfor _ in open(int(sys.argv[1])): print(end='\\r.', flush=True)"
    project.write("site/slow_host.py", host)
    monkeypatch.setenv("PYTHONPATH", str(project.folder / "site"))
    monkeypatch.setattr(process, "_HOST", "slow_host")
    minutes, logged = [0], queue.SimpleQueue()
    monkeypatch.setattr(process, "time", SimpleNamespace(monotonic=lambda: 60 * minutes[0]))
    monkeypatch.setattr(process, "print", lambda line, **_: logged.put(line), raising=False)

    def look(timeout):
        logged.get(timeout=60)
        minutes[0] += 10
        if minutes[0] == 60:
            return b"{}"
        engine.send({})
        raise queue.Empty

    setup = backend.setup_of(*files_of(tiny_model), None)
    with contextlib.closing(process.EngineProcess(setup)) as engine:
        engine._replies = SimpleNamespace(get=look)
        with contextlib.nullcontext() if is_start else pytest.raises(process.EngineError):
            engine.receive(1800, "a limit", log_is_progress=is_start)


def files_of(folder):
    config = VLLMModelConfig(model_name=str(folder))
    return config, ModelFiles(config, str(folder / "cache"))


@pytest.mark.parametrize(("needed", "window"), [(9, 2048), (5000, 5000), (None, 131_072)])
def test_the_engines_window_is_what_the_requests_need(tmp_path, needed, window):
    save_model(tmp_path, max_position_embeddings=131_072)
    assert backend.setup_of(*files_of(tmp_path), needed).window == window


def test_a_worker_asks_for_its_longest_prompt_and_budget(project, monkeypatch):
    asked = []
    monkeypatch.setattr("lighteval_batch.backends.held.load_backend", lambda *a: asked.append(a[2]))
    project.say["max_new_tokens"] = 300
    project.run()
    assert asked[0] == len("0 and 0?") + 300


class FactorEngine:
    """Answers every call with the rotary factor that it was started with."""

    def __init__(self, setup):
        self._window, self._replies = setup.window, deque()
        rope = setup.config_changes["rope_parameters"]
        [self._factor] = {*rope["short_factor"], *rope["long_factor"]}

    def send(self, call):
        count = call.get("decoding", {}).get("max_new_tokens", 1)
        assert len(call["tokens"]) + count <= self._window
        reply = {"logprobs": [], "candidates": [self._factor], "greedy": True, "likeliest": 0}
        if "decoding" in call:
            reply = {"tokens": [5] * count, "logprobs": [self._factor] * count, "finish": "length"}
        self._replies.append(reply | {"name": call["name"]})

    def receive(self, *_):
        return self._replies.popleft()

    def close(self):
        pass


@pytest.mark.parametrize(("set_aside", "starts"), [(4096, 2), (1, 4)])
def test_each_token_gets_the_rotary_factors_of_its_length(tmp_path, monkeypatch, set_aside, starts):
    """They are 1 for up to 128 tokens, and 4 for more."""
    started, ready = [], {"engine": "fake", "device": "cpu", "cache_tokens": 10**6}
    monkeypatch.setattr(backend, "MAX_SET_ASIDE", set_aside)
    monkeypatch.setattr(
        backend, "_start", lambda setup, _: (started.append(setup) or FactorEngine(setup), ready)
    )
    requests = [Request(tokens([5] * length), [tokens([6])]) for length in (129, 128)]
    requests += [Request(tokens([5] * length), decoding=Decoding(4)) for length in (9, 127, 130)]
    engine = backend.EngineBackend.load(*files_of(save_model(tmp_path, "phi3+longrope")))
    factors = [answer.logprobs[0] for answer in answers_of(engine, requests)]
    assert (
        factors == [[4], [1], [1, 1, 1, 1], [1, 1, 4, 4], [4, 4, 4, 4]] and len(started) == starts
    )


@pytest.mark.parametrize(("model_args", "were_right"), [("", False), ("max_length=128", True)])
def test_only_answers_with_the_wrong_factors_expire(project, monkeypatch, model_args, were_right):
    model = save_model(project.folder / "phi", "phi3+longrope")
    now = attempt_of(plan(project, "vllm", model, model_args)).record.model_hash
    monkeypatch.setattr(ModelFiles, "has_long_rope", lambda _: False)
    assert (
        now == attempt_of(plan(project, "vllm", model, model_args)).record.model_hash
    ) == were_right
