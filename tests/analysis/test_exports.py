"""Each exporter is read back by its own library, from a local store."""

import csv
import json
import os
import re
import struct
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from lighteval_batch import EvaluationTracker, Pipeline, PipelineParameters, TransformersModelConfig
from lighteval_batch.analysis.exports import table
from lighteval_batch.config.steps import sweep_name, training_step
from lighteval_batch.errors import EvaluationError
from lighteval_batch.results.reading import Results
from tests.conftest import COMMAND
from tests.support.mock_server import serving
from tests.support.report import ODD_METRIC, ODD_TASKS, write_odd_run

os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}
CURVE = [(2, 0.25), (10, 0.5)]


@pytest.fixture(autouse=True)
def local_stores(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project.folder}/mlflow.db")
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in "DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR":
        monkeypatch.setenv(f"WANDB_{name}", str(project.folder))
    project.manifest["tasks"] = ["pick|0"]
    yield
    if wandb := sys.modules.get("wandb"):
        wandb.teardown()


@pytest.fixture
def server(project):
    yield from serving(project, max_retries=0)


def write_results(project, name, value, task="quiz|5", day=1):
    metrics = [{"metric_name": ["pass@1", "bleu"], "higher_is_better": True}]
    scores = {"pass@1": value, "pass@1_stderr": 0.125, "bleu": None}
    content = {
        "config_general": {"model_name": name},
        "config_tasks": {task: {"metrics": metrics}},
        "results": {task: scores, "all": scores},
        "summary_tasks": {task: {"samples": 8}},
    }
    path = f"out/results/{name}/results_2027-01-0{day}T00-00-00.0.json"
    return project.write(path, json.dumps(content))


def export_sweep(project, target):
    """The later checkpoint first, and then both again."""
    files = [write_results(project, f"run/step-{step}", value) for step, value in CURVE]
    for source in files[1], "out", "out":
        finished = project.cli("export", source, "--to", target, "--json")
        assert finished.code == 0, finished.stderr
    assert json.loads(finished.stdout)["results"] == list(map(str, files))


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def scalars(folder, tag):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder)).Reload().Scalars(tag)
    return [(event.step, event.value) for event in events]


def wandb_logs(project, run_id="*"):
    """Each offline run's own record, and its rows."""
    from wandb.proto.wandb_internal_pb2 import Record

    for file in project.files(f"wandb/offline-run-*/run-{run_id}.wandb"):
        content, at, records = file.read_bytes(), 7, []
        while at < len(content):  # LevelDB's log format, within its first block
            (length,) = struct.unpack_from("<H", content, at + 4)
            records.append(Record.FromString(content[at + 7 : (at := at + 7 + length)]))
        rows = [record.history.item for record in records if record.HasField("history")]
        yield (
            next(record.run for record in records if record.HasField("run")),
            [{i.key or i.nested_key[0]: json.loads(i.value_json) for i in row} for row in rows],
        )


def test_parquet_is_tidy_and_typed(project):
    export_sweep(project, "scores.parquet")
    rows = pq.read_table("scores.parquet").to_pylist()
    own = [row for row in rows if row["metric"] == "pass@1" and not row["is_group"]]
    assert len(rows) == 8 and [(row["step"], row["value"]) for row in own] == CURVE
    assert (own[0]["stderr"], own[0]["samples"], rows[1]["value"]) == (0.125, 8, None)


@pytest.mark.parametrize("text", ["=1+1", "+a", "-a", "@a", "\t=a", " =a", '=a,"b"\n=c'])
def test_a_formula_stays_text_and_a_number_a_number(project, text):
    file = write_results(project, text, -1.5, task=text)
    assert project.cli("export", file, "--to=a.csv", "--to=a.parquet").code == 0
    row = read_csv("a.csv")[0]
    assert (row["model"], row["task"], row["metric"]) == (f"'{text}", f"'{text}", "pass@1")
    assert ",-1.5,0.125," in (project.folder / "a.csv").read_text()
    assert pq.read_table("a.parquet")["model"][0].as_py() == text


def test_tensorboard(project):
    export_sweep(project, "tensorboard:boards")
    assert scalars("boards/run/step-N", "eval/quiz|5/pass@1") == CURVE


