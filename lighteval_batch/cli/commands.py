"""One function for each command. Each reads the manifest before it imports the stages."""

import json
import sys
from argparse import Namespace
from contextlib import AbstractContextManager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from lighteval_batch.config.manifest import Manifest, load_manifest
from lighteval_batch.config.text import absolute, is_url
from lighteval_batch.errors import InputError

if TYPE_CHECKING:
    from lighteval_batch.stages.plan import Planned


def run(options: Namespace) -> int:
    manifest = _manifest(options)
    from lighteval_batch.cli import output, progress
    from lighteval_batch.executors import driver

    with _stdout_reserved():
        outcome = driver.run(manifest, progress.watch)
    return output.show_outcome(outcome, as_json=options.json)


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


def _latest(options: Namespace) -> "Planned | None":
    manifest = None if _is_run(options.target) else load_manifest(Path(options.target), options.set)
    from lighteval_batch.stages.attempt import Attempt, latest_attempts
    from lighteval_batch.stages.plan import Planned

    if manifest:
        latest = latest_attempts(manifest)
        return Planned(*latest) if latest else None
    if options.set:
        raise InputError("--set changes a manifest, not a run. Use the run's manifest.yaml.")
    return Planned([Attempt.at(absolute(options.target))])
