"""Loads the definitions of the user's own tasks from YAML and Python files."""

import importlib.util
import re
import site
import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import xxhash

from lighteval_batch.config.parsing.text import Text, absolute
from lighteval_batch.config.task_entries import IMPORTED, FewShotSelection
from lighteval_batch.config.task_files import task_files
from lighteval_batch.errors import InputError, describe, is_from_signal, suggestion
from lighteval_batch.metrics.metric import Metric
from lighteval_batch.tasks.bridges import found_above, require
from lighteval_batch.tasks.custom.yaml_task import load_yaml_tasks
from lighteval_batch.tasks.data.files import is_data_file
from lighteval_batch.tasks.task_config import LightevalTaskConfig


def load_custom_tasks(locations: Sequence[str]) -> dict[str, LightevalTaskConfig]:
    """Returns the tasks that these files, folders and modules define, by name."""
    tasks: dict[str, LightevalTaskConfig] = {}
    origins: dict[str, Path] = {}
    for file, configs in _tables(locations):
        for config in map(_as_native, configs):
            _check(config, file)
            if other := origins.get(config.name):
                raise InputError(
                    f"The task {config.name!r} is defined twice: in {other} and {file}."
                )
            origins[config.name] = file
            shots = config.few_shots_dataset and _locate(config.few_shots_dataset, file)
            is_path = config.packages and "/" in config.hf_repo
            dataset = (is_path and found_above(config.hf_repo, file)) or _locate(
                config.hf_repo, file
            )
            tasks[config.name] = replace(config, hf_repo=dataset, few_shots_dataset=shots)
    return tasks


def _tables(locations: Sequence[str]) -> Iterator[tuple[Path, list[LightevalTaskConfig]]]:
    named = [Path(location) for location in locations if not location.startswith(IMPORTED)]
    files = dict.fromkeys(file for location in named for file in task_files(location))
    for folder in dict.fromkeys(file.parent for file in files if file.suffix.lower() == ".py"):
        offer_helpers(folder)
    for file in files:
        load = load_python_tasks if file.suffix.lower() == ".py" else load_yaml_tasks
        yield file, load(file, required=file in named)
    for name in (place.removeprefix(IMPORTED) for place in locations if place.startswith(IMPORTED)):
        module = sys.modules.get(name)
        if module is None or not hasattr(module, "TASKS_TABLE"):
            raise InputError(f"No imported module {name} has a TASKS_TABLE.")
        yield Path(getattr(module, "__file__", None) or name).absolute(), list(module.TASKS_TABLE)


def _as_native(config: Any) -> Any:
    if not any(kind.__module__.startswith("lighteval.") for kind in type(config).__mro__):
        return config
    from lighteval_batch.tasks.bridges.lighteval_task import converted

    return converted(config, config.name)


def _check(config: object, file: Path) -> None:
    if not isinstance(config, LightevalTaskConfig):
        raise InputError(f"{file}: TASKS_TABLE must list lighteval_batch.LightevalTaskConfig.")
    where = f"{file}: The task {config.name!r}"
    if not config.name.strip() or any(character in config.name for character in "|,"):
        raise InputError(f"{where} needs a name without '|' or ','.")
    if config.refusal:
        return
    if not config.metrics or not all(isinstance(metric, Metric) for metric in config.metrics):
        raise InputError(f"{where} needs metrics, such as [Metrics.exact_match].")
    for name in ("generation_grammar", "must_remove_duplicate_docs"):
        if getattr(config, name):
            raise InputError(f"{where} sets {name}, which is not supported.")
    selections = get_args(FewShotSelection)
    if config.few_shots_select and config.few_shots_select not in selections:
        hint = suggestion(config.few_shots_select, selections)
        raise InputError(f"{where} has the unknown few_shots_select. {hint}")


def _locate(dataset: str, file: Path) -> str:
    """Makes a dataset's path absolute, from the task's file. Anything else is a Hub id."""
    path = absolute(Text.at(dataset, str(file), file.parent))
    is_path = is_data_file(dataset) or dataset.startswith((".", "~")) or Path(path).exists()
    return path if is_path else dataset


_IMPORT = re.compile(r"(?m)^[ \t]*(?:from|import) +(\w+)")
_INSTALLED = sys.prefix, sys.base_prefix, site.getusersitepackages()


def load_python_tasks(file: Path, *, required: bool) -> list[LightevalTaskConfig]:
    """Runs a Python file and returns its TASKS_TABLE, which it must have if `required`."""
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
    imported = {name for file in files for name in _IMPORT.findall(file.read_text("latin-1"))}
    for name in sorted(imported - {"__main__", "lighteval_batch"}):
        package = folder / name
        helper = package if any(package.glob("*.py")) else package.with_suffix(".py")
        if not (helper.exists() and (spec := importlib.util.find_spec(name))):
            continue
        found = Path(next(iter(spec.submodule_search_locations or ()), spec.origin or ""))
        is_installed = not found.is_absolute() or any(map(found.is_relative_to, _INSTALLED))
        if found != helper and not is_installed and _code_of(found) != _code_of(helper):
            raise InputError(
                f"{folder}: `import {name}` gives {found}, and not {helper}. Rename one of them."
            )


def _code_of(module: Path) -> list[bytes]:
    files = [module] if module.is_file() else sorted(module.rglob("*.py"))
    return [file.read_bytes() for file in files]
