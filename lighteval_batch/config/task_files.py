"""The files that `custom_tasks` names, told apart without running any."""

import contextlib
import importlib.util
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from lighteval_batch.config.parsing.text import read_text
from lighteval_batch.config.task_entries import IMPORTED
from lighteval_batch.errors import InputError

_YAML = (".yaml", ".yml")
_TABLE = re.compile(rb"(TASKS|METRICS)_TABLE")
_NATIVE_KEYS = {"name", "dataset", "prompt", "models", "model_parameters"}
_LM_EVAL_KEYS = {
    *("task", "group", "include", "dataset_path", "output_type", "doc_to_text"),
    *("metric_list", "filter_list", "generation_kwargs"),
}


def task_files(location: Path) -> list[Path]:
    """Lists the files at a location that define tasks in this project's way or lighteval's."""
    if not location.exists():
        raise InputError(f"custom_tasks: {location} does not exist. Check the path.")
    is_folder = location.is_dir()
    files = sorted(location.glob("[!._]*")) if is_folder else [location]
    files = [file for file in files if file.suffix.lower() in (".py", *_YAML)]
    if not (files or is_folder):
        raise InputError(f"custom_tasks: {location} must be a YAML or Python file, or a folder.")
    native = [file for file in files if not _is_lm_evals(file)]
    # Beside lm-eval's YAML lie its functions, and often the script that wrote it.
    scripts = [f for f in native if f.suffix == ".py" and not _TABLE.search(f.read_bytes())]
    if scripts and is_folder and any(map(_is_lm_evals, _walk(str(location)))):
        return [file for file in native if file not in scripts]
    return native


def lm_eval_files(locations: Sequence[str]) -> list[Path]:
    """Lists lm-eval's YAML at these locations and, as lm-eval does, in the folders below."""
    files = (file for place in locations if not place.startswith(IMPORTED) for file in _walk(place))
    return sorted(filter(_is_lm_evals, set(files)))


def _walk(location: str) -> Iterator[Path]:
    if os.path.isfile(location):
        yield Path(location)
    for folder, below, names in os.walk(location):
        below[:] = [name for name in below if not name.startswith(".")]
        yield from (Path(folder, name) for name in names)


def _is_lm_evals(file: Path) -> bool:
    if file.suffix.lower() not in _YAML:
        return False
    depth, keys_and_values = 0, []
    with contextlib.suppress(yaml.YAMLError, InputError):  # whoever loads it names the fault
        for event in yaml.parse(read_text(file), Loader=yaml.CSafeLoader):
            if depth == 1 and isinstance(event, yaml.NodeEvent):
                keys_and_values.append(getattr(event, "value", None))
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
    keys = set(keys_and_values[::2])
    return bool(keys & _LM_EVAL_KEYS) and not keys & _NATIVE_KEYS


def tasks_location(path_or_module: str | os.PathLike[str]) -> str | None:
    """Returns the path of custom tasks that lighteval's users may name as a module."""
    name = os.fspath(path_or_module)
    if name == "lighteval.tasks.multilingual.tasks":
        return None  # those that are here are built in
    is_module = all(map(str.isidentifier, name.split("."))) and not name.endswith((".py", *_YAML))
    if os.path.exists(name) or not is_module:
        return name
    try:
        spec = importlib.util.find_spec(name)
    except ImportError:
        return name
    return spec.origin if spec else name
