"""An lm-eval task before its data is read: its config, its files, and lm-eval's object for it."""

import contextlib
import functools
import glob
import os
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import datasets
import lm_eval
import yaml
from lm_eval import utils
from lm_eval.api.task import ConfigurableTask
from lm_eval.tasks._yaml_loader import load_yaml

from lighteval_batch.config.parsing.text import is_url
from lighteval_batch.errors import InputError
from lighteval_batch.samples import as_list
from lighteval_batch.tasks.bridges import HAS_MEDIA, RUNS_CODE, found_above, refusing
from lighteval_batch.tasks.data.files import is_data_file
from lighteval_batch.tasks.data.sources import Repository, Sources

# lm-eval compiles a template again for every row and shot, which is most of its planning time.
utils.env.from_string = functools.lru_cache(maxsize=1024)(utils.env.from_string)


@dataclass(frozen=True)
class Recipe:
    """One lm-eval task as its YAML and its groups define it."""

    name: str
    file: Path
    written: dict[str, Any] | None  # its file, with no function imported; None inside a group's
    settings: dict[str, Any]  # from its groups
    groups: dict[str, list[Any]] = field(default_factory=dict)  # and the metrics they average
    is_member: bool = False
    shots: int = 0
    adds_gold_bits: bool = False  # beside its own metrics, for a suite

    @property
    def is_users(self) -> bool:
        return not self.file.is_relative_to(INSTALLED)

    def with_shots(self, asked: int | None) -> Self:
        """Returns a copy with its number of shots: none, if the task is written for none."""
        config = (self.written or {}) | self.settings
        written = config.get("num_fewshot")
        takes_none = written == 0 or config.get("output_type") == "loglikelihood_rolling"
        return replace(
            self, shots=0 if takes_none else int(written or 0) if asked is None else asked
        )

    def config(self) -> dict[str, Any]:
        """Returns the config for lm-eval, which imports the functions that it names."""
        self._refuse((self.written or {}) | self.settings)
        with refusing("Its functions cannot be imported"):
            config = (load_yaml(self.file) if self.written else {}) | self.settings
        config = {k: v for k, v in config.items() if k not in ("tag", "group", "task_list")}
        if self.is_users:
            config |= located_data(config, self.file)
        metadata = config.get("metadata")
        metadata = metadata if isinstance(metadata, dict) else {}
        return config | {"task": self.name, "num_fewshot": self.shots, "metadata": metadata}

    def instantiate(self, sources: Sources, revision: str | None) -> tuple[Any, str | None]:
        """Builds lm-eval's task object, and returns it with the commit of its dataset."""
        config, shots, commits = self.config(), self.shots, list[str | None]()
        shuffles = may_shuffle(config)

        class Located(ConfigurableTask):
            def download(self, dataset_kwargs: dict[str, Any] | None = None, **_: Any) -> None:
                path, arguments = self.DATASET_PATH, dict(dataset_kwargs or {})  # type: ignore[has-type]
                if path and path not in FILE_FORMATS and not self.config.custom_dataset:
                    source = sources.open(path, revision or arguments.get("revision"))
                    if not isinstance(source, Repository):
                        raise InputError("dataset_path names a file. That belongs in data_files.")
                    self.DATASET_PATH, arguments["revision"] = source.path, source.commit
                    commits.append(source.commit)
                    if tables := source.archived(self.DATASET_NAME):
                        splits = {k: datasets.Dataset.from_list([*tables[k]]) for k in tables}
                        self.dataset = datasets.DatasetDict(splits)
                        return
                super().download(arguments)

            def fewshot_docs(self) -> Any:
                # A train split may be large, but shuffling it decides how the samples are shuffled.
                rows = super().fewshot_docs() if shots or shuffles else []
                return rows if shots else []

        kind = config.get("class", ConfigurableTask)
        if kind is ConfigurableTask:
            kind = Located
        elif issubclass(kind, ConfigurableTask):
            kind = type(kind.__name__, (kind, Located), {})
        takes_config = "config" in kind.__init__.__code__.co_varnames
        is_fresh = self.is_users or shuffles
        with processed_afresh(config) if is_fresh else contextlib.nullcontext(config) as config:
            task = kind(config=config) if takes_config else kind()
        return task, next(iter(commits), None)

    def local_files(self) -> Iterator[Path]:
        yield from (file for file in code_files(self.file) if not file.is_relative_to(INSTALLED))
        yield from data_files(self.config())

    @staticmethod
    def _refuse(config: dict[str, Any]) -> None:
        if config.get("doc_to_image") or config.get("doc_to_audio"):
            raise InputError(HAS_MEDIA)
        if config.get("unsafe_code"):
            raise InputError(RUNS_CODE)
        metrics = {str(listed.get("metric")) for listed in config.get("metric_list") or ()}
        if metrics == {"bypass"}:
            raise InputError("It has no metric: lm-eval only writes its answers out.")


