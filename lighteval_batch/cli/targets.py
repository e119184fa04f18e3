"""What a command's MANIFEST argument stands for: a manifest, or a run."""

import os
import sys
from argparse import Namespace
from contextlib import AbstractContextManager, redirect_stdout
from typing import TYPE_CHECKING

from lighteval_batch.errors import InputError

if TYPE_CHECKING:
    from lighteval_batch.config.manifest import Manifest
    from lighteval_batch.runs.attempt import Attempt, Launch
    from lighteval_batch.runs.work_queue import WorkQueue


def stdout_reserved() -> AbstractContextManager[object]:
    """Sends prints to stderr, so that a custom task's do not spoil the command's output."""
    return redirect_stdout(sys.stderr)


def check_shards(count: int | None) -> None:
    """Holds a count of shards from a flag to the same limit as a manifest's."""
    from lighteval_batch.config.manifest import MAX_SHARDS

    if count and count > MAX_SHARDS:
        raise InputError(f"{count:,} shards are past the limit of {MAX_SHARDS:,}.")


def is_run(target: str) -> bool:
    from lighteval_batch.config.parsing.text import is_url

    return is_url(target) or os.path.isdir(target or os.curdir)


def target_manifest(options: Namespace) -> "Manifest":
    from pathlib import Path

    from lighteval_batch.config.manifest import load_manifest

    if is_run(options.target):
        return named_run(options).attempts[0].manifest
    return load_manifest(Path(options.target), options.set)


def named_run(options: Namespace, *, to_run: bool = True) -> "Launch":
    """Opens the run that the target names. With `to_run`, it may hold no stored code."""
    from lighteval_batch.config.parsing.text import absolute
    from lighteval_batch.config.policy.secrets import refuse_secret
    from lighteval_batch.config.policy.stored_code import refuse_stored_code
    from lighteval_batch.runs.attempt import Attempt, Launch

    if options.set:
        raise InputError("--set changes a manifest, not a run. Use the run's manifest.yaml.")
    refuse_secret("MANIFEST", options.target)
    attempt = Attempt.at(absolute(options.target))
    if getattr(options, "digest", None) not in (None, attempt.record.digest):
        raise InputError(
            f"The settings in {attempt.folder.url} were changed after this job was submitted. "
            "Find out who can write there, and run the manifest again."
        )
    if to_run:
        refuse_stored_code(attempt.manifest, attempt.record.manifest.output_dir)
    return Launch([attempt])


def latest(options: Namespace, *, to_run: bool = True) -> "Launch | None":
    """Returns the target's latest launch. With `to_run`, only if it fits the manifest."""
    from lighteval_batch.config.policy.stored_code import refuse_stored_code

    if is_run(options.target):
        return named_run(options, to_run=to_run)
    manifest = target_manifest(options)
    from lighteval_batch.runs.attempt import latest_attempts

    launch = latest_attempts(manifest, allow_edited=not to_run)
    if launch and to_run:
        refuse_stored_code(manifest)
        for attempt in launch.attempts:
            attempt.hold_to(manifest)
    return launch


def queues_to_work(options: Namespace, launch: "Launch") -> "list[WorkQueue]":
    """Returns the work that a target stands for. A run's is its own, without `--queue`."""
    from lighteval_batch.runs.work_queue import WorkQueue, queues_of

    if is_run(options.target):
        return [WorkQueue(attempt, is_stored=options.queue) for attempt in launch.pending]
    return [queue for queue, _ in queues_of(launch.pending)]


def launched(options: Namespace) -> "list[Attempt]":
    """Returns the latest attempts under the manifest's name, also if it was edited since."""
    if launch := latest(options, to_run=False):
        return launch.attempts
    raise InputError(f"{options.target} has no run in its output_dir yet.")
