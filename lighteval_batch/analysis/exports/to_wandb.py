"""One Weights & Biases run for each curve. W&B finds its server and key in its own variables."""

import os
from collections.abc import Sequence

import wandb

from lighteval_batch.analysis.exports.curves import Point, curves
from lighteval_batch.cache.keys import short_hash
from lighteval_batch.config.outputs import Target
from lighteval_batch.results.reading import Results

# W&B's own step can only grow, and checkpoints can finish in any order.
STEP = "checkpoint_step"
_HASH_DIGITS = 10  # a summary's size is limited


def export(results: Sequence[Results], target: Target, prefix: str) -> None:
    project = target.place or os.environ.get("WANDB_PROJECT") or "lighteval-batch"
    for name, points in curves(results).items():
        run = _open_run(project, name)
        try:  # as a context manager, it would print an error before keys are redacted
            run.define_metric("*", step_metric=STEP)
            for point in points:
                _log(run, point)
        finally:
            run.finish()


def _open_run(project: str, name: str) -> wandb.Run:
    """Opens a curve's run so that it sends nothing of this machine, and prints no address."""
    settings = wandb.Settings(
        silent=True,
        console="off",
        disable_git=True,
        save_code=False,
        x_disable_meta=True,
        x_disable_stats=True,
        x_save_requirements=False,
    )
    return wandb.init(
        project=project,
        name=name,
        id=short_hash([project, name]),
        job_type="eval",
        resume="allow",
        reinit="create_new",  # a training loop's own run stays open
        settings=settings,
    )


def _log(run: wandb.Run, point: Point) -> None:
    """Logs the values that the checkpoint lacks. The run's summary keeps a hash of each one.

    A folder's export joins a model's runs, so its points overlap those that were sent before.
    """
    marker = f"lighteval_batch/logged/{short_hash(point.model_name)}"
    logged = set(run.summary.get(marker, "").split())
    hashes = {item[0]: short_hash(item)[:_HASH_DIGITS] for item in point.values.items()}
    if new := {name: value for name, value in point.values.items() if hashes[name] not in logged}:
        # Runs that an earlier release wrote have a marker for each whole point.
        if run.summary.get(f"lighteval_batch/{point.key}") != point.digest:
            run.log({STEP: point.step} | new)
        run.summary[marker] = " ".join(sorted(logged.union(hashes.values())))
