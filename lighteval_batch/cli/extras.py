"""Which of the package's extras a manifest needs on the machine that launches it."""

import contextlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from lighteval_batch.config.manifest import Manifest, ModelEntry
from lighteval_batch.config.outputs import TABLES, Target
from lighteval_batch.config.task_entries import LIGHTEVAL, LM_EVAL
from lighteval_batch.errors import InputError, MissingExtraError
from lighteval_batch.tasks.registry import select_tasks
from lighteval_batch.tasks.task_config import LightevalTaskConfig

_BRIDGES = {LIGHTEVAL: "lighteval", LM_EVAL: "lm-eval"}


def needed_extras(manifest: Manifest) -> set[str]:
    """Name the extras for a manifest's backends, exports, storage and tasks.

    A task's code shows what it needs only by lacking it, so ask again after installing these.
    """
    # A backend and a tracker have an extra of their own name.
    extras: set[str] = {
        model.backend for model in manifest.models_and_judge if _runs_here(model, manifest)
    }
    extras |= {Target.parse(target).kind for target in manifest.exports}.difference(TABLES)
    extras |= storage_extras(manifest.model_dump_json())
    for prefix, extra in _BRIDGES.items():
        if any(entry.name.startswith(prefix) for entry in manifest.tasks):
            extras.add(extra)
    with contextlib.suppress(InputError):  # planning reports it, and says where it lies
        extras.update(_task_extras(manifest))
    return extras


def storage_extras(text: str) -> set[str]:
    """Name the extras that open the URLs in a text."""
    return {"s3"} if re.search(r"\bs3a?://", text) else set()


def _runs_here(model: ModelEntry, manifest: Manifest) -> bool:
    """Tell whether the model's workers use this Python environment."""
    executor = manifest.executor
    if executor.kind == "local":
        return True
    python = model.python or executor.python or sys.executable
    return not (model.image or executor.image) and Path(python).is_relative_to(sys.prefix)


def _task_extras(manifest: Manifest) -> Iterator[str]:
    """Load the tasks' definitions, but no rows, and yield the extras that they call for."""
    entries = [entry for entry in manifest.tasks if not entry.name.startswith(tuple(_BRIDGES))]
    try:
        for _, task in select_tasks(entries, manifest.custom_tasks, manifest.suite_members):
            assert isinstance(task, LightevalTaskConfig)
            yield from storage_extras(f"{task.hf_repo} {task.few_shots_dataset}")
            for metric in task.metrics:
                if not metric.computation.runs_code:  # its check starts a sandbox
                    metric.computation.check()
    except MissingExtraError as error:
        yield error.extra
