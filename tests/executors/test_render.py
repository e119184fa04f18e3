"""What would be sent to a cluster, and what is refused first. No cluster is needed."""

import inspect
import os
import re
import shlex
import signal
import subprocess

import pytest
import yaml
from submitit.slurm.slurm import SlurmExecutor

from lighteval_batch.config.executors import SlurmResources
from lighteval_batch.config.manifest import load_manifest
from lighteval_batch.driver import array_task as task
from lighteval_batch.errors import InputError
from lighteval_batch.executors.selection import open_cluster
from lighteval_batch.executors.slurm import queue, scripts
from lighteval_batch.executors.slurm.scripts import Script
from lighteval_batch.runs.attempt import Attempt
from tests.conftest import ROOT


def render(project, kind, *overrides):
    manifest = ROOT / f"examples/{kind}.yaml"
    finished = project.cli("render", manifest, *(f"--set={item}" for item in overrides))
    assert finished.code == 0, finished.stderr
    return finished.stdout


@pytest.mark.parametrize(("kind", "golden"), [("slurm", "slurm.sh"), ("kubernetes", "job.yaml")])
def test_the_examples_render_as_reviewed(project, kind, golden):
    assert render(project, kind) == (ROOT / "tests/golden" / golden).read_text()


def test_the_plain_sbatch_script_ends_a_task_as_the_launchers_do():
    lines = (ROOT / "slurm/eval.sbatch").read_text().splitlines()
    *commands, cancel = (line for line in lines if line and not line.startswith("#"))
    assert commands[-len(scripts.END_OF_TASK) :] == scripts.END_OF_TASK
    assert cancel.startswith("scancel --state=PENDING")


@pytest.mark.parametrize(
    ("hook", "parameters"),
    [
        ("_get_job_id_from_submission_command", ["string"]),
        ("_make_submission_file_text", ["self", "command", "uid"]),
        ("_submit_command", ["self", "command"]),
    ],
)
def test_submitit_has_the_private_hooks_that_scripts_rest_on(hook, parameters):
    assert list(inspect.signature(getattr(SlurmExecutor, hook)).parameters) == parameters


def test_arrays_are_split_at_the_sites_limit(project):
    text = render(project, "slurm", "shards=2500", "executor.max_running=null")
    assert re.findall(r"--array=(\S+)", text) == ["0-1000", "0-1000", "0-497"]
    assert re.findall(r"--offset=(\d+)", text) == ["0", "1001", "2002"]
    assert re.findall(r"--dependency=(\S+)", text) == ["afterany:JOB_1:JOB_2:JOB_3"]


def test_the_limit_on_running_tasks_spans_models(project):
    models = "models=[" + "{model_args: model_name=m}," * 3 + "]"
    text = render(project, "slurm", models, "shards=2", "executor.max_running=4")
    arrays = [script for script in text.split("#!/bin/bash") if "--array" in script]
    assert [re.findall(r"afterany:(\S+)", script) for script in arrays] == [[], [], ["JOB_1"]]


def test_a_setup_line_may_read_a_secret_from_a_file(project):
    line = 'export HF_TOKEN="$(cat ~/token)"'
    assert line in render(project, "slurm", f"executor.setup={line}")


def test_pyxis_and_an_image_for_one_model(project):
    text = render(project, "slurm", "executor.container=pyxis", "models.0.image=own.sqsh")
    assert re.search(r"srun .*--container-image=own.sqsh --container-mounts=\S+ \S+python -P", text)


@pytest.mark.parametrize(
    ("devices", "option"),
    [(["nvidiactl"], "--nv"), (["kfd"], "--rocm"), (["kfd", "nvidiactl"], "--nv")],
)
def test_apptainer_is_given_the_gpus_that_the_node_has(project, monkeypatch, devices, option):
    node = project.folder / "node"
    project.write("node/apptainer", '#!/bin/sh\necho "$@"')
    (node / "apptainer").chmod(0o755)
    for device in devices:
        (node / device).touch()
    monkeypatch.setattr(scripts, "_WITH_GPUS", scripts._WITH_GPUS.replace("/dev/", f"{node}/"))
    text = render(project, "slurm", "executor.image=own.sif")
    command = shlex.split(re.search(r"srun .*?(sh -c .*)", text)[1])
    ran = subprocess.check_output(command, env={"PATH": f"{node}:{os.defpath}"}, text=True)
    assert ran.startswith(f"exec {option} --no-eval") and "own.sif" in ran


@pytest.mark.parametrize(
    ("time", "minutes"),
    [("2:30:00", 150), ("90", 90), ("1:30", 2), ("1-2", 1560), ("1-0:30", 1470)],
)
def test_times(time, minutes):
    assert SlurmResources(time=time).time == minutes


