"""Applies a command line's `--set key.path=value` to a manifest that is not yet validated."""

from pathlib import Path
from typing import Any

from lighteval_batch.config.parsing.model_args import SURROGATE, expand_model_args
from lighteval_batch.config.parsing.text import MAX_DEPTH, Text
from lighteval_batch.config.parsing.yaml_files import parse_yaml
from lighteval_batch.config.task_entries import expand_task_entries
from lighteval_batch.errors import InputError

# Keys whose short forms must be spelt out before a path can lead into them.
_LONG_FORMS = {"model_args": expand_model_args, "tasks": expand_task_entries}


def apply_override(manifest: dict[str, Any], override: str) -> None:
    """Sets one value in the manifest's mapping.

    Paths on a command line are relative to the working directory.
    """
    path, equals, source = override.partition("=")
    where = f"--set {path}"
    if not equals or not path:
        raise InputError(f"{where}: Write it as key.path=value, like --set max_samples=10.")
    if SURROGATE.search(override):
        raise InputError(f"--set {path!a}: It is not UTF-8 text.")
    if path.count(".") >= MAX_DEPTH:
        raise InputError(f"{where[:80]}: It is nested deeper than the limit of {MAX_DEPTH} levels.")
    value = (
        parse_yaml(source, where, Path.cwd())
        if source.startswith(("[", "{", '"', "'")) or source in ("", "null")
        else Text.at(source, where, Path.cwd())
    )
    *parents, last = path.split(".")
    container: Any = manifest
    for name in parents:
        key: Any = _key(container, name, where)
        child = container[key] if isinstance(container, list) else container.get(key)
        if child is None:
            child = {}
        container[key] = _LONG_FORMS[name](child) if name in _LONG_FORMS else child
        container = container[key]
    container[_key(container, last, where)] = value


def _key(container: object, name: str, where: str) -> int | str:
    if isinstance(container, dict):
        return Text.at(name, where, Path.cwd())
    if not isinstance(container, list):
        raise InputError(f"{where}: {name!r} is inside a value that has no keys.")
    if name not in map(str, range(len(container))):
        raise InputError(f"{where}: {name!r} must be a list index below {len(container)}.")
    return int(name)
