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
from lighteval_batch.config.text import located
from lighteval_batch.errors import InputError, suggestion

DEFAULT_RETRIES = 3
_SLURM_TIME = re.compile(r"(?:(\d{1,4})-)?(\d{1,7}(?::\d\d?){0,2})", re.ASCII)


def _minutes(time: Any) -> int:
    """Slurm's forms: minutes, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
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
    """GPUs for one shard. Default: `tp_size` × `dp_size`. 0 runs on CPUs."""


class LocalExecutorConfig(BaseExecutorConfig):
    kind: Literal["local"] = "local"
    """Shards are processes on this machine."""


class ClusterExecutorConfig(BaseExecutorConfig):
    gpus_per_node: PositiveInt | None = None
    """A larger shard is refused when planning."""
    max_running: PositiveInt | None = None
    """The most shards at once: of the whole run on Slurm, of each model on Kubernetes."""
    retries: NonNegativeInt = DEFAULT_RETRIES
    """Restarts of a shard that failed (Kubernetes) or ran out of time saving nothing (Slurm)."""
    image: Line | None = None
    """The container image of the shards. A model can name its own."""
    python: Line | None = None
    """The shards' Python. Default: this one, or `python3` in an image. A model can name its own."""


class SlurmResources(Config):
    partition: Line | None = None
    time: Minutes | None = None
    """The time limit, in any of Slurm's forms. Default: the partition's."""
    memory: Line | None = None
    """For one task, such as `64G`."""
    cpus: PositiveInt | None = None
    """For one task."""
    qos: Line | None = None
    constraint: Line | None = None
    sbatch: SbatchOptions = {}
    """Any other sbatch options, without their dashes. `true` is a flag."""


class SlurmExecutorConfig(ClusterExecutorConfig, SlurmResources):
    kind: Literal["slurm"]
    """An array for each model, then a merge job."""
    account: Line | None = None
    gpu_type: Line | None = None
    """Such as `h100`."""
    setup: Names = []
    """Shell lines that run first in every job, such as `module load cuda`."""
    max_queued: Annotated[int, Field(ge=2)] | None = None
    """The most tasks and merge jobs of the run that are queued or running."""
    max_array_size: PositiveInt | None = None
    """Default: the cluster's MaxArraySize."""
    container: Literal["apptainer", "pyxis"] = "apptainer"
    """What runs `image`."""
    container_options: Names = []
    """More options for `apptainer exec`, or for `srun` under Pyxis."""
    log_dir: Annotated[Location, AfterValidator(_one_line)] = Field(
        "~/.cache/lighteval-batch/slurm", validate_default=True
    )
    """A folder on every node, for scripts and logs."""
    plan: SlurmResources | None = None
    """Plan in a CPU job with these resources. Default: plan where the command runs."""
    merge: SlurmResources = Field(default_factory=SlurmResources)
    """The merge job's resources. Its partition and QOS default to the shards'."""


class KubernetesExecutorConfig(ClusterExecutorConfig):
    kind: Literal["kubernetes"]
    """An Indexed Job for each model."""
    namespace: Annotated[str, Field(pattern=r"^[a-z0-9-]{1,63}$")] | None = None
    """Default: that of the current context or pod."""
    driver_image: str | None = None
    """The image that plans and merges under `run --detach`. Default: `image`."""
    pull_secrets: Names = []
    gpu_resource: str = "nvidia.com/gpu"
    cpus: str | None = None
    """Requested for one shard."""
    memory: str | None = None
    """Request and limit for one shard, such as `64Gi`."""
    shm_size: str = "16Gi"
    """The limit of the memory-backed /dev/shm."""
    node_selector: dict[str, str] = {}
    tolerations: list[Passthrough] = []
    priority_class: str | None = None
    queue: str | None = None
    """A Kueue local queue."""
    secrets: Names = []
    """Secrets whose keys become environment variables."""
    env: dict[str, str | int] = {}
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
    """The Jobs are stopped this long after they start, in minutes or hours:minutes:seconds."""
    pod_spec: Passthrough = {}
    """Merged into the shards' pod spec. Items of a list are matched by `name`."""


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
