"""Arguments, logging, signals and exit codes. Nothing heavy is imported before it is needed."""

import argparse
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence

from lighteval_batch.errors import describe, exit_code

logger = logging.getLogger("lighteval_batch")

_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGUSR2  # the last is Slurm's warning
_LIBRARY_SWITCHES = (
    "HF_DATASETS_DISABLE_PROGRESS_BARS",
    "HF_HUB_DISABLE_PROGRESS_BARS",
    "THP_MEM_ALLOC_ENABLE",  # torch puts large tensors on huge pages, which spares page faults
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lighteval-batch",
        description="LLM evaluation as a batch job.",
        epilog="Exit codes: 0 done, 1 failed, 2 bad input, 3 incomplete.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(
        name: str, summary: str, target: str = "a manifest, or a run's URL"
    ) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("target", metavar="MANIFEST", help=target)
        command.add_argument(
            "--set",
            action="append",
            default=[],
            metavar="KEY.PATH=VALUE",
            help="override a key of the manifest; may be repeated",
        )
        command.add_argument("--json", action="store_true", help="print one JSON value on stdout")
        command.add_argument("--debug", action="store_true", help="show tracebacks")
        return command

    run = add("run", "Plan, work and merge on the manifest's executor, then print the results.")
    run.add_argument("--detach", action="store_true", help="return once the cluster has the jobs")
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
    add("merge", "Score the answers and write results and details.")
    add("render", "Print the Kubernetes Jobs or sbatch scripts that run would submit.")
    add("prefetch", "Download weights and datasets, for nodes without internet.")
    add("status", "Show each model's and shard's state, progress and time left.")
    logs = add("logs", "Print the jobs' logs.")
    logs.add_argument("--shard", type=_index, help="default: all jobs")
    add("cancel", "End the jobs. Saved answers are kept.")
    task = add("slurm-task", "What an sbatch script runs: one task of an array.")
    task.add_argument(
        "--offset", type=_index, default=0, help="the shard of the array's first task"
    )
    task.add_argument("--shards", type=_index, help="default: the array's size")
    commands.add_parser("schema", help="Print the manifest's JSON Schema.").set_defaults(
        debug=False
    )
    return parser


def _index(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


class _StandardError(logging.Handler):
    """Looks stderr up for each line, since a progress bar redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print(level + self.format(record), file=sys.stderr, flush=True)


def _stop(signal_number: int, frame: object) -> None:
    # Once only, so that a second signal cannot cut short the saving that the first one started.
    for stop_signal in _STOP_SIGNALS:
        signal.signal(stop_signal, signal.SIG_IGN)
    raise KeyboardInterrupt if signal_number == signal.SIGINT else SystemExit(128 + signal_number)


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    logger.handlers, logger.propagate = [_StandardError()], False
    logger.setLevel(logging.DEBUG if options.debug else logging.INFO)
    for stop_signal in _STOP_SIGNALS:
        signal.signal(stop_signal, _stop)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a node's locale may be ASCII
    for switch in _LIBRARY_SWITCHES:
        os.environ.setdefault(switch, "1")
    try:
        from lighteval_batch.cli import commands

        return getattr(commands, options.command.replace("-", "_"))(options)
    except KeyboardInterrupt:
        logger.error("Interrupted. Saved answers are kept: the same command resumes.")
        return 128 + signal.SIGINT
    except Exception as error:
        logger.error("%s", describe(error), exc_info=options.debug)
        return exit_code(error)
