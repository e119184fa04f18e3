"""Checks of a metric's settings."""

from collections.abc import Collection
from typing import Any

from lighteval_batch.errors import InputError


def one_of(name: str, value: Any, allowed: Collection[Any]) -> Any:
    if value not in allowed:
        raise InputError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")
    return value


def check_count(name: str, value: Any) -> None:
    if type(value) is not int or value < 1:
        raise InputError(f"{name} must be a whole number above 0, not {value!r}.")
