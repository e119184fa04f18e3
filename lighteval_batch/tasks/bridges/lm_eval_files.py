"""The files on a disk that an lm-eval YAML names."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lm_eval
import yaml
from lm_eval.tasks._yaml_loader import load_yaml

from lighteval_batch.config.parsing.text import is_url
from lighteval_batch.errors import InputError
from lighteval_batch.samples import as_list
from lighteval_batch.tasks.bridges import found_above
from lighteval_batch.tasks.data.files import is_data_file

INSTALLED = Path(lm_eval.__file__).parent
FILE_FORMATS = "json", "csv", "parquet", "text", "arrow"  # in place of a dataset's id


def located_data(config: dict[str, Any], file: Path) -> dict[str, Any]:
    """The keys that name data, with whole paths."""
    path, arguments = config.get("dataset_path") or "", config.get("dataset_kwargs") or {}
    if path in FILE_FORMATS:
        # With both, the files' names start at the folder.
        key = next((key for key in ("data_dir", "data_files") if arguments.get(key)), None)
        return {"dataset_kwargs": arguments | {key: _located(arguments[key], file)}} if key else {}
    # A bare name is usually an old Hub id, and a folder of tasks may be named after it.
    beside = (file.parent / path).rglob("*") if path and "/" not in path else ()
    is_local = "/" in path or any(is_data_file(own.name) for own in beside)
    return {"dataset_path": found_above(path, file) or path} if is_local else {}


def _located(places: Any, file: Path) -> Any:
    if isinstance(places, dict):
        return {split: _located(own, file) for split, own in places.items()}
    if isinstance(places, list):
        return [_located(own, file) for own in places]
    if found := places if is_url(places) else found_above(places, file, as_glob=True):
        return found
    raise InputError(f"The data {places} is neither beside {file} nor above it.")


def data_files(config: dict[str, Any]) -> Iterator[Path]:
    """The files and folders of a config whose data is located."""
    arguments = config.get("dataset_kwargs") or {}
    files = arguments.get("data_files")
    places = [glob.escape(config.get("dataset_path") or ""), arguments.get("data_dir")]
    places += files.values() if isinstance(files, dict) else [files]
    for place in (own for several in places for own in as_list(several) if os.path.isabs(own)):
        yield from map(Path, glob.glob(place))


def code_files(file: Path) -> Iterator[Path]:
    """It, the YAML that it includes, and the modules beside those whose functions they name."""
    yield file
    for event in yaml.parse(file.read_bytes(), Loader=yaml.CSafeLoader):
        if isinstance(event, yaml.ScalarEvent) and event.tag == "!function":
            module = file.parent / f"{event.value.rpartition('.')[0].replace('.', '/')}.py"
            if module.exists():
                yield module
    for included in as_list(load_yaml(file, resolve_func=False, recursive=False).get("include")):
        yield from code_files(Path(os.path.normpath(file.parent / included)))
