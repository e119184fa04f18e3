"""Loads the definitions of the user's own tasks and metrics from YAML and Python files."""

import importlib.util
import re
import site
import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, get_args

import xxhash

from lighteval_batch.config.parsing.text import Text, absolute
from lighteval_batch.config.task_entries import IMPORTED, FewShotSelection
from lighteval_batch.config.task_files import task_files
from lighteval_batch.errors import InputError, describe, is_from_signal, suggestion
from lighteval_batch.metrics.metric import Metric
from lighteval_batch.samples import SamplingMethod, as_list
from lighteval_batch.tasks.answer_pattern import AnswerPattern
from lighteval_batch.tasks.bridges import found_above, require
from lighteval_batch.tasks.custom.own_metrics import own_metrics
from lighteval_batch.tasks.custom.yaml_task import load_yaml_tasks
from lighteval_batch.tasks.data.files import is_data_file
from lighteval_batch.tasks.task_config import LightevalTaskConfig


class Custom(NamedTuple):
    """What `custom_tasks` defines: tasks by name, and metrics that any task can name."""

    tasks: dict[str, LightevalTaskConfig]
    metrics: list[Metric]


def load_custom(locations: Sequence[str]) -> Custom:
    """Returns the tasks and metrics that these files, folders and modules define."""
    sources = list(_sources(locations))
    metrics = own_metrics(
        (file, _as_native(metric))
        for file, module in sources
        for metric in as_list(getattr(module, "METRICS_TABLE", None))
    )
    tasks: dict[str, LightevalTaskConfig] = {}
    origins: dict[str, Path] = {}
    for file, module in sources:
        configs = (
            getattr(module, "TASKS_TABLE", ())
            if module
            else load_yaml_tasks(file, required=file in map(Path, locations), own=metrics)
        )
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
    return Custom(tasks, metrics)


def _sources(locations: Sequence[str]) -> Iterator[tuple[Path, ModuleType | None]]:
    """Yields each file with its module, which a YAML file has not."""
    named = [Path(location) for location in locations if not location.startswith(IMPORTED)]
    files = dict.fromkeys(file for location in named for file in task_files(location))
    for folder in dict.fromkeys(file.parent for file in files if file.suffix.lower() == ".py"):
        offer_helpers(folder)
    for file in files:
        module = _run(file) if file.suffix.lower() == ".py" else None
        if module and file in named and not _has_table(module):
            raise InputError(
                f"{file} has no TASKS_TABLE. List its tasks there, or its metrics in METRICS_TABLE."
            )
        yield file, module
    for name in (place.removeprefix(IMPORTED) for place in locations if place.startswith(IMPORTED)):
        module = sys.modules.get(name)
        if not _has_table(module):
            raise InputError(f"No imported module {name} has a TASKS_TABLE.")
        yield Path(getattr(module, "__file__", None) or name).absolute(), module


def _has_table(module: ModuleType | None) -> bool:
    return hasattr(module, "TASKS_TABLE") or hasattr(module, "METRICS_TABLE")


def _as_native(item: Any) -> Any:
    """Converts a task or a metric that is written for lighteval."""
    if not any(kind.__module__.startswith("lighteval.") for kind in type(item).__mro__):
        return item
    from lighteval_batch.tasks.bridges.lighteval_task import bridged, converted

    return bridged(item) if hasattr(item, "metric_name") else converted(item, item.name)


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
    if config.extract is not None:
        if SamplingMethod.GENERATIVE not in config.methods:
            raise InputError(f"{where} sets extract, and none of its metrics reads a reply.")
        try:
            AnswerPattern(config.extract)
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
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


def _run(file: Path) -> ModuleType:
    """Runs a Python file as a new module."""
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
    return module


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
