"""Runs a Python file of tasks, which may import the files beside it."""

import importlib.util
import re
import site
import sys
import traceback
from pathlib import Path

import xxhash

from lighteval_batch.errors import InputError, describe, is_from_signal
from lighteval_batch.tasks.bridges import require
from lighteval_batch.tasks.task_config import LightevalTaskConfig

_IMPORT = re.compile(r"(?m)^[ \t]*(?:from|import) +(\w+)")
_INSTALLED = sys.prefix, sys.base_prefix, site.getusersitepackages()


def load_python_tasks(file: Path, *, required: bool) -> list[LightevalTaskConfig]:
    name = f"custom_tasks_{xxhash.xxh32_hexdigest(bytes(file))}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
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


def offer_helpers(folder: Path) -> None:
    """Lets a task import the files beside it.

    Two tasks' folders may each have a `utils`, and Python would give both the first.
    """
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    files = filter(Path.is_file, folder.glob("*.py"))
    imported = {name for own in files for name in _IMPORT.findall(own.read_text("latin-1"))}
    for name in sorted(imported - {"__main__", "lighteval_batch"}):
        package = folder / name
        own = package if any(package.glob("*.py")) else package.with_suffix(".py")
        if not (own.exists() and (spec := importlib.util.find_spec(name))):
            continue
        found = Path(next(iter(spec.submodule_search_locations or ()), spec.origin or ""))
        is_installed = not found.is_absolute() or any(map(found.is_relative_to, _INSTALLED))
        if found != own and not is_installed and _code_of(found) != _code_of(own):
            raise InputError(
                f"{folder}: `import {name}` gives {found}, and not {own}. Rename one of them."
            )


def _code_of(module: Path) -> list[bytes]:
    files = [module] if module.is_file() else sorted(module.rglob("*.py"))
    return [file.read_bytes() for file in files]
