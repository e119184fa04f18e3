"""Logging, signals and exit codes. Nothing heavy is imported before it is needed."""

import contextlib
import io
import logging
import os
import signal
import sys
import threading
import traceback
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, override

from lighteval_batch.cli import (
    cache_commands,
    commands,
    job_commands,
    outside_commands,
    prune_commands,
    results_commands,
    task_commands,
)
from lighteval_batch.cli.ending import end_quickly
from lighteval_batch.errors import describe, exit_code
from lighteval_batch.runs.garbage_collection import collecting_rarely
from lighteval_batch.runs.stopping import STOP

logger = logging.getLogger("lighteval_batch")

_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGUSR2  # the last is Slurm's warning
_RESEND_SECONDS = 0.1
_ONLY_PRINTING = "logs", "prompts", "render", "schema", "tasks"
_LIBRARY_SWITCHES = (
    "HF_DATASETS_DISABLE_PROGRESS_BARS",
    "HF_HUB_DISABLE_PROGRESS_BARS",
    "THP_MEM_ALLOC_ENABLE",  # torch puts large tensors on huge pages, which spares page faults
)


class _StandardError(logging.Handler):
    """A log handler that looks stderr up for each line, since a progress bar redirects it."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        with contextlib.suppress(OSError):  # a job's log may be on the disk that is full
            print(level + self.format(record), file=sys.stderr, flush=True)


def _stop(signal_number: int, frame: object) -> None:
    # Once only, so that a second signal cannot cut short the saving that the first one started.
    for stop_signal in _STOP_SIGNALS:
        signal.signal(stop_signal, signal.SIG_IGN)
    STOP.request()
    sys.unraisablehook = partial(_resend_if_swallowed, signal_number, sys.unraisablehook)
    raise KeyboardInterrupt if signal_number == signal.SIGINT else SystemExit(128 + signal_number)


def _resend_if_swallowed(signal_number: int, report: Callable[[Any], object], lost: Any) -> None:
    """Repeats a signal that came during a finalizer, whose exceptions Python only reports."""
    frames = traceback.walk_tb(lost.exc_traceback)
    if not any(frame.f_code is _stop.__code__ for frame, _ in frames):
        report(lost)
        return
    signal.signal(signal_number, _stop)
    timer = threading.Timer(
        _RESEND_SECONDS, signal.pthread_kill, (threading.get_ident(), signal_number)
    )
    timer.daemon = True
    with contextlib.suppress(RuntimeError):  # Python is ending already
        timer.start()


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="lighteval-batch",
        description="LLM evaluation as a batch job.",
        epilog="Exit codes: 0 done, 1 failed, 2 bad input, 3 incomplete, 4 gate failed.",
    )
    parsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_stages(parsers)
    job_commands.add_jobs(parsers)
    commands.add_lighteval_commands(parsers)
    outside_commands.add_outside_answers(parsers)
    results_commands.add_results(parsers)
    task_commands.add_tasks(parsers)
    cache_commands.add_cache(parsers)
    prune_commands.add_prune(parsers)
    job_commands.add_slurm_task(parsers)
    commands.add_schema(parsers)
    return parser


def main(
    arguments: Sequence[str] | None = None, *, prepare: Callable[[Namespace], None] | None = None
) -> int:
    """Run a command and return its exit code. `prepare` first sees the parsed options."""
    options = build_parser().parse_args(arguments)
    logger.handlers, logger.propagate = [_StandardError()], False
    logger.setLevel(logging.DEBUG if options.debug else logging.INFO)
    for stop_signal in _STOP_SIGNALS:
        signal.signal(stop_signal, _stop)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a node's locale may be ASCII
    for switch in _LIBRARY_SWITCHES:
        os.environ.setdefault(switch, "1")
    end_quickly()
    STOP.clear()
    try:
        with collecting_rarely(for_good=arguments is None):  # then the process is ours
            if prepare:
                prepare(options)
            return options.handler(options)
    except KeyboardInterrupt:
        logger.error("Interrupted. The same command resumes from the answers that were saved.")
        return 128 + signal.SIGINT
    except SystemExit as stop:
        if stop.code:
            raise
        logger.error("A task's code called exit() before the command had finished.")
        return 1
    except Exception as error:
        if isinstance(error, BrokenPipeError) and options.command in _ONLY_PRINTING:
            sys.stdout = None  # as with `| head`; or Python would flush it again as it ends
            return 128 + signal.SIGPIPE
        logger.error("%s", describe(error), exc_info=options.debug)
        return exit_code(error)
