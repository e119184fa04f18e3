"""Runs a Python file of tasks, which may import the files beside it."""

import importlib.util
import os
import pkgutil
import sys
import traceback
from pathlib import Path

import xxhash

from lighteval_batch.errors import InputError, describe, is_from_signal
from lighteval_batch.tasks.bridges import require
from lighteval_batch.tasks.task_config import LightevalTaskConfig

_task_folders: list[str] = []  # at the end of `sys.path`


def load_python_tasks(file: Path, *, required: bool) -> list[LightevalTaskConfig]:
    name = f"custom_tasks_{xxhash.xxh32_hexdigest(bytes(file))}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    _import_from(str(file.parent))
    try:
        # Not from bytecode, which misses an edit made within the same second.
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        if is_from_signal(error):
            raise
        if isinstance(error, ModuleNotFoundError) and error.name == "lighteval":
            require("lighteval", f"{file}")
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(file)]
        raise InputError(f"{file}{''.join(lines[-1:])}: {describe(error)}") from error
    if required and not hasattr(module, "TASKS_TABLE"):
        raise InputError(f"{file} has no TASKS_TABLE. List its tasks there.")
    return list(getattr(module, "TASKS_TABLE", []))


def _import_from(folder: str) -> None:
    """Two tasks' folders may each have a `utils`, and Python would give both the first."""
    others = [other for other in _task_folders if other != folder]
    own_names = {module.name for module in pkgutil.iter_modules([folder])}
    for name, module in list(sys.modules.items()):
        if (top := name.partition(".")[0]) in own_names:
            starts = tuple(os.path.join(other, top + end) for other in others for end in "./")
            if str(getattr(module, "__file__", "")).startswith(starts):
                del sys.modules[name]
    rest = [place for place in sys.path if place not in _task_folders]
    _task_folders[:] = others if folder in rest else [folder, *others]
    sys.path[:] = [*rest, *_task_folders]
