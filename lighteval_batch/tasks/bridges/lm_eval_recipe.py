"""One lm-eval task before its data is read, and how it becomes lm-eval's task object."""

import functools
import glob
import os
from collections.abc import Iterator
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
from lighteval_batch.tasks.bridges import HAS_MEDIA, RUNS_CODE, refusing
from lighteval_batch.tasks.sources import Repository, Sources

if TYPE_CHECKING:
    from lighteval_batch.tasks.task import Task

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
        metadata, arguments = config.get("metadata"), dict(config.get("dataset_kwargs") or {})
        if "data_files" in arguments:
            config["dataset_kwargs"] = arguments | {
                "data_files": self._beside(arguments["data_files"])
            }
        if path := config.get("dataset_path"):
            config["dataset_path"] = path if path in _FILE_FORMATS else self._beside(path)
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
                    assert isinstance(source, Repository)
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
        yield from (file for file in files if not file.is_relative_to(Path(utils.__file__).parent))
        data = config.get("dataset_kwargs", {}).get("data_files")
        places = [
            config.get("dataset_path"),
            *(data.values() if isinstance(data, dict) else [data]),
        ]
        for place in (own for several in places for own in as_list(several) if os.path.isabs(own)):
            yield from map(Path, glob.glob(place))

    def _beside(self, place: Any) -> Any:
        """A path beside the YAML, else in the working directory, where lm-eval looks."""
        if isinstance(place, dict):
            return {split: self._beside(own) for split, own in place.items()}
        if isinstance(place, list):
            return list(map(self._beside, place))
        paths = [] if is_url(place) else [self.file.parent / place, Path(place).absolute()]
        return next((os.path.normpath(path) for path in paths if glob.glob(str(path))), place)

    @staticmethod
    def _refuse(config: dict[str, Any]) -> None:
        if config.get("doc_to_image") or config.get("doc_to_audio"):
            raise InputError(HAS_MEDIA)
        if config.get("unsafe_code"):
            raise InputError(RUNS_CODE)
        metrics = {str(own.get("metric")) for own in config.get("metric_list") or ()}
        if metrics == {"bypass"}:
            raise InputError("It has no metric: lm-eval only writes its answers out.")
