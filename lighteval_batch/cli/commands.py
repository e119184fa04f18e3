"""One function for each command. Each reads the manifest before it imports the stages."""

import json
import logging
import shlex
import sys
from argparse import Namespace
from contextlib import AbstractContextManager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from lighteval_batch.cli.lighteval_commands import manifest_of
from lighteval_batch.cli.lighteval_flags import BACKENDS
from lighteval_batch.config.manifest import Manifest, load_manifest
from lighteval_batch.config.text import absolute, is_url
from lighteval_batch.errors import IncompleteError, InputError, some

if TYPE_CHECKING:
    from lighteval_batch.executors.cluster import Cluster
    from lighteval_batch.stages.attempt import Attempt, Planned

logger = logging.getLogger(__name__)


def run(options: Namespace) -> int:
    manifest = manifest_of(options) if options.command in BACKENDS else _manifest(options)
    from lighteval_batch.cli import output
    from lighteval_batch.executors import driver

    is_local = manifest.executor.kind == "local"
    if options.detach and is_local:
        raise InputError("--detach needs a cluster. Set executor.kind to slurm or kubernetes.")
    try:
        with _stdout_reserved():
            outcome = driver.run(manifest, detach=options.detach)
    except KeyboardInterrupt:
        if not is_local and options.command == "run":
            logger.info(
                "The jobs keep running. The same command attaches to them, and "
                "'lighteval-batch cancel %s' ends them.",
                shlex.quote(options.target),
            )
        raise
    return output.show_outcome(outcome, as_json=options.json)


vllm = sglang = accelerate = run


def plan(options: Namespace) -> int:
    manifest = _manifest(options)
    from lighteval_batch.cli import output
    from lighteval_batch.stages import plan

    with _stdout_reserved():
        planned = plan.plan(manifest)
    output.show_plans(planned.attempts, as_json=options.json)
    return 0


def work(options: Namespace) -> int:
    planned = _latest(options)
    from lighteval_batch.cli import output
    from lighteval_batch.executors import local
    from lighteval_batch.stages import replicas

    replicas.end_with_parent()
    if planned is None:
        raise InputError(
            f"{options.target} has not been planned as it now stands. "
            "Run 'lighteval-batch plan' first, with the same --set options."
        )
    codes = [
        local.try_work(attempt, [options.shard], options.shards or attempt.shards, options.replica)
        for attempt in planned.attempts
    ]
    if options.json:
        output.show_statuses(planned.attempts, options.shard)
    return max(codes)


def merge(options: Namespace) -> int:
    planned = _latest(options)
    from lighteval_batch.cli import output
    from lighteval_batch.executors import driver
    from lighteval_batch.stages import plan

    with _stdout_reserved():
        planned = planned or plan.plan(_manifest(options))
        outcome = driver.merge_each(planned.attempts, planned)
    return output.show_outcome(outcome, as_json=options.json)


def push(options: Namespace) -> int:
    attempts = _launched(options)
    from lighteval_batch.stages.merge import stored_results
    from lighteval_batch.tracking import hub_push

    if not (outputs := _manifest(options)).hub_results_org:
        raise InputError("Name the dataset's owner, with --set hub_results_org=… on the manifest.")
    if unmerged := [attempt.model.name for attempt in attempts if not stored_results(attempt)]:
        raise IncompleteError(f"There are no results to push for {some(unmerged)}. Run first.")
    pushed = [hub_push.push(outputs, attempt.model.name, attempt.date) for attempt in attempts]
    print(json.dumps(pushed) if options.json else "\n".join(pushed))
    return 0


def tasks(options: Namespace) -> int:
    from lighteval_batch.cli import task_commands

    return getattr(task_commands, f"{options.action}_tasks")(options)


def render(options: Namespace) -> int:
    manifest = _manifest(options)
    from lighteval_batch.executors.cluster import open_cluster
    from lighteval_batch.stages.placement import check_placement

    if not (cluster := open_cluster(manifest)):
        raise InputError(
            "The local executor submits nothing. Set executor.kind to slurm or kubernetes."
        )
    check_placement(manifest)
    print(json.dumps(cluster.render()) if options.json else cluster.render())
    return 0


