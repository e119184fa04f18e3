"""The `executor` of a manifest. Its `kind` decides which other keys it has."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    NonNegativeInt,
    PositiveInt,
    Tag,
)

from lighteval_batch.config.fields import Config, Location, OneOrMany, Passthrough
from lighteval_batch.config.parsing.text import located
from lighteval_batch.errors import InputError, suggestion

DEFAULT_RETRIES = 3
_OF_THE_RUN = (
    *("kind", "max_running", "max_queued", "max_array_size", "log_dir", "plan"),
    *("namespace", "driver_image", "service_account_annotations"),
)
_SLURM_TIME = re.compile(r"(?:(\d{1,4})-)?(\d{1,7}(?::\d\d?){0,2})", re.ASCII)


def _minutes(time: Any) -> int:
    """Returns the minutes of a Slurm time: minutes, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    if not (match := _SLURM_TIME.fullmatch(str(time))):
        raise ValueError("Write a time as minutes, hours:minutes:seconds or days-hours")
    numbers = [int(number) for number in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(numbers) == 3 else (60, 1)
    seconds = sum(number * unit for number, unit in zip(numbers, units, strict=False))
    return int(match[1] or 0) * 24 * 60 - (-seconds // 60)


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("It must be one line of text")
    return text


def _not_reserved(option: str) -> str:
    if option.replace("_", "-") in ("array", "cluster", "clusters", "job-name", "output", "wrap"):
        raise ValueError("The launcher finds its jobs and logs by this option, so it cannot be set")
    return option


Minutes = Annotated[PositiveInt, BeforeValidator(_minutes, json_schema_input_type=int | str)]
Line = Annotated[str, AfterValidator(_one_line)]
SbatchOption = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]*$"), AfterValidator(_not_reserved)]
SbatchOptions = dict[SbatchOption, Line | int | bool]
Names = Annotated[list[str], OneOrMany]


class BaseExecutorConfig(Config):
    gpus: NonNegativeInt | None = None
    """GPUs for one shard. 0 runs on CPUs. Default: `tp_size` × `pp_size` × `dp_size`."""


class LocalExecutorConfig(BaseExecutorConfig):
    kind: Literal["local"] = "local"
    """Shards are processes on this machine."""


class ClusterExecutorConfig(BaseExecutorConfig):
    gpus_per_node: PositiveInt | None = None
    """A larger shard is refused when planning, with a `dp_size` and `shards` that fit."""
    max_running: PositiveInt | None = None
    """The most shards at once: of the whole run on Slurm, of each model on Kubernetes."""
    retries: NonNegativeInt = DEFAULT_RETRIES
    """Restarts of a shard. On Slurm, of one that ran out of time and saved nothing. On Kubernetes,
    of one that failed: evictions do not count, and exit code 2 is not retried."""
    image: Line | None = None
    """The container image of the shards, which Kubernetes needs. A model can name its own."""
    python: Line | None = None
    """The jobs' Python. A model can name its own. Default: the launcher's, or `python3` in an
    image."""


class SlurmResources(Config):
    partition: Line | None = None
    """sbatch's `--partition`."""
    time: Minutes | None = None
    """The time limit, in any of Slurm's forms. Default: the partition's."""
    memory: Line | None = None
    """Memory for one task, such as `64G`."""
    cpus: PositiveInt | None = None
    """CPUs for one task."""
    qos: Line | None = None
    """sbatch's `--qos`."""
    constraint: Line | None = None
    """sbatch's `--constraint`."""
    sbatch: SbatchOptions = {}
    """Other sbatch options, without their dashes, such as `{exclude: node7, exclusive: true}`. Not
    `job-name`, `array`, `output`, `clusters` or `wrap`."""


class SlurmExecutorConfig(ClusterExecutorConfig, SlurmResources):
    kind: Literal["slurm"]
    """An array for each model or sweep, then a merge job for each model."""
    account: Line | None = None
    """sbatch's `--account`."""
    gpu_type: Line | None = None
    """The type in `--gres`, such as `h100`."""
    setup: Names = []
    """Shell lines that run first in every job, such as `module load cuda`. They are the only text
    that a shell reads."""
    max_queued: Annotated[int, Field(ge=2)] | None = None
    """The most tasks and merge jobs of the run that are queued or running. `run` submits the other
    models as room frees; after `--detach`, run the command again."""
    max_array_size: PositiveInt | None = None
    """Larger arrays are split. Default: the cluster's `MaxArraySize`, or 1001 in `render`."""
    container: Literal["apptainer", "pyxis"] = "apptainer"
    """What runs `image`."""
    container_options: Names = []
    """More options for `apptainer exec`, or for `srun` under Pyxis."""
    log_dir: Annotated[Location, AfterValidator(_one_line)] = Field(
        "~/.cache/lighteval-batch/slurm", validate_default=True
    )
    """A folder on a shared disk, for scripts and logs. It is created private."""
    plan: SlurmResources | None = None
    """Plan in a CPU job with these resources, which `run` waits for before it submits. Default:
    plan where the command runs."""
    merge: SlurmResources = Field(default_factory=SlurmResources)
    """The merge job's resources. Without a partition, it takes the shards' partition and QOS."""


class KubernetesExecutorConfig(ClusterExecutorConfig):
    kind: Literal["kubernetes"]
    """An Indexed Job for each model or sweep."""
    namespace: Annotated[str, Field(pattern=r"^[a-z0-9-]{1,63}$")] | None = None
    """Where the Jobs are created. Default: that of the current context or pod."""
    driver_image: str | None = None
    """The image that plans and merges under `run --detach`. Default: `image`."""
    pull_secrets: Names = []
    """Secrets for pulling the images."""
    gpu_resource: str = "nvidia.com/gpu"
    """The resource under which a pod asks for its GPUs."""
    cpus: str | None = None
    """CPUs requested for one shard."""
    memory: str | None = None
    """Memory request and limit for one shard, such as `64Gi`."""
    shm_size: str = "16Gi"
    """The limit of `/dev/shm`, which is in memory."""
    node_selector: dict[str, str] = {}
    """Labels that a shard's node must have."""
    tolerations: list[Passthrough] = []
    """As in a pod."""
    priority_class: str | None = None
    """The pods' `priorityClassName`."""
    queue: str | None = None
    """A Kueue local queue."""
    secrets: Names = []
    """Secrets whose keys become environment variables, such as `HF_TOKEN`."""
    env: dict[str, str | int] = {}
    """Variables that are no secret, such as `AWS_ENDPOINT_URL`."""
    volumes: list[Passthrough] = []
    """As in a pod. One named `scratch` replaces the emptyDir that holds downloaded weights."""
    volume_mounts: list[Passthrough] = []
    """As in a container."""
    service_account: str | None = None
    """An existing service account for the shards."""
    service_account_annotations: dict[str, str] = {}
    """For the service accounts that `run --detach` creates, such as a workload identity."""
    ttl_seconds: NonNegativeInt = 86_400
    """How long a finished Job and its logs are kept."""
    deadline: Minutes | None = None
    """Each Job, a detached driver's too, is stopped this long after it starts: minutes, or
    `6:00:00`. A Job of several checkpoints has this long for each."""
    pod_spec: Passthrough = {}
    """Merged into the shards' pod spec. Items of a list are matched by `name`; the container is
    `main`."""


def only_keys_of_jobs(keys: dict[str, Any]) -> dict[str, Any]:
    """Refuses, among a model's own executor keys, those that hold for a whole run."""
    for key in keys:
        if key in _OF_THE_RUN:
            message = f"{key!r} holds for the whole run. Set it in the manifest's own executor."
            raise InputError(located(key, message))
    return keys


def _kind(executor: Any) -> str:
    kind = executor.get("kind") if isinstance(executor, dict) else getattr(executor, "kind", None)
    if kind not in (None, *(kinds := ("local", "slurm", "kubernetes"))):
        message = f"Unknown executor kind {kind!r}. {suggestion(str(kind), kinds)}"
        raise InputError(located(kind, message))
    return kind or "local"


ExecutorConfig = Annotated[
    Annotated[LocalExecutorConfig, Tag("local")]
    | Annotated[SlurmExecutorConfig, Tag("slurm")]
    | Annotated[KubernetesExecutorConfig, Tag("kubernetes")],
    Discriminator(_kind),
]
