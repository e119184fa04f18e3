"""When each worker ran, and what the runs cost."""

from dataclasses import dataclass

from lighteval_batch.results.reading import Results
from lighteval_batch.results.schema import Totals, Worker


@dataclass(frozen=True)
class Lanes:
    """One run's workers, each of which is a lane of the chart, and its totals."""

    start_time: float
    workers: list[Worker]
    usage: Totals
    requests: int
    cached_requests: int

    @property
    def origin(self) -> float:
        """The time at which the lanes begin. A worker's clock may be behind the planner's."""
        return min([self.start_time, *(worker.start_time for worker in self.workers)])


@dataclass(frozen=True)
class Timeline:
    """The lanes of all runs by label, and the labels of those that record no workers."""

    runs: dict[str, Lanes]
    unrecorded: list[str]

    @property
    def seconds(self) -> float:
        ends = (w.end_time - run.origin for run in self.runs.values() for w in run.workers)
        return max([1.0, *ends])


def timeline(models: dict[str, Results]) -> Timeline:
    runs = {}
    for label, run in models.items():
        general, counts = run.general, run.content.summary_general
        if general.usage and general.start_time is not None:
            requests = counts.requests, counts.cached_requests
            runs[label] = Lanes(general.start_time, general.workers, general.usage, *requests)
    return Timeline(runs, [label for label in models if label not in runs])


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.3g} min" if seconds < 3600 else f"{seconds / 3600:,.1f} h"