def test_a_running_tensorboard_keeps_the_later_points_when_an_earlier_one_comes(project):
    """Its server reads each new file once, and a step drops the points from that step on."""
    seen, shown = set(), []
    for step in 10, 40, 30, 20, 30:
        file = write_results(project, f"run/step-{step}", 0.5)
        assert project.cli("export", file, "--to=tensorboard:boards").code == 0
        for events in sorted(set(project.files("boards/**/events*")) - seen):
            [(read, _)] = scalars(events, "eval/quiz|5/pass@1")
            shown = [*(earlier for earlier in shown if earlier < read), read]
            seen.add(events)
    assert shown == [10, 20, 30, 40]
    assert scalars("boards/run/step-N", "eval/quiz|5/pass@1") == [(step, 0.5) for step in shown]


@pytest.mark.slow
def test_mlflow(project):
    from mlflow import MlflowClient

    export_sweep(project, "mlflow:nightly")
    client = MlflowClient()
    [run] = client.search_runs([client.get_experiment_by_name("nightly").experiment_id])
    history = client.get_metric_history(run.info.run_id, "quiz:5/pass_at_1")
    assert sorted((metric.step, metric.value) for metric in history) == CURVE
    assert (run.info.run_name, run.info.status) == ("run/step-N", "FINISHED")

    write_results(project, "run/step-10", 0.75, day=2)
    assert project.cli("export", "out", "--to=mlflow:nightly").code == 0
    assert client.get_run(run.info.run_id).data.metrics["quiz:5/pass_at_1"] == 0.75


def test_mlflow_gets_a_point_once_from_jobs_that_race_and_from_a_folder(project, monkeypatch):
    from mlflow import MlflowClient

    file = write_results(project, "model", 0.5)

    def raced(method):
        original = getattr(MlflowClient, method)

        def after_another_job(*arguments, **keywords):
            monkeypatch.setattr(MlflowClient, method, original)
            assert project.cli("export", file, f"--to=mlflow:{method}").code == 0
            return original(*arguments, **keywords)

        monkeypatch.setattr(MlflowClient, method, after_another_job)
        assert project.cli("export", file, f"--to=mlflow:{method}").code == 0

    def points(experiment):
        client = MlflowClient()
        [run] = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
        return [own.value for own in client.get_metric_history(run.info.run_id, "quiz:5/pass_at_1")]

    for method in "create_experiment", "create_run", "log_batch":
        raced(method)
        assert points(method) == [0.5]
    write_results(project, "model", 0.25, task="other|0", day=2)
    assert project.cli("export", "out", "--to=mlflow:log_batch").code == 0
    assert points("log_batch") == [0.5]


def test_wandb(project):
    for step, value in CURVE:
        file = write_results(project, f"run/step-{step}", value)
    again = write_results(project, "run/step-10", 0.5, day=2)
    assert project.cli("export", "out", file, again, "--to=wandb:nightly").code == 0
    [(run, rows)] = wandb_logs(project)
    assert (run.project, run.display_name) == ("nightly", "run/step-N")
    assert [(row["checkpoint_step"], row["quiz|5/pass@1"]) for row in rows] == CURVE


def test_wandb_gets_no_value_twice(project, monkeypatch):
    """An offline run cannot be resumed, so one stays open and keeps its summary for a server."""
    from lighteval_batch.analysis.exports import to_wandb

    run = to_wandb._open_run("nightly", "model")
    with monkeypatch.context() as patch:
        patch.setattr(to_wandb, "_open_run", lambda *_: run)
        patch.setattr(type(run), "finish", lambda _: None)
        first = write_results(project, "model", 0.5)
        assert project.cli("export", first, "--to=wandb").code == 0
        second = write_results(project, "model", 0.25, task="other|0", day=2)
        changed = write_results(project, "model", 0.75, task="other|0", day=3)
        for source in second, "out", "out", second, changed, first:
            assert project.cli("export", source, "--to=wandb").code == 0
    run.finish()
    [(_, rows)] = wandb_logs(project)
    logged = {
        task: [row[f"{task}/pass@1"] for row in rows if f"{task}/pass@1" in row]
        for task in ("quiz|5", "other|0")
    }
    assert logged == {"quiz|5": [0.5], "other|0": [0.25, 0.75]}


