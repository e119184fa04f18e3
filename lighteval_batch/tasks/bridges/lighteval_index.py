"""Finds a task among lighteval's modules by their text: importing some starts a download."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection
from fnmatch import fnmatchcase
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import lighteval

from lighteval_batch.config.task_entries import LIGHTEVAL
from lighteval_batch.errors import InputError, describe, some, suggestion
from lighteval_batch.tasks.bridges import HAS_MEDIA, HAS_TURNS, refusing
from lighteval_batch.tasks.task_config import LightevalTaskConfig

logger = logging.getLogger(__name__)

DOWNLOADING = {"french", "ifbench", "ifeval", "mix_eval", "mt_bench", "tiny_benchmarks"}
_REFUSED = {"mmmu_pro": HAS_MEDIA, "mt_bench": HAS_TURNS}  # before anything is downloaded
_MODULES = "tasks/tasks/*.py", "tasks/tasks/*/main.py", "tasks/multilingual/tasks/*.py"
_NAMING = re.compile(r'\b(?:task_)?name ?= ?(f?"[^,\n]*)')
_LITERAL = re.compile(r'"([^"\n]*)"( \+)?')
_FIELD = re.compile(r"\{[^}]*\}")


@cache
def name_patterns() -> dict[str, set[str]]:
    """Returns, for each of lighteval's task modules, globs that cover the names of its tasks."""
    root, patterns = Path(lighteval.__file__).parent, {}
    for file in (file for pattern in _MODULES for file in sorted(root.glob(pattern))):
        module = ".".join(file.relative_to(root.parent).with_suffix("").parts)
        literals = _LITERAL.findall("\n".join(_NAMING.findall(file.read_text("utf-8"))))
        patterns[module] = {
            _FIELD.sub("*", text) + ("*" if more else "") for text, more in literals
        }
    return patterns


@cache
def module_tasks(module: str) -> dict[str, Any]:
    """Imports a module of lighteval, and returns its configs by the names that they have here."""
    for part in _REFUSED.keys() & module.split("."):
        raise InputError(_REFUSED[part])
    with refusing(f"{module} cannot be imported"):
        table = getattr(import_module(module), "TASKS_TABLE", ())
    return {LIGHTEVAL + config.name: config for config in table}


def lighteval_tasks(names: Collection[str]) -> dict[str, LightevalTaskConfig]:
    """Returns the named tasks of lighteval, and the members of the named groups."""
    found: dict[str, Any] = {}
    for name in names:
        found |= _named(name)
    return _converted(found)


def listed_tasks() -> dict[str, LightevalTaskConfig]:
    found: dict[str, Any] = {}
    left_out = defaultdict(list)
    for module in name_patterns():
        try:
            if DOWNLOADING.intersection(module.split(".")):
                raise InputError("It goes online when it is imported.")
            found = module_tasks(module) | found
        except InputError as error:
            name = module.removesuffix(".main").rpartition(".")[2]
            left_out[describe(error.__cause__ or error)].append(name)
    for reason, names in left_out.items():
        logger.warning("Not listed: %s. %s", some(names), reason)
    return _converted(found)


def _named(name: str) -> dict[str, Any]:
    nearby: dict[str, Any] = {}
    errors = []
    for module in _modules_of(name):
        try:
            nearby = module_tasks(module) | nearby
        except InputError as error:
            errors.append(error)
    found = {task: nearby[task] for task in nearby if name in (task, task.partition(":")[0])}
    if errors and name not in found:  # a group would lack that module's tasks
        raise InputError(f"{name}: {errors[0]}") from errors[0]
    if not found:
        spelt = (LIGHTEVAL + glob for globs in name_patterns().values() for glob in globs)
        near = {*nearby, *(glob for glob in spelt if "*" not in glob.removesuffix(":*"))}
        raise InputError(f"lighteval has no task {name!r}. {suggestion(name, near)}")
    return found


def _converted(configs: dict[str, Any]) -> dict[str, LightevalTaskConfig]:
    from lighteval_batch.tasks.bridges.lighteval_task import converted

    return {name: converted(config, name) for name, config in configs.items()}


def _modules_of(name: str) -> list[str]:
    name = name.removeprefix(LIGHTEVAL)
    return [
        module
        for module, globs in name_patterns().items()
        if any(
            fnmatchcase(name, pattern)
            for glob in globs
            for pattern in (glob, glob.partition(":")[0])
        )
    ]
