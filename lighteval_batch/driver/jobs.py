"""Reads the logs of a run's jobs, or ends them. A round's jobs count as its model's."""

from collections.abc import Iterator
from itertools import chain

from lighteval_batch.config.manifest import Manifest
from lighteval_batch.errors import InputError
from lighteval_batch.executors.cluster import Cluster
from lighteval_batch.executors.selection import cluster_of, open_cluster
from lighteval_batch.runs.attempt import Attempt, latest_attempts
from lighteval_batch.runs.work_queue import WorkQueue

_NO_JOBS = "A local run has no jobs: it logs to its terminal, and Ctrl-C ends it."


def logs(attempts: list[Attempt], shard: int | None) -> list[dict[str, str]]:
    """Returns the log of every job, or of one shard's. One that models share comes once."""
    found: dict[tuple[str, int | None], dict[str, str]] = {}
    for attempt, cluster in _with_clusters(attempts):
        lead = WorkQueue.of(attempt).lead
        for job in cluster.states(attempt):
            key = (attempt if job.shard is None else lead).folder.url, job.shard
            if shard in (None, job.shard) and key not in found:
                log = cluster.logs(attempt, job.shard)
                found[key] = {"model": attempt.model.name, "job": job.label, "log": log}
    return list(found.values())


def cancel(manifest: Manifest, attempts: list[Attempt] | None = None) -> list[Attempt]:
    """Ends the jobs of these attempts, or else of the manifest's latest, and returns those."""
    # First, or a driver on the cluster would go on to plan and submit more.
    if launcher := open_cluster(manifest):
        launcher.stop_driver()
    if attempts is None:
        launch = latest_attempts(manifest, allow_edited=True)
        attempts = launch.attempts if launch else []
    if not (launcher or attempts):
        raise InputError(_NO_JOBS)
    for attempt, cluster in _with_clusters(attempts):
        cluster.cancel(attempt)
    return attempts


def _with_clusters(attempts: list[Attempt]) -> Iterator[tuple[Attempt, Cluster]]:
    for attempt in chain.from_iterable(map(Attempt.with_rounds, attempts)):
        if not (cluster := cluster_of(attempt)):
            raise InputError(_NO_JOBS)
        yield attempt, cluster
