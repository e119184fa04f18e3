"""The commands of the stages. Each reads the manifest before it imports the stages."""

import logging
import os
import shlex
from argparse import Namespace
from functools import partial
from typing import TYPE_CHECKING

from lighteval_batch.cli import output
from lighteval_batch.cli.flags import (
    Commands,
    add_command,
    add_digest,
    add_manifest_command,
    add_overrides,
    add_queue,
    interval,
    seconds,
    whole_number,
)
from lighteval_batch.cli.targets import (
    check_shards,
    is_run,
    latest,
    launched,
    queues_to_work,
    stdout_reserved,
    target_manifest,
)
from lighteval_batch.compat.flags import BACKENDS, add_lighteval_flags
from lighteval_batch.errors import IncompleteError, InputError, some

if TYPE_CHECKING:
    from lighteval_batch.config.manifest import Manifest

logger = logging.getLogger(__name__)


def add_stages(commands: Commands) -> None:
    add = partial(add_manifest_command, commands)
    summary = "Plan, work and merge on the manifest's executor, then print the results."
    how = add("run", run, summary).add_mutually_exclusive_group()
    how.add_argument("--detach", action="store_true", help="return once the cluster has the jobs")
    how.add_argument("--dry-run", action="store_true", help="only print tokens and GPU-hours")
    watcher = add("watch", watch, "Evaluate each checkpoint of the manifest's globs as it appears.")
    watcher.add_argument(
        "--every", type=interval, default=60, metavar="SECONDS", help="between polls; default: 60"
    )
    watcher.add_argument(
        "--until-idle",
        type=seconds,
        metavar="SECONDS",
        help="end after this long with nothing new; default: never",
    )
    planner = add("plan", plan, "Check the manifest, build every request and open an attempt.")
    planner.add_argument(
        "--only-new", action="store_true", help="add new checkpoints to the latest attempts"
    )
    worker = add("work", work, "Answer one shard's requests, then help the other shards.")
    worker.add_argument(
        "--shard",
        type=whole_number,
        default=os.environ.get("SLURM_ARRAY_TASK_ID")
        or os.environ.get("JOB_COMPLETION_INDEX")
        or 0,
        help="default: SLURM_ARRAY_TASK_ID, JOB_COMPLETION_INDEX or 0",
    )
    worker.add_argument(
        "--shards", type=whole_number, help="how many shards run; default: as planned"
    )
    worker.add_argument("--replica", type=whole_number, help="run only this replica; default: all")
    add_digest(worker)
    add_queue(worker)
    add_digest(add("merge", merge, "Score the answers and write results and details."))
    add("push", push, "Put the latest results and details on the Hugging Face Hub.")
    add("render", render, "Print the Kubernetes Jobs or sbatch scripts that run would submit.")
    add("prefetch", prefetch, "Download weights and datasets, for nodes without internet.")


def add_lighteval_commands(commands: Commands) -> None:
    for name, backend in BACKENDS.items():
        summary = f"lighteval's command of this name: run on {backend}, with no manifest."
        command = add_command(commands, name, run, summary)
        command.set_defaults(detach=False, dry_run=False)
        add_overrides(command)
        add_lighteval_flags(command)


def add_schema(commands: Commands) -> None:
    command = commands.add_parser("schema", help="Print the manifest's JSON Schema.")
    command.set_defaults(handler=schema, debug=False)


def run(options: Namespace) -> int:
    from lighteval_batch.compat.command_lines import manifest_of

    manifest = manifest_of(options) if options.command in BACKENDS else target_manifest(options)
    if options.dry_run:
        return _dry_run(manifest, options)
    from lighteval_batch.driver import loop as driver

    is_local = manifest.executor.kind == "local"
    if options.detach and is_local:
        raise InputError("--detach needs a cluster. Set executor.kind to slurm or kubernetes.")
    try:
        with stdout_reserved():
            summary = driver.run(manifest, detach=options.detach)
    except KeyboardInterrupt:
        if not is_local and options.command == "run":
            logger.info(
                "The jobs keep running. The same command attaches to them, and "
                "'lighteval-batch cancel %s' ends them.",
                shlex.quote(options.target),
            )
        raise
    return output.show_summary(summary, as_json=options.json)