INSTALLED = Path(lm_eval.__file__).parent
FILE_FORMATS = "json", "csv", "parquet", "text", "arrow"  # in place of a dataset's id


def located_data(config: dict[str, Any], file: Path) -> dict[str, Any]:
    """Returns the keys of a config that name data, with their paths made absolute."""
    path, arguments = config.get("dataset_path") or "", config.get("dataset_kwargs") or {}
    if path in FILE_FORMATS:
        # With both, the files' names start at the folder.
        key = next((key for key in ("data_dir", "data_files") if arguments.get(key)), None)
        return {"dataset_kwargs": arguments | {key: _located(arguments[key], file)}} if key else {}
    # A bare name is usually an old Hub id, and a folder of tasks may be named after it.
    beside = (file.parent / path).rglob("*") if path and "/" not in path else ()
    is_local = "/" in path or any(is_data_file(neighbour.name) for neighbour in beside)
    return {"dataset_path": found_above(path, file) or path} if is_local else {}


def _located(places: Any, file: Path) -> Any:
    if isinstance(places, dict):
        return {split: _located(place, file) for split, place in places.items()}
    if isinstance(places, list):
        return [_located(place, file) for place in places]
    if found := places if is_url(places) else found_above(places, file, as_glob=True):
        return found
    raise InputError(f"The data {places} is neither beside {file} nor above it.")


def data_files(config: dict[str, Any]) -> Iterator[Path]:
    """Yields the files and folders of a config whose data is located."""
    arguments = config.get("dataset_kwargs") or {}
    files = arguments.get("data_files")
    places = [glob.escape(config.get("dataset_path") or ""), arguments.get("data_dir")]
    places += files.values() if isinstance(files, dict) else [files]
    for place in (path for several in places for path in as_list(several) if os.path.isabs(path)):
        yield from map(Path, glob.glob(place))


def code_files(file: Path) -> Iterator[Path]:
    """Yields a YAML file, those that it includes, and the modules whose functions they name."""
    yield file
    for event in yaml.parse(file.read_bytes(), Loader=yaml.CSafeLoader):
        if isinstance(event, yaml.ScalarEvent) and event.tag == "!function":
            module = file.parent / f"{event.value.rpartition('.')[0].replace('.', '/')}.py"
            if module.exists():
                yield module
    for included in as_list(load_yaml(file, resolve_func=False, recursive=False).get("include")):
        yield from code_files(Path(os.path.normpath(file.parent / included)))


type Process = Callable[[Any], Any]
_DRAWS = re.compile(rb"random|shuffle")


def may_shuffle(config: dict[str, Any]) -> bool:
    """Tells whether the modules that process a task's rows may draw random numbers."""
    functions = (
        section.get("process_docs") for section in (config, config.get("fewshot_config") or {})
    )
    files = (_globals_of(function).get("__file__") for function in functions)
    return any(_DRAWS.search(Path(file).read_bytes()) for file in files if file)


@contextlib.contextmanager
def processed_afresh(config: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Gives a config whose rows come out the same with a cold and a warm `datasets` cache.

    That cache misses an edit of a helper function, and a hit draws no random numbers.
    """
    afterwards = contextlib.ExitStack()
    once = functools.cache(lambda function: _as_if_cached(function, afterwards))

    def wrapped(section: dict[str, Any]) -> dict[str, Any]:
        return (
            section | {"process_docs": once(section["process_docs"])}
            if section.get("process_docs")
            else section
        )

    if shots := config.get("fewshot_config"):
        config = config | {"fewshot_config": wrapped(shots)}
    with afterwards:
        if datasets.is_caching_enabled():
            afterwards.callback(datasets.enable_caching)
        datasets.disable_caching()
        yield wrapped(config)


def _as_if_cached(process_docs: Process, afterwards: contextlib.ExitStack) -> Process:
    """Wraps `process_docs` so that it gives the same rows each time.

    lm-eval may process a split twice. With its warm cache, a mapped one comes out the same.
    """
    # GPQA's has a generator in its module, which the next task would find moved.
    values = _globals_of(process_docs).values()
    states = {value: value.getstate() for value in values if isinstance(value, random.Random)}
    mapped: list[tuple[Any, Any]] = []

    @afterwards.callback
    def rewind() -> None:
        for generator, state in states.items():
            generator.setstate(state)

    def process(rows: Any) -> Any:
        for _, earlier in (pair for pair in mapped if pair[0] is rows):
            return earlier
        processed = process_docs(rows)
        if getattr(processed, "cache_files", []) not in ([], getattr(rows, "cache_files", [])):
            mapped.append((rows, processed))
            rewind()
        return processed

    return process


def _globals_of(function: Any) -> dict[str, Any]:
    return getattr(getattr(function, "func", function), "__globals__", {})