@pytest.mark.parametrize("printed", ["81;east", "81", "Submitted batch job 81 on cluster east"])
def test_job_ids(printed):
    assert Script._get_job_id_from_submission_command(printed) == "81"


def test_names_and_text_in_a_job(project):
    name = "name=" + "Org/M_1.5" * 20
    text = render(project, "kubernetes", name, "shards=1000", "executor.env={A: 1, B: $(HOME)}")
    job = yaml.safe_load(text)
    assert re.fullmatch(r"[a-z0-9][a-z0-9-]{0,47}-[0-9a-f]{10}", job["metadata"]["name"])
    env = job["spec"]["template"]["spec"]["containers"][0]["env"]
    assert env[-2:] == [{"name": "A", "value": "1"}, {"name": "B", "value": "$$(HOME)"}]


def test_a_shared_volume_serves_as_storage(project):
    volume = "executor.volumes=[{name: data, persistentVolumeClaim: {claimName: data}}]"
    mount = "executor.volume_mounts=[{name: data, mountPath: /data}]"
    assert "/data/out/runs/" in render(project, "kubernetes", volume, mount, "output_dir=/data/out")


@pytest.mark.parametrize(
    ("kind", "override", "message"),
    [
        ("slurm", "executor.gpus_per_node=2", "dp_size=1 with shards: 16 would fit"),
        ("slurm", "executor.gpus_per_node=1", "Lower tp_size"),
        ("slurm", "executor.partition=a\n#SBATCH --uid=0", "one line"),
        ("slurm", "executor.sbatch.job_name=mine", "cannot be set"),
        ("slurm", "executor.setup=export HF_TOKEN=hf_abc", "holds a secret"),
        (
            "kubernetes",
            "executor.pod_spec={containers: [{env: [{name: HF_TOKEN, value: x}]}]}",
            "holds a secret",
        ),
        ("slurm", "executor.time=soon", "Write a time as"),
        ("slurm", "executor.partiton=a", "Did you mean 'partition'?"),
        ("slurm", "executor.kind=slrum", "Did you mean 'slurm'?"),
        ("kubernetes", "cache_dir=/tmp/cache", "which pods cannot share"),
        ("kubernetes", "executor.image=null", "executor.image is required"),
        ("kubernetes", "executor.env.HF_TOKEN=x", "holds a secret"),
    ],
)
def test_refusals(project, kind, override, message):
    finished = project.cli("render", ROOT / f"examples/{kind}.yaml", f"--set={override}")
    assert finished.code == 2 and message in finished.stderr


def test_requeues_that_save_nothing_are_bounded(project):
    project.run("executor={kind: slurm, retries: 2}", command="plan")
    [run] = [folder for folder in (project.folder / "outputs/runs").iterdir() if folder.is_dir()]
    attempt, codes = Attempt.at(str(run)), []
    for _ in range(3):
        with pytest.raises(SystemExit) as stop, task.requeued_when_warned(attempt, [attempt], 0):
            raise SystemExit(128 + signal.SIGUSR2)
        codes.append(stop.value.code)
    assert codes == [task.REQUEUE, task.REQUEUE, 1]


def test_the_status_of_a_local_run(project):
    project.run(command="plan")
    assert re.search(r"tiny +all +planned +0%", project.cli("status", project.save()).stdout)
    project.run()
    assert re.search(r"shard 0 +done +100%", project.cli("status", project.save()).stdout)
    assert project.run(command="cancel").code == 2


@pytest.mark.parametrize(
    ("parameters", "size"), [("(null)", 1001), ("defer,max_array_tasks=50", 50)]
)
def test_the_lower_of_slurms_two_array_limits_holds(monkeypatch, parameters, size):
    config = f"MaxArraySize            = 1001\nSchedulerParameters     = {parameters}\n"
    monkeypatch.setattr(queue, "slurm", lambda *_: config)
    assert queue.max_array_size() == size


def test_a_judge_without_an_image_is_refused_before_any_job(project):
    project.manifest["executor"] = {"kind": "kubernetes"}
    project.manifest["models"][0]["image"] = "own"
    project.manifest["judge"] = {"model_args": "model_name=org/judge"}
    with pytest.raises(InputError, match="image is required"):
        open_cluster(load_manifest(project.save())).plan()


def test_every_folder_that_a_container_mounts_is_made(project):
    project.manifest |= {"executor": {"kind": "slurm", "image": "own.sif", "log_dir": "."}}
    project.manifest["exports"] = ["tables/scores.csv", "tensorboard:boards/night", "wandb:own"]
    cluster = open_cluster(load_manifest(project.save()))
    cluster._make_folders()
    mounted = set(re.findall(r"--bind=(\S+)", cluster.render()))
    assert str(project.folder / "tables") in mounted and all(map(os.path.isdir, mounted))
