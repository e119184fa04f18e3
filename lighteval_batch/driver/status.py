"""Works out each model's and shard's state from the workers' reports and the scheduler."""

from collections import defaultdict
from dataclasses import dataclass

from lighteval_batch.executors.cluster import LIVE, JobState
from lighteval_batch.executors.selection import cluster_of
from lighteval_batch.merge.merger import stored_results
from lighteval_batch.results.stops import described
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.records import WorkerStatus


@dataclass(frozen=True)
class Status:
    """A row of the `status` command: one job, or all jobs of a model."""

    model: str
    job: str
    state: str
    share_done: float | None  # of the requests that this attempt must answer
    requests_per_second: float | None = None
    seconds_left: float | None = None
    reason: str = ""


def statuses(attempt: Attempt) -> list[Status]:
    """Returns a row for the model as a whole, then one for each of its jobs."""
    name, total = attempt.model.name, max(attempt.record.missing_requests, 1)
    reports: defaultdict[int | None, list[WorkerStatus]] = defaultdict(list)
    for report in sorted(attempt.statuses(), key=lambda report: report.started_at):
        reports[report.shard].append(report)
    cluster = cluster_of(attempt)
    jobs = cluster.states(attempt) if cluster else []
    rows = []
    for job in jobs or [_reported_state(history[-1], attempt) for history in reports.values()]:
        history = reports[job.shard]
        latest = {report.replica: report for report in history}.values()
        rate = sum(report.rate for report in latest) if job.state == "running" else None
        share = None if job.shard is None else sum(report.answered for report in history) / total
        errors = [error for report in latest for error in report.errors]
        rows.append(
            Status(name, job.label, job.state, share, rate, None, "; ".join(errors) or job.reason)
        )

    stop = (
        described(decision.stopped) if (decision := attempt.decision) and decision.stopped else ""
    )
    if stored_results(attempt):
        return [Status(name, "all", "done", 1.0, reason=stop), *rows]
    share = 1.0 if stop else min(sum(row.share_done or 0 for row in rows), 1.0)
    rate = sum(row.requests_per_second or 0 for row in rows) or None
    states = {row.state for row in rows}
    idle = "incomplete" if rows else "planned"
    state = next((state for state in reversed(LIVE) if state in states), idle)
    seconds_left = rate and (1 - share) * total / rate
    return [Status(name, "all", state, share, rate, seconds_left, stop), *rows]


def _reported_state(report: WorkerStatus, attempt: Attempt) -> JobState:
    if report.state == "stopped":
        if attempt.has_stopped:  # by the driver, which had no more use for it
            return JobState(report.shard, "done")
        return JobState(report.shard, "failed", "It was stopped.")
    return JobState(report.shard, report.state)
