"""The built-in tasks. A benchmark's prompt is part of its definition, and is kept to the letter.

Each module lists its tasks in TASKS_TABLE. One with too many to list also has `task_named`.
"""

import pkgutil
from collections.abc import Collection
from importlib import import_module

from lighteval_batch.tasks.task_config import LightevalTaskConfig


def built_in_tasks(names: Collection[str] = ()) -> dict[str, LightevalTaskConfig]:
    """Returns the built-in tasks by name.

    Given names, it imports only the modules that those start with, which is quicker.
    """
    found = [module.name for module in pkgutil.iter_modules(__path__)]
    wanted = [name for name in found if not names or any(n.startswith(name) for n in names)]
    configs: list[LightevalTaskConfig] = []
    for module in (import_module(f"{__name__}.{name}") for name in wanted):
        configs += getattr(module, "TASKS_TABLE", ())
        if hasattr(module, "task_named"):
            configs += filter(None, map(module.task_named, names))
    return {config.name: config for config in configs}
