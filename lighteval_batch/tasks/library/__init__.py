"""The built-in tasks. A benchmark's prompt is part of its definition, and is kept to the letter.

Each module lists its tasks in TASKS_TABLE.
"""

import pkgutil
from collections.abc import Iterable
from importlib import import_module

from lighteval_batch.tasks.task_config import LightevalTaskConfig


def built_in_tasks(names: Iterable[str] | None = None) -> dict[str, LightevalTaskConfig]:
    """Given names, only the tasks of the modules that those start with, which is quicker."""
    modules = [module.name for module in pkgutil.iter_modules(__path__)]
    if names is not None:
        modules = sorted(
            {module for name in names for module in modules if name.startswith(module)}
        )
    tables = (getattr(import_module(f"{__name__}.{name}"), "TASKS_TABLE", ()) for name in modules)
    return {config.name: config for table in tables for config in table}
