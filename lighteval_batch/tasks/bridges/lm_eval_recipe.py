"""One lm-eval task before its data is read, and how it becomes lm-eval's task object."""

import functools
import glob
import os
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from lm_eval import utils
from lm_eval.api.task import ConfigurableTask
from lm_eval.tasks._yaml_loader import load_yaml

from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.task_entries import TaskEntry
from lighteval_batch.config.text import is_url
from lighteval_batch.errors import InputError
from lighteval_batch.samples import as_list
from lighteval_batch.tasks.bridges import HAS_MEDIA, RUNS_CODE, found_above, refusing
from lighteval_batch.tasks.sources import Repository, Sources

if TYPE_CHECKING:
    from lighteval_batch.tasks.task import Task

_INSTALLED = Path(utils.__file__).parent
_FILE_FORMATS = "json", "csv", "parquet", "text", "arrow"  # in place of a dataset's id

# lm-eval compiles a template again for every row and shot, which is most of its planning time.
utils.env.from_string = functools.lru_cache(maxsize=1024)(utils.env.from_string)


@dataclass(frozen=True)
class Recipe:
    name: str
    file: Path
    written: dict[str, Any] | None  # its file, with no function imported; None inside a group's
    settings: dict[str, Any]  # from its groups
    groups: dict[str, list[Any]] = field(default_factory=dict)  # and the metrics they average
    is_member: bool = False
    shots: int = 0

    @property
    def is_own(self) -> bool:
        return not self.file.is_relative_to(_INSTALLED)

    def with_shots(self, asked: int | None) -> Self:
        """lm-eval gives none to a task that is written for none."""
        config = (self.written or {}) | self.settings
        own = config.get("num_fewshot")
        takes_none = own == 0 or config.get("output_type") == "loglikelihood_rolling"
        return replace(self, shots=0 if takes_none else (own or 0) if asked is None else asked)

    def config(self) -> dict[str, Any]:
        """This imports the functions that it names."""
        self._refuse((self.written or {}) | self.settings)
        with refusing("Its functions cannot be imported"):
            config = (load_yaml(self.file) if self.written else {}) | self.settings
        config = {k: v for k, v in config.items() if k not in ("tag", "group", "task_list")}
        if self.is_own:
            config |= self._located_data(config)
        if config.get("process_docs"):
            config["process_docs"] = _repeatable(config["process_docs"])
        metadata = config.get("metadata")
        metadata = metadata if isinstance(metadata, dict) else {}
        return config | {"task": self.name, "num_fewshot": self.shots, "metadata": metadata}

    def load(self, entry: TaskEntry, sources: Sources, manifest: Manifest) -> "Task":
        from lighteval_batch.tasks.bridges.lm_eval_task import load_task

        return load_task(self, entry, sources, manifest)

    def instantiate(self, sources: Sources, revision: str | None) -> tuple[Any, str | None]:
        """lm-eval's task, and the commit of its dataset."""
        config, shots, commits = self.config(), self.shots, list[str | None]()

        class Located(ConfigurableTask):
            def download(self, dataset_kwargs: dict[str, Any] | None = None, **_: Any) -> None:
                path, arguments = self.DATASET_PATH, dict(dataset_kwargs or {})  # type: ignore[has-type]
                if path and path not in _FILE_FORMATS and not self.config.custom_dataset:
                    source = sources.open(path, revision or arguments.get("revision"))
                    if not isinstance(source, Repository):
                        raise InputError("dataset_path names a file. That belongs in data_files.")
                    self.DATASET_PATH, arguments["revision"] = source.path, source.commit
                    commits.append(source.commit)
                super().download(arguments)

            def fewshot_docs(self) -> Any:
                return super().fewshot_docs() if shots else []  # a train split may be large

        kind = config.get("class", ConfigurableTask)
        if kind is ConfigurableTask:
            kind = Located
        elif issubclass(kind, ConfigurableTask):
            kind = type(kind.__name__, (kind, Located), {})
        takes_config = "config" in kind.__init__.__code__.co_varnames
        return kind(config=config) if takes_config else kind(), next(iter(commits), None)

    def local_files(self) -> Iterator[Path]:
        """The YAML that it includes, and the data that it reads from a disk."""
        config, files = self.config(), [self.file]
        for file in files:
            own = load_yaml(file, resolve_func=False, recursive=False)
            files += [Path(os.path.normpath(file.parent / f)) for f in as_list(own.get("include"))]
        yield from (file for file in files if not file.is_relative_to(_INSTALLED))
        data = (config.get("dataset_kwargs") or {}).get("data_files")
        places = [
            config.get("dataset_path"),
            *(data.values() if isinstance(data, dict) else [data]),
        ]
        for place in (own for several in places for own in as_list(several) if os.path.isabs(own)):
            yield from map(Path, glob.glob(place))

    def _located_data(self, config: dict[str, Any]) -> dict[str, Any]:
        path, arguments = config.get("dataset_path") or "", config.get("dataset_kwargs") or {}
        if path in _FILE_FORMATS and "data_files" in arguments:
            return {
                "dataset_kwargs": arguments | {"data_files": self._located(arguments["data_files"])}
            }
        # A bare name is an old Hub id, also where a folder of tasks is named after it.
        return {"dataset_path": found_above(path, self.file) or path} if "/" in path else {}

    def _located(self, files: Any) -> Any:
        if isinstance(files, dict):
            return {split: self._located(own) for split, own in files.items()}
        if isinstance(files, list):
            return list(map(self._located, files))
        if found := files if is_url(files) else found_above(files, self.file):
            return found
        raise InputError(f"The data file {files} is neither beside {self.file} nor above it.")

    @staticmethod
    def _refuse(config: dict[str, Any]) -> None:
        if config.get("doc_to_image") or config.get("doc_to_audio"):
            raise InputError(HAS_MEDIA)
        if config.get("unsafe_code"):
            raise InputError(RUNS_CODE)
        metrics = {str(own.get("metric")) for own in config.get("metric_list") or ()}
        if metrics == {"bypass"}:
            raise InputError("It has no metric: lm-eval only writes its answers out.")


def _repeatable(process_docs: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """GPQA's shuffles with a generator of its module, which only a cold `datasets` cache moves."""

    def process(rows: Any) -> Any:
        values = getattr(process_docs, "__globals__", {}).values()
        states = {own: own.getstate() for own in values if isinstance(own, random.Random)}
        processed = process_docs(rows)
        for generator, state in states.items():
            generator.setstate(state)
        return processed

    return process
