"""On a real Slurm cluster."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lighteval_batch import ParallelismManager
from lighteval_batch.plan import model_plan
from tests.conftest import COMMAND, ROOT
from tests.support.clusters import (
    AWKWARD,
    REAL_MODEL,
    assert_same_results,
    judged_pipeline,
    local_results,
    make_awkward,
    make_slow,
    make_sweep,
    share_done,
    status,
    wait_until,
)
from tests.support.graded_server import ROWS, grading, make_race, stops_in
from tests.support.tiny_models import save_model

pytestmark = pytest.mark.slurm


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def queued(fields="%i"):
    return slurm("squeue", "--noheader", "--array", f"--format={fields}").splitlines()


def ever_submitted():
    return len(slurm("squeue", "--noheader", "--states=all").splitlines())


@pytest.fixture
def executor(project, monkeypatch):
    monkeypatch.setattr(model_plan, "MIN_UNIT_COST", 20)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # the fake nodes share this machine's cores
    project.manifest["executor"] = {"kind": "slurm", "log_dir": "slurm logs", "time": "0:20:00"}
    yield project.manifest["executor"]
    slurm("scancel", "--partition=gpu")
    wait_until(lambda: not queued())


def test_run_gives_the_local_scores_and_a_warm_cache_submits_nothing(
    project, executor, monkeypatch
):
    make_awkward(project)
    project.model_args["model_name"] = REAL_MODEL
    project.manifest |= {"shards": 2, "output_dir": f"{AWKWARD}\nout"}
    executor |= {"max_array_size": 1, "partition": "gpu", "cpus": 2, "setup": "echo set up"}
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "999999999")  # as if submitted from inside a job
    monkeypatch.setenv("SBATCH_PARTITION", "none")
    monkeypatch.setenv("SQUEUE_STATES", "suspended")
    monkeypatch.setenv("SQUEUE_PARTITION", "none")
    assert json.loads(project.run(command="prefetch").stdout) == [REAL_MODEL]
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    assert_same_results(project.run().models[0]["results"], local_results(project))
    assert {job: row["state"] for job, row in status(project).items()}["merge"] == "done"
    logs = {log["job"]: log["log"] for log in json.loads(project.run(command="logs").stdout)}
    assert "set up" in logs["shard 0"] and "Results:" in logs["merge"]
    assert not project.files("**/x") and not project.files("**/*.pkl")
    assert (project.folder / "slurm logs").stat().st_mode & 0o077 == 0

    monkeypatch.delenv("SQUEUE_STATES")
    monkeypatch.delenv("SQUEUE_PARTITION")
    before = ever_submitted()
    assert (project.run().computed, ever_submitted()) == (0, before)


def test_a_pipeline_and_its_judge_run_as_jobs(project, executor):
    evaluated = judged_pipeline(project, ParallelismManager.SLURM)
    before = ever_submitted()
    evaluated.evaluate()
    assert ever_submitted() >= before + 4  # an array and a merge job for each
    assert evaluated.get_results()["summary_general"]["no_verdict"] == 10
    assert len(evaluated.get_details()["say|0"]) == 10


def test_plain_sbatch_does_the_whole_job(project, executor):
    project.model_args["model_name"] = REAL_MODEL
    del project.manifest["executor"]
    manifest = project.save().rename(project.folder / f"{AWKWARD}.yaml")
    program = {"LIGHTEVAL_BATCH": str(Path(sys.executable).with_name("lighteval-batch"))}
    command = ["sbatch", "--array=1-7:2%2", ROOT / "slurm/eval.sbatch", manifest]
    subprocess.run(command, cwd=project.folder, env=os.environ | program, check=True)
    wait_until(lambda: not queued())
    [results] = project.files("outputs/results/tiny/*.json")
    assert_same_results(json.loads(results.read_text()), local_results(project))
    assert len(project.files("outputs/runs/*/attempts/*/attempt.json")) == 1
    rows = json.loads(project.cli("status", manifest, "--json").stdout)
    assert [row["job"] for row in rows] == ["all", "shard 0", "shard 1", "shard 2", "shard 3"]
    logs = json.loads(project.cli("logs", manifest, "--json").stdout)
    assert any("Results:" in log["log"] for log in logs)


def test_gpus_attaching_interrupting_and_cancelling(project, executor):
    project.model_args.update(tp_size=2, dp_size=2)
    executor["sbatch"] = {"hold": True}
    process = subprocess.Popen([*COMMAND, "run", project.save()], stderr=subprocess.PIPE, text=True)
    wait_until(lambda: "merge" in status(project))
    process.send_signal(signal.SIGINT)
    assert "lighteval-batch cancel" in process.communicate()[1]

    jobs = queued("%i %b")
    assert sorted(job.split()[1] for job in jobs) == ["N/A", "gres:gpu:4"]
    assert status(project)["shard 0"]["reason"].startswith("JobHeld")
    assert "Attached" in project.cli("run", project.save(), "--detach").stderr
    assert "earlier version of this manifest" in project.run("max_samples=3").stderr
    assert queued("%i %b") == jobs
    assert project.run(command="cancel").code == 0
    wait_until(lambda: not queued())

    del executor["sbatch"]
    assert_same_results(
        project.run().models[0]["results"], local_results(project, "models.0.model_args.dp_size=1")
    )


def test_a_warned_task_requeues_and_waiting_shards_are_cancelled(project, executor):
    make_slow(project, 120)
    project.manifest["shards"] = 3
    executor |= {"sbatch": {"hold": True}, "retries": 0}
    project.cli("run", project.save(), "--detach")
    task = next(job for job in queued() if job.endswith("_0"))
    slurm("scontrol", "release", task)
    wait_until(lambda: share_done(project))
    assert status(project)["all"]["seconds_left"] > 0
    # To the step: to the task, scancel repeats the signal while other tasks are pending.
    [running] = [job.split()[0] for job in queued("%A %T") if job.endswith("RUNNING")]
    slurm("scancel", "--signal=USR2", f"{running}.0")

    wait_until(lambda: not queued())
    assert "Restarts=1" in slurm("scontrol", "show", "job", task)
    assert "Requeueing" in project.run(command="logs").stdout
    [results] = project.files("outputs/results/tiny/*.json")
    assert_same_results(json.loads(results.read_text()), local_results(project))
    reports = [json.loads(file.read_text()) for file in project.files("outputs/**/workers/*")]
    assert len(reports) == 2 and sum(report["answered"] for report in reports) == 120


def test_a_real_time_limit_requeues_until_the_work_is_done(project, executor):
    make_slow(project, 400)  # Slurm's warning comes within 45 s
    results = project.run("executor.time=1").models[0]["results"]
    assert "Requeueing" in project.run(command="logs").stdout
    assert_same_results(results, local_results(project))


def test_a_shard_that_always_fails_shows_its_error(project, executor):
    (save_model(project.folder / "m") / "model.safetensors").write_text("cut")
    finished = project.run(f"models.0.model_args.model_name={project.folder}/m")
    assert finished.code == 3
    assert "SafetensorError" in finished.stderr and "shard 0: FAILED" in finished.stderr


def test_a_refusal_or_no_cluster_gives_the_reason(project, executor, monkeypatch):
    refused = project.run("executor.partition=nowhere")
    assert refused.code == 1 and "invalid partition" in refused.stderr.lower()
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        assert "There is no scontrol on PATH" in project.run().stderr
    assert not queued()


def test_planning_in_a_job_and_limits_that_span_the_run(project, executor):
    for step in 1, 2:
        save_model(project.folder / f"step-{step}", seed=step)
    project.manifest["models"] = [{"model_args": "model_name=step-*,device=cpu"}]
    executor |= {"plan": {"time": 5}, "max_queued": 2, "max_running": 1}
    detached = project.cli("run", project.save(), "--detach")
    assert "Planning in job" in detached.stderr and "1 models wait" in detached.stderr
    assert len(queued()) == 2
    assert [model["model_name"] for model in project.run().models] == ["step-1", "step-2"]

    refused = project.run("tasks=nonesuch")
    assert refused.code == 2 and "Unknown task 'nonesuch'" in refused.stderr


def gpu_tasks_ever():
    jobs = slurm("squeue", "--noheader", "--array", "--states=all", "--format=%i %b")
    return {job for job in jobs.splitlines() if "gpu" in job}


def test_twelve_checkpoints_and_one_in_mid_run_take_two_allocations(project, executor):
    make_sweep(project, range(1, 13))
    before = gpu_tasks_ever()
    assert project.cli("run", project.save(), "--detach").code == 0
    wait_until(lambda: project.files("cache/*/*/parts/*/*.parquet"))
    save_model(project.folder / "step-13", seed=13)
    models = project.run().models
    assert [model["model_name"] for model in models] == [f"step-{n}" for n in range(1, 14)]
    assert len(gpu_tasks_ever() - before) == 2
    reports = [json.loads(file.read_text()) for file in project.files("outputs/**/workers/*")]
    assert sum(bool(report["device"]) and not report["is_warm"] for report in reports) == 2
    assert len(json.loads(project.run(command="logs").stdout)) == 2 + 13
    alone = local_results(project, f"models.0.model_args.model_name={project.folder}/step-13")
    assert_same_results(models[-1]["results"], alone)


def test_watch_goes_on_beside_the_jobs_of_one_that_was_killed(project, executor):
    make_sweep(project, [1, 2, 3])
    project.manifest["shards"], executor["sbatch"] = 1, {"hold": True}
    before, command = gpu_tasks_ever(), [*COMMAND, "watch", project.save(), "--every=1"]
    with subprocess.Popen(command) as killed:
        wait_until(lambda: len(project.files("outputs/**/slurm.json")) == 3)
        killed.kill()
    save_model(project.folder / "step-4", seed=4)
    with subprocess.Popen([*command, "--until-idle=1"]) as resumed:
        wait_until(lambda: len(queued()) == 1 + 4)
        slurm("scontrol", "release", next(job for job in queued() if job.endswith("_0")))
    assert resumed.returncode == 0 and len(gpu_tasks_ever() - before) == 1
    results = project.files("outputs/results/*/*.json")
    assert [file.parent.name for file in results] == [f"step-{n}" for n in range(1, 5)]


@pytest.fixture
def server(project):
    yield from grading(project)


@pytest.mark.parametrize("has_launcher", [True, False])
def test_a_race_stops_where_it_does_locally(project, executor, server, has_launcher):
    expected = make_race(project, server)
    if has_launcher:
        assert project.cli("run", project.save(), "--detach").code == 0
    else:
        del project.manifest["executor"]
        program = {"LIGHTEVAL_BATCH": str(Path(sys.executable).with_name("lighteval-batch"))}
        command = ["sbatch", "--array=0-1", ROOT / "slurm/eval.sbatch", project.save()]
        subprocess.run(command, cwd=project.folder, env=os.environ | program, check=True)
    wait_until(lambda: not queued())
    files = project.files("outputs/results/*/*.json")
    assert stops_in(json.loads(file.read_text()) for file in files) == expected
    assert len(files) == 3 and len(server.requests) < 1.5 * ROWS


def test_in_an_apptainer_container(project, executor):
    """The image is an empty root, into which this machine's programs are mounted."""
    image = project.folder / "image"
    mounted = ["/usr", "/etc", sys.base_prefix, str(ROOT), sys.prefix]
    for folder in *mounted, "/tmp", "/proc", "/sys", "/dev", "/var/tmp":
        (image / folder[1:]).mkdir(parents=True, exist_ok=True)
    for name in "bin", "lib", "lib64":
        (image / name).symlink_to(f"usr/{name}")
    options = ["--userns", *(f"--bind={folder}" for folder in mounted)]
    executor |= {"image": str(image), "python": sys.executable, "container_options": options}
    assert_same_results(project.run().models[0]["results"], local_results(project))
