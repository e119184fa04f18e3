"""Writes the sbatch scripts and submits them through submitit. Nothing is pickled."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, override

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError
from submitit.slurm.slurm import SlurmExecutor

from lighteval_batch.config.executors import SlurmExecutorConfig, SlurmResources
from lighteval_batch.config.manifest import Manifest, ModelEntry
from lighteval_batch.executors.cluster import SchedulerError
from lighteval_batch.executors.slurm.submissions import COMPLETE, REQUEUE
from lighteval_batch.plan.placement import places_of
from lighteval_batch.runs.work_queue import JobInput

WARNING_SECONDS = 90
# Slurm's commands are not in a container, so the script runs them when the task asks.
# slurm/eval.sbatch, which must stand alone, has these very lines.
END_OF_TASK = [
    "code=$?",
    # Not SLURM_JOB_ID alone, which for one of the tasks names the whole array.
    "task=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}",
    f'if [ $code = {REQUEUE} ]; then scontrol requeue "$task"; fi',
    f"if [ $code != {COMPLETE} ]; then exit $code; fi",
]
# By name, since the launcher may have split a model's shards into several arrays.
_CANCEL_THE_REST = (
    'scancel --state=PENDING --user="$SLURM_JOB_UID" --name="$SLURM_JOB_NAME" || true'
)
# Only the node knows whose GPUs it has, and given both options Apptainer takes NVIDIA's.
_WITH_GPUS = (
    "gpus=--nv; if [ -e /dev/kfd ] && [ ! -e /dev/nvidiactl ]; then gpus=--rocm; fi; "
    'exec apptainer exec $gpus "$@"'
)


class Script(SlurmExecutor):
    """One sbatch script that runs one command.

    submitit's public interface submits only pickled functions, so this uses three of its private
    hooks. A test fails if one goes missing.
    """

    def __init__(self, folder: str, command: Sequence[str], **parameters: Any) -> None:
        super().__init__(folder)
        self._command = shlex.join(command)
        self.update_parameters(**parameters)

    @classmethod
    @override
    def affinity(cls) -> int:
        return 1  # rendering needs no cluster

    @staticmethod
    @override
    def _get_job_id_from_submission_command(string: bytes | str) -> str:
        """Reads the id that sbatch prints, also in the form of --parsable: `81;cluster`."""
        if match := re.search(r"(?:job |^)(\d+)\b", os.fsdecode(string), re.MULTILINE):
            return match[1]
        raise FailedSubmissionError(f"sbatch gave no job id: {string!r}")

    def text(self) -> str:
        return self._make_submission_file_text(self._command, "")

    def send(self) -> str:
        Path(self.folder).mkdir(mode=0o700, parents=True, exist_ok=True)
        kept = {name: value for name, value in os.environ.items() if name.startswith("SLURM_CONF")}
        # Inside a job, its SLURM_* variables would override the new job's options.
        with submitit.helpers.clean_env():
            os.environ.update(kept)
            try:
                return self._submit_command(self._command).job_id
            except (FailedJobError, FailedSubmissionError, FileNotFoundError) as error:
                raise SchedulerError(f"Slurm did not take the job: {error}") from error


class Scripts:
    """Makes the scripts of a manifest's arrays, merge jobs and plan job."""

    def __init__(self, manifest: Manifest) -> None:
        assert isinstance(manifest.executor, SlurmExecutorConfig)
        self._manifest, self._config = manifest, manifest.executor

    def array(
        self,
        name: str,
        model: ModelEntry,
        run: JobInput,
        shards: range,
        total: int,
        after: list[str],
    ) -> Script:
        config, gpus = self._config, self._manifest.gpus_of(model)
        limit = f"%{config.max_running}" if config.max_running else ""
        options: dict[str, Any] = {"array": f"0-{len(shards) - 1}{limit}", "requeue": True}
        if gpus:
            options["gres"] = ":".join(filter(None, ["gpu", config.gpu_type, str(gpus)]))
        arguments = ["slurm-task", *run.arguments, f"--offset={shards.start}", f"--shards={total}"]
        script = self._script(name, config, options, after, model, arguments)
        script.update_parameters(teardown=[*END_OF_TASK, _CANCEL_THE_REST])
        return script

    def merge(self, name: str, model: ModelEntry, run: JobInput, after: list[str]) -> Script:
        return self._cpu_job(
            f"{name}-merge", self._config.merge, after, model, ["merge", *run.arguments]
        )

    def plan(self, name: str, arguments: list[str]) -> Script:
        assert self._config.plan
        model = self._manifest.models[0]
        return self._cpu_job(name, self._config.plan, [], model, ["plan", *arguments])

    def _cpu_job(
        self,
        name: str,
        resources: SlurmResources,
        after: list[str],
        model: ModelEntry,
        arguments: list[str],
    ) -> Script:
        if not resources.partition:
            place = {"partition": self._config.partition, "qos": resources.qos or self._config.qos}
            resources = resources.model_copy(update=place)
        # With no warning: a short CPU job would get it as soon as it starts.
        return self._script(name, resources, {"signal": "B:CONT@0"}, after, model, arguments)

    def _script(
        self,
        name: str,
        resources: SlurmResources,
        options: dict[str, Any],
        after: list[str],
        model: ModelEntry,
        arguments: list[str],
    ) -> Script:
        config, is_array = self._config, "array" in options
        log = log_path(config.log_dir.replace("%", "%%"), "%A_%a" if is_array else "%j")
        given = {
            k: {"true": True, "false": False}.get(str(v), v) for k, v in resources.sbatch.items()
        }
        options = options | {"output": log} | {k: v for k, v in given.items() if v is not False}
        if after:
            needs = [str(options.get("dependency", "")), f"afterany:{':'.join(after)}"]
            options["dependency"] = ",".join(filter(None, needs))
        return Script(
            config.log_dir,
            [
                *self._launcher(model, resources, is_array),
                "-P",
                "-m",
                "lighteval_batch",
                *arguments,
            ],
            job_name=name,
            partition=resources.partition,
            account=config.account,
            qos=resources.qos,
            constraint=resources.constraint,
            time=resources.time,
            mem=resources.memory,
            cpus_per_task=resources.cpus,
            ntasks_per_node=1,
            wckey=None,
            signal_delay_s=min(WARNING_SECONDS, (resources.time or WARNING_SECONDS) * 60 // 4),
            stderr_to_stdout=True,
            use_srun=False,
            setup=config.setup or None,
            additional_parameters=options,
        )

    def _launcher(self, model: ModelEntry, resources: SlurmResources, is_array: bool) -> list[str]:
        """Returns the start of a job's command, up to and with its Python."""
        config, image = self._config, model.image or self._config.image
        python = model.python or config.python or ("python3" if image else sys.executable)
        # Some versions of srun do not inherit the job's --cpus-per-task.
        srun = ["srun", *([f"--cpus-per-task={resources.cpus}"] if resources.cpus else [])]
        if not image:
            return [*srun, python]
        folders = self._local_folders()
        if config.container == "pyxis":
            mounts = ",".join(f"{folder}:{folder}" for folder in folders)
            srun += [f"--container-image={image}", f"--container-mounts={mounts}"]
            return [*srun, *config.container_options, python]
        # Without --no-eval, Apptainer passes the arguments through a shell once more.
        options = ["--no-eval", *(f"--bind={folder}" for folder in folders)]
        has_gpus = is_array and self._manifest.gpus_of(model)
        apptainer = ["sh", "-c", _WITH_GPUS, "sh"] if has_gpus else ["apptainer", "exec"]
        return [*srun, *apptainer, *options, *config.container_options, image, python]

    def _local_folders(self) -> list[str]:
        """Lists the folders that a container must see."""
        folders = {place.folder for place in places_of(self._manifest) if place.is_on_disk}
        return sorted(folders | {self._config.log_dir})


def log_path(log_dir: str, job_id: str) -> str:
    return f"{log_dir}/{job_id}.log"
