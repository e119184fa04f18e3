"""What the launcher and an array's tasks share: the record of their jobs, and two exit codes."""

from pydantic import BaseModel

from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.records import Record

SLURM_FILE = "slurm.json"
# The exit codes by which an array's task tells its script what to do next.
REQUEUE = 75
COMPLETE = 76


class Array(BaseModel):
    """One job array, which holds some or all of an attempt's shards."""

    job_id: str
    offset: int  # a task's shard is its index plus this
    indexes: list[int]


class Submission(Record):
    """The jobs that were sent to Slurm for an attempt, as stored in its folder."""

    name: str
    log_dir: str
    shards: int
    arrays: list[Array] = []
    merge_job: str | None = None
    is_whole: bool = False

    @classmethod
    def of(cls, attempt: Attempt) -> "Submission | None":
        return cls.read(attempt.folder, SLURM_FILE) if attempt.folder.exists(SLURM_FILE) else None

    def save(self, attempt: Attempt) -> None:
        self.write(attempt.folder, SLURM_FILE)

    @property
    def names(self) -> list[str]:
        return [self.name, self.merge_name]

    @property
    def merge_name(self) -> str:
        return f"{self.name}-merge"

    @property
    def job_ids(self) -> list[str]:
        return [array.job_id for array in self.arrays] + [*filter(None, [self.merge_job])]

    def shard_by_job(self) -> dict[str, int | None]:
        """Returns the shard of each job id, and None for the merge job."""
        shards: dict[str, int | None] = {
            f"{array.job_id}_{index}": shard
            for array in self.arrays
            for shard, index in enumerate(array.indexes, array.offset)
        }
        return shards | ({self.merge_job: None} if self.merge_job else {})
