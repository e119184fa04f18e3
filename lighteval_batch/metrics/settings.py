"""Checks of a metric's settings."""

import inspect
from collections.abc import Collection
from typing import Any

from lighteval_batch.errors import InputError


def one_of(name: str, value: Any, allowed: Collection[Any]) -> Any:
    if value not in tuple(allowed):
        raise InputError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")
    return value


def check_function(name: str, value: Any, arguments: int = 1) -> None:
    try:
        inspect.signature(value).bind(*range(arguments))
    except ValueError:  # built in, like max, and without a signature
        pass
    except TypeError:
        count = "one argument" if arguments == 1 else f"{arguments} arguments"
        raise InputError(f"{name} must be a function of {count}, not {value!r}.") from None
    if check_installed := getattr(value, "check_installed", None):
        check_installed()


def check_count(name: str, value: Any) -> None:
    if type(value) is not int or value < 1:
        raise InputError(f"{name} must be a whole number above 0, not {value!r}.")