def prefetch(options: Namespace) -> int:
    manifest = _manifest(options)
    from lighteval_batch.stages import prefetch

    with _stdout_reserved():
        fetched = prefetch.prefetch(manifest)
    print(json.dumps(fetched) if options.json else "\n".join(fetched))
    return 0


def status(options: Namespace) -> int:
    attempts = _with_judging(_launched(options))
    from lighteval_batch.cli import output
    from lighteval_batch.executors.status import statuses

    output.show_progress([row for a in attempts for row in statuses(a)], as_json=options.json)
    return 0


def logs(options: Namespace) -> int:
    attempts = _with_judging(_launched(options))
    from lighteval_batch.cli import output

    found = []
    for attempt in attempts:
        cluster = _cluster(attempt)
        for job in cluster.states(attempt):
            if options.shard in (None, job.shard):
                log = cluster.logs(attempt, job.shard)
                found.append({"model": attempt.model.name, "job": job.label, "log": log})
    output.show_logs(found, as_json=options.json)
    return 0


def cancel(options: Namespace) -> int:
    from lighteval_batch.executors.cluster import open_cluster

    # First, or a driver on the cluster would go on to submit more.
    if cluster := open_cluster(_manifest(options)):
        cluster.stop_driver()
        planned = _latest(options, as_is=False)
        attempts = planned.attempts if planned else []
    else:
        attempts = _launched(options)
    for attempt in _with_judging(attempts):
        _cluster(attempt).cancel(attempt)
    logger.info("Cancelled. Saved answers are kept: the same run command resumes.")
    if options.json:
        print(json.dumps([attempt.run.url for attempt in attempts]))
    return 0


def slurm_task(options: Namespace) -> int:
    from lighteval_batch.cli import output
    from lighteval_batch.executors import driver
    from lighteval_batch.executors.slurm import task
    from lighteval_batch.stages.merge import stored_results

    # Given a manifest there is no launcher and no merge job, so the tasks do those parts too.
    is_alone = not _is_run(options.target)
    planned = task.plan_for_array(_manifest(options)) if is_alone else _latest(options)
    assert planned
    index, count = task.array_position()
    codes = []
    for attempt in planned.attempts:
        codes.append(
            task.work_until_warned(attempt, options.offset + index, options.shards or count)
        )
        if is_alone and attempt.work_is_over() and not stored_results(attempt):
            outcome = driver.merge_each([attempt], planned)
            codes.append(output.show_outcome(outcome, as_json=options.json))
    return max(codes) or (task.COMPLETE if all(a.work_is_over() for a in planned.attempts) else 0)


def schema(options: Namespace) -> int:
    print(json.dumps(Manifest.model_json_schema(), indent=2, ensure_ascii=False))
    return 0


def _stdout_reserved() -> AbstractContextManager[object]:
    """A custom task that prints must not spoil the output."""
    return redirect_stdout(sys.stderr)


def _is_run(target: str) -> bool:
    return is_url(target) or Path(target).is_dir()


def _manifest(options: Namespace) -> Manifest:
    if not _is_run(options.target):
        return load_manifest(Path(options.target), options.set)
    planned = _latest(options)
    assert planned
    return planned.attempts[0].manifest


def _latest(options: Namespace, *, as_is: bool = True) -> "Planned | None":
    manifest = None if _is_run(options.target) else load_manifest(Path(options.target), options.set)
    from lighteval_batch.stages.attempt import Attempt, Planned, latest_attempts

    if manifest:
        return latest_attempts(manifest, as_is=as_is)
    if options.set:
        raise InputError("--set changes a manifest, not a run. Use the run's manifest.yaml.")
    return Planned([Attempt.at(absolute(options.target))])


def _launched(options: Namespace) -> "list[Attempt]":
    """The latest attempts under the manifest's name, also if it was edited since."""
    if planned := _latest(options, as_is=False):
        return planned.attempts
    raise InputError(f"{options.target} has no run in its output_dir yet.")


def _with_judging(attempts: "list[Attempt]") -> "list[Attempt]":
    return [own for attempt in attempts for own in attempt.with_judging()]


def _cluster(attempt: "Attempt") -> "Cluster":
    from lighteval_batch.executors.cluster import cluster_of

    if cluster := cluster_of(attempt):
        return cluster
    raise InputError("A local run has no jobs: it logs to its terminal, and Ctrl-C ends it.")
