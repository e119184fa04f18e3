"""The Python API, and lighteval's command lines."""

import json
from dataclasses import fields
from types import ModuleType

import fsspec
import pytest
import torch
from torch.nn.utils import prune
from transformers import AutoModelForCausalLM

from lighteval_batch import (
    Doc,
    EvaluationTracker,
    InputError,
    LightevalTaskConfig,
    Metrics,
    ParallelismManager,
    Pipeline,
    PipelineParameters,
    TransformersModel,
    TransformersModelConfig,
)
from lighteval_batch.cli.main import build_parser
from lighteval_batch.compat.command_lines import manifest_of
from lighteval_batch.config.ignored_keys import IgnoredByPipeline


def pipeline(project, tracker=None, model=None, **parameters):
    project.save()
    config = TransformersModelConfig(**project.model_args, cache_dir=project.folder / "cache")
    parameters = {"custom_tasks_directory": project.folder / "tasks.yaml"} | parameters
    parameters = PipelineParameters(ParallelismManager.ACCELERATE, **parameters)
    tracker = tracker or EvaluationTracker(project.folder / "api")
    return Pipeline("pick|2,say|0", parameters, tracker, config, model)


def logprobs(evaluated):
    return [detail.model_response.logprobs for detail in evaluated.get_details()["pick|2"]]


def cached(evaluated):
    return evaluated.get_results()["summary_general"]["cached_requests"]


def test_a_pipeline_gives_the_commands_results(project, capsys):
    expected = project.run("max_samples=6")
    url = f"memory://{project.folder.name}"
    tracker = EvaluationTracker(url, "{output_dir}/scores/{model}", save_details=False)
    evaluated = pipeline(project, tracker, max_samples=6)
    with pytest.raises(InputError, match="evaluate"):
        evaluated.get_results()
    evaluated.evaluate()
    evaluated.save_and_push_results()
    evaluated.show_results()

    scores = evaluated.get_results()["results"]
    assert scores["pick:2"] == scores["pick|2"] == expected.scores["pick|2"]
    assert logprobs(evaluated) == expected.responses("pick|2", "logprobs")
    assert len(evaluated.get_details()["pick|2"][0].doc.fewshot_samples) == 2
    assert "pick|2" in capsys.readouterr().out
    [file] = fsspec.open_files(f"{url}/scores/*/results_*.json")
    assert json.loads(file.open().read()) == tracker.results
    assert not fsspec.open_files(f"{url}/details/**")


def test_a_loaded_model_is_left_as_it_is_and_never_answered_from_a_stale_cache(project, tiny_model):
    model = AutoModelForCausalLM.from_pretrained(tiny_model, attention_dropout=0.5).train()
    layers = [type(layer) for layer in model.modules()]
    evaluated = pipeline(project, model=torch.compile(model))
    with torch.autocast("cpu", torch.bfloat16):
        evaluated.evaluate()
    before = logprobs(evaluated)
    assert before == [pytest.approx(row) for row in project.run().responses("pick|2", "logprobs")]
    evaluated.evaluate()
    assert cached(evaluated) == 20 and len(logprobs(evaluated)) == 10
    assert model.training and layers == [type(layer) for layer in model.modules()]

    batch = torch.tensor([[5, 6, 7]])
    model(batch, labels=batch).loss.backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    evaluated = pipeline(project, model=TransformersModel.from_model(model, evaluated.model_config))
    evaluated.evaluate()
    assert cached(evaluated) == 0 and logprobs(evaluated) != before
    with pytest.raises(InputError, match="in this process"):
        pipeline(project, model=model, shards=2)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.model.rotary_emb.inv_freq.mul_(0.1),
        lambda model: model.model.layers[0].mlp.register_forward_hook(lambda _, __, out: out * 0),
        lambda model: prune.l1_unstructured(model.model.layers[0].mlp.up_proj, "weight", 0.5),
    ],
)
def test_a_change_beside_the_weights_is_seen_and_a_shared_tracker_mixes_nothing_up(
    project, tiny_model, change
):
    model, tracker = (
        AutoModelForCausalLM.from_pretrained(tiny_model),
        EvaluationTracker(project.folder),
    )
    before, after = (pipeline(project, tracker, model) for _ in range(2))
    before.evaluate()
    change(model)
    after.evaluate()
    assert cached(after) == 0 and logprobs(after) != logprobs(before)


