"""The commands and their arguments."""

import argparse
import os
from typing import Any

from lighteval_batch.compat.flags import BACKENDS, add_lighteval_flags


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lighteval-batch",
        description="LLM evaluation as a batch job.",
        epilog="Exit codes: 0 done, 1 failed, 2 bad input, 3 incomplete, 4 gate failed.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        command = _add_command(commands, name, summary)
        if name not in BACKENDS:
            command.add_argument("target", metavar="MANIFEST", help="a manifest, or a run's URL")
        command.add_argument(
            "--set",
            action="append",
            default=[],
            metavar="KEY.PATH=VALUE",
            help="override a key of the manifest; may be repeated",
        )
        return command

    run = add("run", "Plan, work and merge on the manifest's executor, then print the results.")
    how = run.add_mutually_exclusive_group()
    how.add_argument("--detach", action="store_true", help="return once the cluster has the jobs")
    how.add_argument("--dry-run", action="store_true", help="only print tokens and GPU-hours")
    add("plan", "Check the manifest, build every request and open an attempt.")
    work = add("work", "Answer one shard's requests, then help the other shards.")
    work.add_argument(
        "--shard",
        type=_index,
        default=os.environ.get("SLURM_ARRAY_TASK_ID")
        or os.environ.get("JOB_COMPLETION_INDEX")
        or 0,
        help="default: SLURM_ARRAY_TASK_ID, JOB_COMPLETION_INDEX or 0",
    )
    work.add_argument("--shards", type=_index, help="how many shards run; default: as planned")
    work.add_argument("--replica", type=_index, help="run only this replica; default: all")
    merge = add("merge", "Score the answers and write results and details.")
    add("push", "Put the latest results and details on the Hugging Face Hub.")
    add("render", "Print the Kubernetes Jobs or sbatch scripts that run would submit.")
    add("prefetch", "Download weights and datasets, for nodes without internet.")
    add("status", "Show each model's and shard's state, progress and time left.")
    logs = add("logs", "Print the jobs' logs.")
    logs.add_argument("--shard", type=_index, help="default: all jobs")
    add("cancel", "End the jobs. Saved answers are kept.")
    for name, backend in BACKENDS.items():
        command = add(
            name, f"lighteval's command of this name: run on {backend}, with no manifest."
        )
        command.set_defaults(detach=False, dry_run=False)
        add_lighteval_flags(command)
    _add_results_commands(commands)
    _add_task_commands(commands.add_parser("tasks", help="List tasks, or show their prompts."))
    _add_cache_commands(commands.add_parser("cache", help="List, verify or prune a cache."))
    task = add("slurm-task", "What an sbatch script runs: one task of an array.")
    task.add_argument(
        "--offset", type=_index, default=0, help="the shard of the array's first task"
    )
    task.add_argument("--shards", type=_index, help="default: the array's size")
    for job in work, merge, task:
        job.add_argument("--digest", help="set by the launcher: refuse a run with other settings")
    commands.add_parser("schema", help="Print the manifest's JSON Schema.").set_defaults(
        debug=False
    )
    return parser


def _add_command(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    command = commands.add_parser(name, help=summary, description=summary)
    command.add_argument("--json", action="store_true", help="print one JSON value on stdout")
    command.add_argument("--debug", action="store_true", help="show tracebacks")
    return command


def _add_results_commands(commands: Any) -> None:
    compare = _add_command(commands, "compare", "Test, sample by sample, how B differs from A.")
    compare.add_argument("baseline", metavar="A", help="a results file, or one model's folder")
    compare.add_argument("candidate", metavar="B")
    compare.add_argument("--format", choices=["table", "markdown", "json", "junit"])
    compare.add_argument("--fail-on-regression", action="store_true", help="exit 4 on a drop")
    compare.add_argument("--tolerance", help="a drop that passes, in the metric's units")
    compare.add_argument("--confidence", help="default: 0.95")
    compare.add_argument("--common-samples", action="store_true", help="pair what both runs have")
    compare.add_argument("--metric", action="append", help="only this one; may be repeated")
    report = _add_command(commands, "report", "Write one HTML file of scores and samples.")
    report.add_argument("--output", metavar="FILE", default="report.html")
    export = _add_command(commands, "export", "Write all scores as a table, or to a tracker.")
    export.add_argument(
        "--to",
        action="append",
        required=True,
        metavar="TARGET",
        help="FILE.csv, FILE.parquet, tensorboard:FOLDER, mlflow[:EXPERIMENT] or wandb[:PROJECT]",
    )
    for command in report, export:
        command.add_argument("results", nargs="+", metavar="RESULTS", help="files or folders")


def _add_task_commands(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    listing = _add_command(actions, "list", "List tasks with their metrics, source and licence.")
    listing.add_argument("text", nargs="?", default="", help="only names that hold this")
    show = _add_command(actions, "show", "Print the prompts that a model would get.")
    show.add_argument("task", metavar="TASK", help="name|shots")
    show.add_argument("--samples", type=int, default=1, help="how many of each task; default: 1")
    show.add_argument("--chat", action="store_true", help="as the messages for a chat template")
    show.add_argument("--datasets-dir", help="a local mirror of the Hub's datasets")
    for action in listing, show:
        action.add_argument("--custom-tasks", action="append", default=[], metavar="PATH")


def _add_cache_commands(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    listing = _add_command(actions, "ls", "List the cached models, oldest first.")
    verify = _add_command(actions, "verify", "Read every part, and name the damaged ones.")
    prune = _add_command(actions, "prune", "Show the models that meet every given condition.")
    prune.add_argument("--model", metavar="NAME", help="as ls prints it; * and ? match")
    prune.add_argument("--older-than", type=float, metavar="DAYS", help="since the last write")
    prune.add_argument("--max-size", metavar="SIZE", help="the oldest, until the rest fits: 20GB")
    for action in verify, prune:
        action.add_argument("--delete", action="store_true", help="delete what is shown")
    for action in listing, verify, prune:
        action.add_argument(
            "cache", nargs="?", metavar="CACHE", help="a folder, URL or manifest; default: yours"
        )


def _index(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)