@pytest.mark.parametrize("has_git", [True, False])
def test_no_tracker_needs_git(project, monkeypatch, has_git):
    """MLflow brings GitPython, which fails without Git, and in a clone with an old one."""
    if has_git:
        subprocess.run(["git", "init", "--quiet"], check=True)
    else:
        monkeypatch.setenv("PATH", str(project.folder))
    file = write_results(project, "model", 0.5)
    command = [*COMMAND, "export", file, "--to=mlflow", "--to=wandb", "--to=tensorboard:boards"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0 and not re.search(r"(?i)\bgit|warning|error", finished.stderr)
    assert len(list(wandb_logs(project))) == 1 and scalars("boards/model", "eval/quiz|5/pass@1")


def test_commas_slashes_and_colons_in_names(project):
    from mlflow import MlflowClient

    targets = "a.csv", "a.parquet", "tensorboard:boards", "mlflow:odd", "wandb"
    file = write_odd_run(project.folder, "m", 1)
    finished = project.cli("export", file, *(f"--to={target}" for target in targets))
    assert finished.code == 0, finished.stderr
    names = [(task, ODD_METRIC) for task in ODD_TASKS]
    for rows in read_csv("a.csv"), pq.read_table("a.parquet").to_pylist():
        assert [(row["task"], row["metric"]) for row in rows] == names
    [(_, [logged])] = wandb_logs(project)
    for name in map("/".join, names):
        assert scalars("boards/m", f"eval/{name}") == [(0, 1)] and logged[name] == 1
    client = MlflowClient()
    [run] = client.search_runs([client.get_experiment_by_name("odd").experiment_id])
    for task in "lm_eval/gsm8k:5", "lm_eval/a::b:0":
        assert run.data.metrics[f"{task}/exact_match_strict-match"] == 1


@pytest.mark.parametrize(
    "name, sweep, step",
    [
        ("org/model-7b", "org/model-7b", None),
        ("lr3/checkpoint-0500/hf", "lr3/checkpoint-N/hf", 500),
        ("org/olmo@stage1-step1000-tokens5B", "org/olmo@stage1-stepN-tokensN", 1000),
        ("run/step500_epoch1", "run/stepN_epochN", 500),
        ("run/epoch=3", "run/epoch=N", 3),
    ],
)
def test_what_a_name_says_of_its_sweep(name, sweep, step):
    assert (sweep_name(name), training_step(name)) == (sweep, step)


def test_two_models_of_one_name_both_reach_a_table_and_no_tracker(project):
    [model] = project.manifest["models"]
    project.manifest["models"].append(
        model | {"model_args": project.model_args | {"max_length": 9}}
    )
    assert project.run("exports=[a.csv]").code == 0
    assert len(read_csv("a.csv")) == 2 * len(project.run().scores["pick|0"])
    refused = project.run("exports=[wandb]")
    assert refused.code == 2 and "a name of its own" in refused.stderr


@pytest.mark.parametrize(
    "source, target, cause",
    [
        ("absent.json", "b.csv", "Cannot read"),
        ("out", "b.xlsx", "Unknown export target"),
        ("out", "tensorboard", "Unknown export target"),
        ("out", "mlflow:http://127.0.0.1", "MLFLOW_TRACKING_URI"),
        ("out", "tensorboard:s3://me:hunter2@bucket", "holds a secret"),
        ("out", "nosuch://x/b.csv", "nosuch"),
        ("out", "wandb", "lighteval-batch[wandb]"),
    ],
)
def test_bad_input_exports_nothing(project, monkeypatch, source, target, cause):
    monkeypatch.setitem(sys.modules, "wandb", None)
    write_results(project, "model", 1)
    refused = project.cli("export", source, "--to=a.csv", "--to", target)
    assert refused.code == 2 and cause in refused.stderr and "hunter2" not in refused.stderr
    assert not project.files("*.csv")


@pytest.mark.parametrize("target", ["rows.jsonl/b.csv", "tensorboard:rows.jsonl"])
def test_a_file_that_cannot_be_written_is_bad_input(project, target):
    failed = project.cli("export", write_results(project, "m", 1), f"--to={target}", "--to=a.csv")
    assert failed.code == 2 and "rows.jsonl" in failed.stderr and read_csv("a.csv")


def test_a_sweeps_table_reads_each_results_file_once(project, server, monkeypatch):
    [model] = project.manifest["models"]
    project.manifest["models"] = [model | {"name": f"step-{step}"} for step in range(3)]
    project.manifest["exports"] = ["a.csv"]
    urls, read = [], Results.read
    monkeypatch.setattr(Results, "read", lambda url: urls.append(url) or read(url))
    assert [own["results_url"] for own in project.run().models] == urls
    assert {row["step"] for row in read_csv("a.csv")} == {"0", "1", "2"}

    # A merge that rewrites the files leaves no score of before in the table.
    for file in project.files("outputs/results/**/*.json"):
        content = json.loads(file.read_text())
        content["results"]["say|0"]["em"] = 7
        file.write_text(json.dumps(content))
    assert project.run(command="merge").code == 0
    assert {row["value"] for row in read_csv("a.csv")} == {"0"}


def test_a_failure_names_no_address_or_key(project, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nosuchscheme://me:hunter2@tracker.invalid")
    failed = project.cli("export", write_results(project, "m", 1), "--to=mlflow", "--to=a.csv")
    assert failed.code == 1 and "$MLFLOW_TRACKING_URI" in failed.stderr and read_csv("a.csv")
    assert "hunter2" not in failed.stderr and "tracker.invalid" not in failed.stderr


def test_a_missing_extra_is_found_before_any_work(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    refused = project.run("exports=[mlflow]")
    assert refused.code == 2 and "[mlflow]" in refused.stderr and not project.files("outputs/**/*")


@pytest.mark.parametrize("template", [None, "{output_dir}/scores/by_{model}"])
def test_a_failed_exporter_loses_nothing(project, monkeypatch, template):
    monkeypatch.chdir(project.write("elsewhere/file", "").parent)
    project.manifest["exports"] = ["rows.jsonl/a.csv", "all.csv"]
    project.manifest["results_path_template"] = template
    for name in "first", "second":
        failed = project.run(f"models.0.name={name}")
        assert failed.code == 1 and "a.csv failed" in failed.stderr
    assert len(project.files("outputs/**/results_*.json")) == 2
    assert {row["model"] for row in read_csv(project.folder / "all.csv")} == {"first", "second"}


def test_lightevals_flags(project, tiny_model):
    project.save()
    flags = "--wandb", "--push-to-tensorboard", "--custom-tasks=tasks.yaml", "--set=cache_dir=c"
    model_args = f"model_name={tiny_model},device=cpu"
    finished = project.cli("accelerate", model_args, "pick|0", *flags, "--json")
    [(_, [row])] = wandb_logs(project)
    [events] = project.files("results/tensorboard/**/events*")
    score = finished.scores["pick|0"]["acc"]
    assert row["pick|0/acc"] == score
    assert scalars(events.parent, "eval/pick|0/acc") == [(0, pytest.approx(score))]


def test_a_tracker_exports_when_it_saves(project, tiny_model, monkeypatch):
    project.save()
    settings = {"push_to_tensorboard": True, "tensorboard_metric_prefix": "dev", "use_wandb": True}
    tracker = EvaluationTracker("out", exports=["a.csv"], **settings)
    config = TransformersModelConfig(model_name=str(tiny_model), device="cpu", cache_dir="cache")
    parameters = PipelineParameters(custom_tasks_directory="tasks.yaml")
    pipeline = Pipeline("pick|0", parameters, tracker, config)
    pipeline.evaluate()
    assert not project.files("out/tensorboard/**/*")
    monkeypatch.setattr(table, "export", None)
    with pytest.raises(EvaluationError, match=r"a\.csv failed"):
        pipeline.save_and_push_results()
    [events] = project.files("out/tensorboard/**/events*")
    assert scalars(events.parent, "dev/pick|0/acc") and len(list(wandb_logs(project))) == 1
