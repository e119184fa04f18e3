"""When each worker ran, and what the runs cost."""

from dataclasses import dataclass

from pydantic import BaseModel, ValidationError

from lighteval_batch.errors import InputError
from lighteval_batch.results.reading import Results
from lighteval_batch.results.schema import Totals, Worker


class Lanes(BaseModel):
    """Of one run."""

    start_time: float
    workers: list[Worker]
    usage: Totals
    requests: int
    cached_requests: int

    @property
    def origin(self) -> float:
        """A worker's clock may be behind the planner's."""
        return min([self.start_time, *(worker.start_time for worker in self.workers)])


@dataclass(frozen=True)
class Timeline:
    runs: dict[str, Lanes]
    unrecorded: list[str]

    @property
    def seconds(self) -> float:
        ends = (w.end_time - run.origin for run in self.runs.values() for w in run.workers)
        return max([1.0, *ends])


def timeline(models: dict[str, Results]) -> Timeline:
    runs = {label: _lanes(run) for label, run in models.items() if "workers" in run.general}
    return Timeline(runs, [label for label in models if label not in runs])


def _lanes(run: Results) -> Lanes:
    try:
        return Lanes.model_validate(run.data.get("summary_general", {}) | run.general)
    except (ValidationError, TypeError) as error:
        raise InputError(f"{run.url} has a damaged record of its workers: {error}") from error


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.3g} min" if seconds < 3600 else f"{seconds / 3600:,.1f} h"
