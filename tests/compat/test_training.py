"""A curve over a training run's steps: from a manifest, a loop and a real `Trainer`."""

import random

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, Trainer, TrainerCallback, TrainingArguments

from lighteval_batch import (
    EvaluationCallback,
    EvaluationTracker,
    InputError,
    Pipeline,
    PipelineParameters,
    TransformersModelConfig,
)
from lighteval_batch.analysis.exports import to_tensorboard
from lighteval_batch.cache.keys import short_hash
from lighteval_batch.config import manifest
from lighteval_batch.config.manifest import ModelEntry
from lighteval_batch.results.latest import results_in
from tests.analysis.test_exports import local_stores, read_csv, scalars, wandb_logs  # noqa: F401
from tests.support.tiny_models import byte_tokenizer

SCORE = "pick|0/gold_bits_per_byte"
TASKS = [{"task": "pick|0", "metrics": ["gold_bits_per_byte"]}, "say|0"]
SUITES = {"core": [{"task": "pick", "metric": "gold_bits_per_byte"}]}


@pytest.fixture(autouse=True)
def own_cache(project, monkeypatch):
    monkeypatch.setattr(manifest, "DEFAULT_CACHE_DIR", str(project.folder / "cache"))
    project.save()


def parameters():
    return PipelineParameters(custom_tasks_directory="tasks.yaml", max_samples=4)


def score_of(results):
    return results.content.results["pick|0"]["gold_bits_per_byte"]


def random_states():
    return random.getstate(), repr(np.random.get_state()), torch.get_rng_state().tolist()


@pytest.mark.parametrize(
    "source, name, step, expected",
    [
        ("org/model", None, 0, "org/model@step0"),
        ("/run/checkpoint-5", None, 5, "/run/checkpoint-5"),
        ("/run/checkpoint-5", "run", 5, "run@step5"),
        ("/run/checkpoint-5", None, 7, "/run/checkpoint-5@step7"),
        ("memory://weights", "from/checkpoint-5", 5, "from/checkpoint-5@step5"),
    ],
)
def test_a_step_is_in_the_name_once(source, name, step, expected):
    keys = {"model_args": {"model_name": source}, "name": name, "step": step}
    [entry] = ModelEntry.parse(keys, "entry").each_revision()
    assert entry.name == expected and entry.each_revision() == [entry]


@pytest.mark.parametrize(
    "keys", [{"step": -1}, {"step": 1.5}, {"revisions": ["a"]}, {"model_args": "model_name=run/*"}]
)
def test_a_step_is_one_checkpoints_whole_number(keys):
    with pytest.raises(InputError, match="step"):
        ModelEntry.parse({"model_args": "model_name=org/model", "step": 1} | keys, "entry")


def test_entries_of_one_name_are_one_curve(project):
    [model] = project.manifest["models"]
    project.manifest["models"] = [model | {"step": step} for step in (10, 2)]
    score = project.run("exports=[a.csv, 'tensorboard:boards']").scores["pick|0"]["acc"]
    points = scalars("boards/tiny@stepN", "eval/pick|0/acc")
    assert points == [(step, pytest.approx(score)) for step in (2, 10)]
    rows = {(row["model"], row["step"]) for row in read_csv("a.csv")}
    assert rows == {("tiny@step2", "2"), ("tiny@step10", "10")}


def test_each_step_is_exported_once_and_draws_no_random_number(project, tiny_model, monkeypatch):
    def drawing(results, *arguments, export=to_tensorboard.export):
        exported.append((results[0].step, pytest.approx(score_of(results[0]))))
        random.random(), np.random.random(), torch.rand(1)
        export(results, *arguments)

    exported = []
    monkeypatch.setattr(to_tensorboard, "export", drawing)
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    tracker = EvaluationTracker("out", push_to_tensorboard=True)
    config = TransformersModelConfig(model_name=str(tiny_model))
    pipeline = Pipeline(None, parameters(), tracker, config, model, name="run", suites=SUITES)
    for step in 0, np.int64(5):
        model.lm_head.weight.data *= 0.5
        before = random_states()
        pipeline.evaluate(step=step)
        assert random_states() == before and exported[-1][0] == step
        pipeline.save_and_push_results()
    points = scalars("out/tensorboard/run@stepN", f"eval/{SCORE}")
    assert points == exported and points[0][1] > points[1][1]
    assert scalars("out/tensorboard/run@stepN", "eval/suite:core/score") == points