def watch(options: Namespace) -> int:
    if is_run(options.target):
        raise InputError(f"watch takes a manifest, and {options.target} is a folder.")
    manifest = target_manifest(options)
    from lighteval_batch.driver import watching

    with stdout_reserved():
        summary = watching.watch(manifest, options.every, options.until_idle)
    return output.show_summary(summary, as_json=options.json)


def _dry_run(manifest: "Manifest", options: Namespace) -> int:
    from lighteval_batch.plan.estimate import estimates

    with stdout_reserved():
        found = estimates(manifest)
    output.show_estimates(found, has_judge=bool(manifest.judge), as_json=options.json)
    return 0


def plan(options: Namespace) -> int:
    manifest = target_manifest(options)
    from lighteval_batch.plan import planner

    with stdout_reserved():
        launch = planner.plan(manifest, may_work=False, only_new=options.only_new)
    output.show_plans(launch.attempts, as_json=options.json)
    return 0


def work(options: Namespace) -> int:
    check_shards(options.shards)
    launch = latest(options)
    from lighteval_batch.executors.local import LocalWorkers
    from lighteval_batch.work import replicas

    replicas.end_with_parent()
    if launch is None:
        raise InputError(
            f"{options.target} has not been planned as it now stands. "
            "Run 'lighteval-batch plan' first, with the same --set options."
        )
    workers = LocalWorkers.of_shard(options.shard, options.shards, options.replica)
    code = workers.work_off(queues_to_work(options, launch))
    if options.json:
        output.show_statuses(launch.attempts, options.shard)
    return code


def merge(options: Namespace) -> int:
    launch = latest(options)
    from lighteval_batch.driver import loop as driver
    from lighteval_batch.plan import planner

    with stdout_reserved():
        launch = launch or planner.plan(target_manifest(options), may_work=False)
        summary = driver.merge_each(launch.attempts, launch)
    return output.show_summary(summary, as_json=options.json)


def push(options: Namespace) -> int:
    attempts = launched(options)
    from lighteval_batch.analysis.exports import hub_push
    from lighteval_batch.merge.merger import stored_results

    if not (outputs := target_manifest(options)).hub_results_org:
        raise InputError("Name the dataset's owner, with --set hub_results_org=… on the manifest.")
    if unmerged := [attempt.model.name for attempt in attempts if not stored_results(attempt)]:
        raise IncompleteError(f"There are no results to push for {some(unmerged)}. Run first.")
    pushed = [
        hub_push.push(outputs, attempt.model.name, attempt.results_date()) for attempt in attempts
    ]
    print(output.json_text(pushed) if options.json else "\n".join(pushed))
    return 0


def render(options: Namespace) -> int:
    manifest = target_manifest(options)
    from lighteval_batch.executors.selection import open_cluster
    from lighteval_batch.plan.placement import check_placement

    if not (cluster := open_cluster(manifest)):
        raise InputError(
            "The local executor submits nothing. Set executor.kind to slurm or kubernetes."
        )
    check_placement(manifest)
    print(output.json_text(cluster.render()) if options.json else cluster.render())
    return 0


def prefetch(options: Namespace) -> int:
    manifest = target_manifest(options)
    from lighteval_batch.plan import prefetch

    with stdout_reserved():
        fetched = prefetch.prefetch(manifest)
    print(output.json_text(fetched) if options.json else "\n".join(fetched))
    return 0


def schema(options: Namespace) -> int:
    from lighteval_batch.config.manifest import Manifest

    print(output.json_text(Manifest.model_json_schema(), indent=2, ensure_ascii=False))
    return 0