def test_accelerates_mixed_precision_is_left_out_and_keeps_the_cache(project, tiny_model):
    """It is recognized by `_original_forward`, which is a private name."""
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState

    plain, mixed = (AutoModelForCausalLM.from_pretrained(tiny_model) for _ in range(2))
    try:
        mixed = Accelerator(cpu=True, mixed_precision="bf16").prepare(mixed)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    assert {"forward", "_original_forward"} <= vars(mixed).keys()
    first, second = pipeline(project, model=mixed), pipeline(project, model=plain)
    first.evaluate()
    second.evaluate()
    assert cached(second) == 20
    expected = project.run().responses("pick|2", "logprobs")
    assert logprobs(first) == [pytest.approx(row) for row in expected]


@pytest.mark.parametrize("key", [field.name for field in fields(IgnoredByPipeline)])
def test_each_ignored_parameter_is_a_flag_that_changes_nothing(key):
    command = ["vllm", "model_name=org/model", "gsm8k|0"]
    flag = [f"--{key.replace('_', '-')}"]
    if not isinstance(getattr(IgnoredByPipeline, key), bool):
        flag.append("7")
    plain, flagged = (build_parser().parse_args(line) for line in (command, command + flag))
    assert getattr(flagged, key) and manifest_of(flagged) == manifest_of(plain)


def test_a_module_of_tasks_is_used_as_it_stands(project):
    module = ModuleType("own_tasks")
    module.TASKS_TABLE = [
        LightevalTaskConfig(
            name,
            lambda row, _: Doc(row["question"], ["x"], 0, images=None),
            str(project.folder / "rows.jsonl"),
            None,
            [Metrics.exact_match],
            generation_size=1,
            solver=None,
        )
        for name in ("pick", "say")
    ]
    evaluated = pipeline(project, custom_tasks_directory=module)
    evaluated.evaluate()
    assert evaluated.get_details()["say|0"][0].doc.choices == ["x"]


@pytest.mark.parametrize("template", ["{output_dir}/../x", "/tmp/{model}", "{output_dir}/{org.x}"])
def test_a_results_path_stays_in_the_output_folder(template):
    with pytest.raises(InputError, match="results_path_template"):
        EvaluationTracker("out", template)


def test_lightevals_command_line(project, tiny_model, monkeypatch):
    expected = project.run("max_samples=4").scores
    monkeypatch.chdir(project.folder)
    project.write(
        "m.yaml",
        f"model_parameters: {{model_name: {tiny_model}, cache_dir: cache}}\n"
        "metric_options: {yo: null}",
    )
    command = ["accelerate", "m.yaml", "pick|2,say|0", "--custom-tasks", "tasks.yaml", "--json"]
    finished = project.cli(*command, "--max-samples", "4", "--save-details", "--job-id", "3")
    assert finished.scores == expected and project.files("results/details/**/*.parquet")
    for flag, told in ("--push-to-hub", "--results-org"), ("--reasoning-tags=x", "one pair"):
        refused = project.cli(*command, flag)
        assert refused.code == 2 and told in refused.stderr
    on_engine = project.cli(
        "sglang", f"model_name={tiny_model},tp_size=3,cache_dir=c", *command[2:]
    )
    assert on_engine.code == 2 and "does not divide" in on_engine.stderr


def test_tasks_show_prints_the_exact_prompt_and_tasks_list_the_credits(project):
    [prompt] = project.run("max_samples=1").responses("pick|2", "input")
    custom = f"--custom-tasks={project.folder}/tasks.yaml"
    assert f"<==\n{prompt}\n--> choices" in project.cli("tasks", "show", "pick|2", custom).stdout
    rows = json.loads(project.cli("tasks", "list", "--json").stdout)
    assert len(rows) > 100 and all(row["source"] and row["licence"] for row in rows)
    assert project.cli("tasks", "show", "mmlu:anatomie").code == 2
