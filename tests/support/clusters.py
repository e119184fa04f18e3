"""What the suites on real clusters share."""

import json
import time

import pyarrow.parquet as pq
import pytest

from lighteval_batch import EvaluationTracker, Pipeline, PipelineParameters, TransformersModelConfig
from lighteval_batch.config.manifest import load_manifest
from tests.support.tiny_models import save_model

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M"
AWKWARD = """it's "a" $(touch x) $HOME; `b`"""


def wait_until(condition, seconds=240, pause=0.5):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(pause)
    return result


def saved_keys(project):
    parts = project.files("cache/tiny/*/parts/*/*.parquet")
    return [key for part in parts for key in pq.ParquetFile(part).read()["key"].to_pylist()]


def make_slow(project, rows):
    """A tenth of a second or more for each row, so that a test can step in."""
    project.write_rows(rows)
    project.say |= {"max_new_tokens": 100, "min_new_tokens": 100}
    project.manifest["tasks"] = ["say"]
    project.model_args["batch_size"] = 1


def make_sweep(project, steps):
    """Saves checkpoints that take a second or two each, and returns their folders."""
    make_slow(project, 10)
    project.model_args["model_name"] = "step-*"
    project.manifest["shards"] = 2
    del project.manifest["models"][0]["name"]
    return [save_model(project.folder / f"step-{step}", seed=step) for step in steps]


def make_awkward(project):
    project.manifest["name"] = project.manifest["models"][0]["name"] = f"{AWKWARD}\nz"
    project.say["prompt"] = f"{AWKWARD}\n{{{{ question }}}}"


def local_results(project, *overrides):
    folders = [f"{key}_dir={project.folder}/local-{key}" for key in ("cache", "output")]
    whole = "executor={kind: local}", "shards=1", "models.0.model_args.batch_size=64"
    return project.run(*whole, *folders, *overrides).models[0]["results"]


def judged_pipeline(project, launcher):
    """The project's generative task through the Python API, with its model as its own judge."""
    project.say["metrics"] = ["em", "judge"]
    manifest = load_manifest(project.save())
    settings = project.model_args | {"cache_dir": manifest.cache_dir}
    parameters = PipelineParameters(
        launcher,
        custom_tasks_directory=project.folder / "tasks.yaml",
        executor=manifest.executor.model_dump(exclude_none=True),
        judge=TransformersModelConfig(**settings, generation_parameters={"max_new_tokens": 2}),
    )
    tracker = EvaluationTracker(manifest.output_dir)
    return Pipeline("say", parameters, tracker, TransformersModelConfig(**settings))


def assert_same_results(actual, expected):
    assert actual["results"].keys() == expected["results"].keys()
    for task, scores in expected["results"].items():
        assert actual["results"][task] == pytest.approx(scores)
    assert actual["summary_general"]["hashes"] == expected["summary_general"]["hashes"]


def status(project):
    """The first model's rows, by job."""
    finished = project.run(command="status")
    rows = json.loads(finished.stdout) if finished.code == 0 else []
    return {row["job"]: row for row in reversed(rows)}


def share_done(project):
    return status(project).get("all", {}).get("share_done", 0)