def trained(tiny_model, callbacks, folder="run", resume=None, **settings):
    """With dropout, shuffling and a tokenizer that truncates, as a training script has them."""
    tokenizer = byte_tokenizer()
    texts = [f"{n} and {n}? {2 * n}" for n in range(5)]
    rows = tokenizer(texts, truncation=True, max_length=10)["input_ids"]
    tokenizer.pad_token = tokenizer.eos_token
    defaults = {"max_steps": 5, "save_steps": 2, "learning_rate": 0.01, "use_cpu": True}
    dataset = [{"input_ids": row, "labels": row} for row in rows]
    trainer = Trainer(
        AutoModelForCausalLM.from_pretrained(tiny_model, attention_dropout=0.3),
        TrainingArguments(folder, per_device_train_batch_size=2, **defaults | settings),
        train_dataset=dataset,
        eval_dataset=dataset,
        processing_class=tokenizer,
        callbacks=callbacks,
    )
    trainer.train(resume)
    return trainer.model


def curve(folder="run"):
    return [(results.step, score_of(results)) for results in results_in([f"{folder}/_evaluation"])]


@pytest.mark.slow
def test_a_trainer_draws_each_checkpoints_score_in_every_tracker(project, tiny_model):
    from mlflow import MlflowClient

    trackers = ["tensorboard", "wandb", "mlflow"]
    callback = EvaluationCallback(TASKS, parameters(), suites=SUITES)
    trained(tiny_model, [callback], report_to=trackers, run_name="r")
    points = curve()
    assert [step for step, _ in points] == [0, 2, 4, 5] and points[-1][1] < points[0][1]

    project.manifest |= {"tasks": TASKS, "max_samples": 4}
    project.manifest["models"] = [{"model_args": "model_name=run/checkpoint-*,device=cpu"}]
    assert project.run().code == 0
    saved, live = results_in(["outputs"]), results_in(["run/_evaluation"])[1:]
    assert list(map(score_of, saved)) == pytest.approx(list(map(score_of, live)))
    assert [own.content.summary("say|0").hashes for own in saved] == [
        own.content.summary("say|0").hashes for own in live
    ]

    drawn = scalars("run/_evaluation/tensorboard/r@stepN", f"eval/{SCORE}")
    assert drawn == [(step, pytest.approx(score)) for step, score in points]
    assert scalars("run/_evaluation/tensorboard/r@stepN", "eval/suite:core/score") == drawn
    client = MlflowClient()
    [run] = client.search_runs([client.get_experiment_by_name("lighteval-batch").experiment_id])
    history = client.get_metric_history(run.info.run_id, SCORE.replace("|", ":"))
    assert sorted((metric.step, metric.value) for metric in history) == points
    logs = list(wandb_logs(project, short_hash(["lighteval-batch", "r@stepN"])))
    assert sorted((row["checkpoint_step"], row[SCORE]) for _, [row] in logs) == points


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"bf16": True, "activation_checkpointing": True}])
def test_training_ends_with_the_same_weights_and_mode_as_without_it(tiny_model, settings):
    plain = trained(tiny_model, [], "plain", **settings)
    expected = random_states()
    model = trained(tiny_model, [EvaluationCallback(TASKS, parameters(), every=3)], **settings)
    assert random_states() == expected and [step for step, _ in curve()] == [0, 3, 5]
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert all(layer.training for layer in model.modules())
    assert model.config.to_dict() == plain.config.to_dict()


@pytest.mark.slow
def test_a_resumed_run_goes_on_with_its_curve(tiny_model):
    class Stop(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop = state.global_step == 3

    trained(tiny_model, [EvaluationCallback(TASKS, parameters()), Stop()])
    stopped = curve()
    trained(tiny_model, [EvaluationCallback(TASKS, parameters())], resume=True)
    assert [step for step, _ in stopped] == [0, 2, 3]
    assert curve()[:3] == stopped and [step for step, _ in curve()[3:]] == [4, 5]


@pytest.mark.slow
def test_a_mistake_stops_training_at_once_and_an_outage_never(project, tiny_model, monkeypatch):
    with pytest.raises(InputError, match="Did you mean 'pick'"):
        trained(tiny_model, [EvaluationCallback("pik|0", parameters())])
    assert not project.files("run/checkpoint-*/*")

    def failing(results, *arguments, export=to_tensorboard.export):
        if results[0].step == 2:
            raise ConnectionError
        export(results, *arguments)

    monkeypatch.setattr(to_tensorboard, "export", failing)
    tracker = EvaluationTracker("run/_evaluation", exports="tensorboard:boards")
    trained(tiny_model, [EvaluationCallback(TASKS, parameters(), tracker, name="r")])
    assert [step for step, _ in curve()] == [0, 2, 4, 5]
    assert [step for step, _ in scalars("boards/r@stepN", f"eval/{SCORE}")] == [0, 4, 5]
