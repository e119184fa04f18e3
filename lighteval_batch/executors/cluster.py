"""What the driver needs of a scheduler."""

from dataclasses import dataclass
from typing import Literal, Protocol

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
    """What the scheduler says of one job."""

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
    """A scheduler that runs a manifest's shards as jobs."""

    has_own_referee: bool  # its shards decide when to stop early, since a driver may be gone

    def start_driver(self) -> bool:
        """Hands the whole run to the cluster. Returns False if its jobs need no driver."""

    def stop_driver(self) -> None:
        """Ends whatever plans or submits for this manifest on the cluster."""

    def plan(self, *, only_new: bool = False) -> Launch:
        """Plans the manifest, here or in a job, or only what its latest launch lacks."""

    def submit(self, attempts: list[Attempt]) -> list[Attempt]:
        """Starts jobs for those that have none yet. Returns the ones that a limit holds back."""

    def states(self, attempt: Attempt) -> list[JobState]:
        """Returns the state of each job, and none if the attempt was never submitted."""

    def logs(self, attempt: Attempt, shard: int | None) -> str:
        """Returns the log of a shard, or with None that of the merge job."""

    def cancel(self, attempt: Attempt) -> None:
        """Ends all of an attempt's jobs, also those that it shares."""

    def tidy(self, attempt: Attempt) -> bool:
        """Ends the shards that complete work has no use for. Returns whether to merge now."""

    def render(self) -> str:
        """Returns what `submit` would send with an empty cache, and contacts nothing."""
