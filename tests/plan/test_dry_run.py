"""What --dry-run predicts, against what a run then does."""

import json
from unittest import mock

import pytest
import torch

from lighteval_batch.backends.transformers.backend import TransformersBackend
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.costs import Pricing, Rates, Timing
from tests.support.tiny_models import save_model


def predicted(project, *arguments):
    finished = project.cli("run", project.save(), "--dry-run", "--json", *arguments)
    assert finished.code == 0, finished.stderr
    [estimate] = json.loads(finished.stdout)
    return estimate


def tokens_read_by_a_run(project):
    """Those of its requests, without the few of the trial that chooses the model's path."""
    read, answer = [], TransformersBackend.answer

    def count(module, inputs):
        if isinstance(module, torch.nn.Embedding):
            read.append(inputs[0].numel())

    def answer_and_count(*arguments):
        with torch.nn.modules.module.register_module_forward_pre_hook(count):
            answer(*arguments)

    with mock.patch.object(TransformersBackend, "answer", answer_and_count):
        assert project.run().code == 0
    return sum(read)


@pytest.mark.parametrize(
    "task", ["mmlu_mcf:anatomy|1", "arc:easy|0", "winogrande|2", "hellaswag_cf|0"]
)
def test_tokens_are_predicted_also_beside_cached_answers(project, shared, task):
    project.manifest |= {"tasks": [task], "datasets_dir": str(shared / "data/hub")}
    for samples, cached in (10, 0), (40, 0.25):
        project.manifest["max_samples"] = samples
        estimate = predicted(project)
        assert estimate["samples"] == samples
        assert estimate["cached_share"] == pytest.approx(cached, abs=0.05)
        assert estimate["prompt_tokens"] == pytest.approx(tokens_read_by_a_run(project), rel=0.02)


def status_of(project):
    [status] = Attempt.at(str(project.files("outputs/runs/*/plan.json")[0].parent)).statuses()
    return status


def test_an_architecture_that_shares_nothing_reads_each_choice_whole(project, tmp_path):
    project.model_args["model_name"] = str(save_model(tmp_path / "phi", "phi3+longrope"))
    project.manifest["tasks"] = ["pick|0"]
    project.write("rows.jsonl", '{"question": "abcd", "options": ["xy", "zw"], "answer": "xy"}')
    assert predicted(project)["prompt_tokens"] == tokens_read_by_a_run(project) == 10
    assert status_of(project).prompt_tokens == 10
    project.manifest["tasks"] = ["say|0"]
    assert predicted(project)["job_hours"] is None  # nothing has been generated yet


def test_generation_is_a_range_and_hours_need_an_earlier_run(project):
    project.manifest["tasks"] = ["say|0"]
    first = project.cli("run", project.save(), "--dry-run")
    assert "10 to 60" in first.stdout and "unknown" in first.stdout
    assert "has recorded its rate" in first.stderr
    assert project.cli("status", project.save()).code == 2  # no attempt was opened

    project.run()
    assert predicted(project)["job_hours"] == [0, 0]
    status, project.model_args["max_length"] = status_of(project), 99
    estimate = predicted(project)
    least, most = estimate["job_hours"]
    assert least < (status.load_seconds + status.busy_seconds) / 3600 <= most * 1.0001
    assert (estimate["gpu_hours"], estimate["rates_from"]) == ([0, 0], ["cpu"])


def test_gpu_hours_count_every_gpu_of_a_replica_and_every_load(project, monkeypatch):
    timing = Timing(
        devices=["H100"], load_seconds=900, busy_seconds=0, prompt_tokens=1, generated_tokens=1
    )
    monkeypatch.setattr(Rates, "pricing", lambda _: Pricing([timing]))
    project.model_args.update(device="auto", tp_size=2, dp_size=2)
    project.manifest |= {"executor": {"kind": "slurm"}, "shards": 3, "tasks": ["say|0"]}
    project.say["max_new_tokens"] = 256
    project.write_rows(60)
    estimate = predicted(project)
    assert (estimate["jobs"], estimate["gpus"]) == (3, 12)
    assert (estimate["job_hours"], estimate["gpu_hours"]) == ([0.75, 0.75], [3, 3])


def test_each_kind_of_work_is_priced_by_its_own_rate():
    common = {"devices": [], "load_seconds": 0, "busy_seconds": 10, "prompt_tokens": 1000}
    scoring, writing = Timing(**common, generated_tokens=0), Timing(**common, generated_tokens=750)
    assert Pricing([scoring, writing]).seconds(2000, 0) == 20
    assert Pricing([scoring, writing]).seconds(0, 2000) == 20
    assert Pricing([scoring]).seconds(0, 250) == 10
