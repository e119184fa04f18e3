"""Turns a user's objects into bytes for a child process that has not run the user's files.

The bytes only ever go down a pipe: nothing pickled is stored.
"""

import io
import os
import sys
import threading
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from types import ModuleType
from typing import Any, override

import cloudpickle

_CACHED_FUNCTION = type(cache(abs))
_LOCK_MAKERS = {type(make()): make for make in (threading.Lock, threading.RLock)}


def pickled(values: Iterable[object]) -> list[bytes]:
    """Pickles each value, with the code of whatever a child could not import."""
    known = cloudpickle.list_registry_pickle_by_value()
    modules = [module for module in _unimportable_modules() if module.__name__ not in known]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return [dumps(value) for value in values]
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def dumps(value: object) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


def _unimportable_modules() -> list[ModuleType]:
    """Lists the modules that were loaded by path, or are still running as a script is."""
    folders, modules = set(map(os.path.abspath, sys.path)), []
    for name, module in list(sys.modules.items()):
        if "." in name or type(module) is not ModuleType or module.__name__ != name:
            continue
        folder, file = os.path.split(vars(module).get("__file__") or "")
        is_by_path = file != f"{name}.py" or os.path.abspath(folder) not in folders
        is_running = getattr(module.__spec__, "_initializing", False)
        if file.endswith(".py") and "__path__" not in vars(module) and (is_by_path or is_running):
            modules.append(module)
    return modules


class _Pickler(cloudpickle.Pickler):
    """A pickler that also takes locks and cached functions. The child gets new ones."""

    @override
    def reducer_override(self, value: Any) -> Any:
        if make := _LOCK_MAKERS.get(type(value)):
            return make, ()
        if type(value) is _CACHED_FUNCTION and _is_sent_whole(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _is_sent_whole(function: Any) -> bool:
    by_value = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    return "<" in function.__qualname__ or function.__module__ in by_value


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    return lru_cache(**parameters)(function)
