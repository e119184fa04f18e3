"""One lm-eval task before its data is read, and how it becomes lm-eval's task object."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import datasets
from lm_eval import utils
from lm_eval.api.task import ConfigurableTask
from lm_eval.tasks._yaml_loader import load_yaml

from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.task_entries import TaskEntry
from lighteval_batch.errors import InputError
from lighteval_batch.tasks.bridges import HAS_MEDIA, RUNS_CODE, refusing
from lighteval_batch.tasks.bridges.lm_eval_files import (
    FILE_FORMATS,
    INSTALLED,
    code_files,
    data_files,
    located_data,
)
from lighteval_batch.tasks.bridges.lm_eval_rows import may_shuffle, processed_afresh
from lighteval_batch.tasks.data.sources import Repository, Sources

if TYPE_CHECKING:
    from lighteval_batch.tasks.task import Task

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
        return not self.file.is_relative_to(INSTALLED)

    def with_shots(self, asked: int | None) -> Self:
        """lm-eval gives none to a task that is written for none."""
        config = (self.written or {}) | self.settings
        own = config.get("num_fewshot")
        takes_none = own == 0 or config.get("output_type") == "loglikelihood_rolling"
        return replace(self, shots=0 if takes_none else int(own or 0) if asked is None else asked)

    def config(self) -> dict[str, Any]:
        """This imports the functions that it names."""
        self._refuse((self.written or {}) | self.settings)
        with refusing("Its functions cannot be imported"):
            config = (load_yaml(self.file) if self.written else {}) | self.settings
        config = {k: v for k, v in config.items() if k not in ("tag", "group", "task_list")}
        if self.is_own:
            config |= located_data(config, self.file)
        metadata = config.get("metadata")
        metadata = metadata if isinstance(metadata, dict) else {}
        return config | {"task": self.name, "num_fewshot": self.shots, "metadata": metadata}

    def load(self, entry: TaskEntry, sources: Sources, manifest: Manifest) -> "Task":
        from lighteval_batch.tasks.bridges.lm_eval_task import load_task

        return load_task(self, entry, sources, manifest)

    def instantiate(self, sources: Sources, revision: str | None) -> tuple[Any, str | None]:
        """lm-eval's task, and the commit of its dataset."""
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
        is_fresh = self.is_own or shuffles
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
        metrics = {str(own.get("metric")) for own in config.get("metric_list") or ()}
        if metrics == {"bypass"}:
            raise InputError("It has no metric: lm-eval only writes its answers out.")
