"""Loads the user's own tasks from YAML and Python files."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from lighteval_batch.config.parsing.text import Text, absolute
from lighteval_batch.config.task_entries import IMPORTED, FewShotSelection
from lighteval_batch.config.task_files import task_files
from lighteval_batch.errors import InputError, suggestion
from lighteval_batch.metrics.metric import Metric
from lighteval_batch.tasks.bridges import found_above
from lighteval_batch.tasks.custom.python_task import load_python_tasks, offer_helpers
from lighteval_batch.tasks.custom.yaml_task import load_yaml_tasks
from lighteval_batch.tasks.data.files import is_data_file
from lighteval_batch.tasks.task_config import LightevalTaskConfig


def load_custom_tasks(locations: Sequence[str]) -> dict[str, LightevalTaskConfig]:
    tasks: dict[str, LightevalTaskConfig] = {}
    origins: dict[str, Path] = {}
    for file, configs in _tables(locations):
        for config in map(_own_kind, configs):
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


def _own_kind(config: Any) -> Any:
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
    """Paths are relative to the task's file. Anything else is a Hub id."""
    path = absolute(Text.at(dataset, str(file), file.parent))
    is_path = is_data_file(dataset) or dataset.startswith((".", "~")) or Path(path).exists()
    return path if is_path else dataset
