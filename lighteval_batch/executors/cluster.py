"""What the driver needs of a scheduler."""

from dataclasses import dataclass
from typing import Literal, Protocol, Self

from lighteval_batch.config.manifest import Manifest
from lighteval_batch.errors import EvaluationError
from lighteval_batch.runs.attempt import Attempt, Launch

type State = Literal["queued", "running", "done", "failed"]
LIVE = "queued", "running"
EDITED_WHILE_LIVE = (
    "Jobs of an earlier version of this manifest are still live. "
    "Wait for them, cancel them, or give this one another name."
)


class SchedulerError(EvaluationError):
    """The scheduler is out of reach, or has refused."""


@dataclass(frozen=True)
class JobState:
    shard: int | None  # None for a job that is no shard, such as the merge
    state: State
    reason: str = ""
    is_stuck: bool = False  # it has failed to start, and the scheduler keeps trying

    @property
    def is_live(self) -> bool:
        return self.state in LIVE

    @property
    def label(self) -> str:
        return "merge" if self.shard is None else f"shard {self.shard}"


class Cluster(Protocol):
    def start_driver(self) -> bool:
        """Hand the whole run to the cluster. False if its jobs need no driver to finish."""

    def stop_driver(self) -> None: ...

    def plan(self) -> Launch: ...

    def submit(self, attempts: list[Attempt]) -> list[Attempt]:
        """Start those that have no jobs yet. Returns the ones that a queue limit holds back."""

    def states(self, attempt: Attempt) -> list[JobState]:
        """Empty if it was never submitted."""

    def logs(self, attempt: Attempt, shard: int | None) -> str: ...

    def cancel(self, attempt: Attempt) -> None: ...

    def tidy(self, attempt: Attempt) -> bool:
        """End the shards that complete work has no use for. Returns whether it can be merged."""

    def render(self) -> str:
        """What `submit` would send with an empty cache. Touches neither storage nor cluster."""


@dataclass(frozen=True)
class JobInput:
    """Where a job finds its settings, and the digest by which it knows them for the launcher's."""

    url: str
    digest: str

    @classmethod
    def of(cls, attempt: Attempt) -> Self:
        return cls(attempt.folder.url, attempt.record.digest)

    @classmethod
    def placeholder(cls, manifest: Manifest, model_index: int) -> Self:
        return cls(f"{manifest.output_dir}/runs/RUN_ID_{model_index}/attempts/DATE", "DIGEST")

    @property
    def arguments(self) -> list[str]:
        return [self.url, f"--digest={self.digest}"]
