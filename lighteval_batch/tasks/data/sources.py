"""Where a task's rows come from: a file, a folder laid out as on the Hub, or the Hub."""

import glob
import logging
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from lighteval_batch.config.parsing.text import is_url, public_url
from lighteval_batch.errors import InputError, describe, suggestion
from lighteval_batch.storage.hub import Snapshot
from lighteval_batch.tasks.data.cells import table_cell, without_loss
from lighteval_batch.tasks.data.files import is_data_file, read_rows, rows_in
from lighteval_batch.tasks.task_config import Row

logger = logging.getLogger(__name__)

_FORMATS = "JSONL, JSON, CSV, XLSX or Parquet"
_SHARD = re.compile(r"-\d{5}-of-(\d{5})")
_JSON_FILE = re.compile(r"\.(nd)?json")
_FRONT_MATTER = re.compile(r"---\n(.*?)\n---", re.DOTALL)
_PLAIN_KEYS = {"config_name", "data_files", "default"}
_LOCATING_KEYS = {*_PLAIN_KEYS, "data_dir", "description"}  # none changes how a file is read
_SPLITS = "train", "dev", "val", "validation", "test"
MAX_ARCHIVE_BYTES = 100_000_000  # it is fetched before its layout is known


class DataFile:
    """A dataset that is one table, so every split is all of it. A subset is a workbook's sheet."""

    commit = None
    is_users = True

    def __init__(self, url: str) -> None:
        self._url = url

    def rows(self, subset: str | None, split: str, *, as_typed: bool = False) -> Iterable[Row]:
        return read_rows(self._url, subset)


class Repository:
    """A dataset laid out as on the Hub.

    The files that its card lists are read directly, and `datasets` finds all others.

    `datasets` takes a second to import and more for each subset, and MMLU alone has 57.
    """

    def __init__(self, name: str, folder: Path, snapshot: Snapshot | None = None) -> None:
        self._name, self._folder, self._snapshot = name, folder, snapshot
        self.is_users = Path(name).is_absolute()  # not the Hub's, nor a mirror of it
        self.commit = snapshot.commit if snapshot else None

    def rows(self, subset: str | None, split: str, *, as_typed: bool = False) -> Iterable[Row]:
        if tables := self.archived(subset):
            if split not in tables:
                hint = suggestion(split, tables)
                raise InputError(f"The dataset {self._name} has no split {split!r}. {hint}")
            return tables[split]
        files = self._listed_files(subset, split)
        is_read = is_data_file if as_typed else lambda name: name.endswith(".parquet")
        if files and all(is_read(file.name) for file in files):
            return _rows_of(files)
        files = self._unlisted_text_files(subset, split) if as_typed else []
        if not files:
            return self._load_with_datasets(subset, split, as_typed=as_typed)
        if self.is_users:
            return _rows_of(files)
        rows = list(_rows_of(files))
        nulls = dict.fromkeys(name for row in rows for name in row)  # as `datasets` fills gaps
        return [nulls | row for row in rows]

    def archived(self, subset: str | None) -> dict[str, Iterable[Row]]:
        """Returns each split's rows, from a zip of `{split}/{subset}.csv` beside a script.

        `datasets` refuses such datasets, and the script is never run.
        """
        if not (subset and self._archive):
            return {}
        try:
            with zipfile.ZipFile(self._archive) as archive:
                paths = [PurePosixPath(name) for name in archive.namelist() if is_data_file(name)]
                tables = [path for path in paths if len(path.parts) == 2]
                found: dict[str, Iterable[Row]] = {
                    path.parts[0]: rows_in(archive.read(str(path)), f"{self._archive}/{path}")
                    for path in tables
                    if path.stem == subset
                }
        except (zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"Cannot unpack {self._archive}: {error}") from error
        if not any(path.parts[0] in _SPLITS for path in tables):
            return {}
        if not found:
            hint = suggestion(subset, {path.stem for path in tables})
            raise InputError(f"The dataset {self._name} has no subset {subset!r}. {hint}")
        return found

    @cached_property
    def _archive(self) -> Path | None:
        if any("data_files" in config for config in self._configs.values()):
            return None
        if self._snapshot:
            sizes = self._snapshot.file_sizes()
        else:
            files = filter(Path.is_file, self._folder.iterdir())
            sizes = {file.name: file.stat().st_size for file in files}
        scripts, zips = (
            [name for name in sizes if name.endswith(suffix) and "/" not in name]
            for suffix in (".py", ".zip")
        )
        if not scripts or len(zips) != 1 or sizes[zips[0]] > MAX_ARCHIVE_BYTES:
            return None
        if self._snapshot:
            self._snapshot.fetch([*scripts, *zips])  # offline, only fetched files may be known
        return self._folder / zips[0]

    @property
    def path(self) -> str:
        """The dataset's name as `datasets` takes it, with `commit` as the revision."""
        return self._name if self._snapshot else str(self._folder)

    @cached_property
    def _configs(self) -> dict[str, dict[str, Any]]:
        card = self._folder / "README.md"
        match = _FRONT_MATTER.match(card.read_text("utf-8-sig")) if card.exists() else None
        try:
            metadata = yaml.load(match[1], Loader=yaml.CBaseLoader) if match else None
        except yaml.YAMLError as error:
            raise InputError(f"{card} does not start with valid YAML: {error}") from error
        configs = metadata.get("configs", []) if isinstance(metadata, dict) else []
        return {config["config_name"]: config for config in configs if isinstance(config, dict)}

    def _listed_files(self, subset: str | None, split: str) -> list[Path]:
        if subset and self._configs and subset not in self._configs:
            hint = suggestion(subset, self._configs)
            raise InputError(f"The dataset {self._name} has no subset {subset!r}. {hint}")
        only = next(iter(self._configs)) if len(self._configs) == 1 else "default"
        config = self._configs.get(subset or only, {})
        entries = config.get("data_files")
        plain = set(config) <= _PLAIN_KEYS and split.isidentifier()
        if not plain or not isinstance(entries, list) or not isinstance(entries[0], dict):
            return []
        by_split = {entry["split"]: entry["path"] for entry in entries}
        if split not in by_split:
            hint = suggestion(split, by_split)
            raise InputError(f"The dataset {self._name} has no split {split!r}. {hint}")
        patterns = [by_split[split]] if isinstance(by_split[split], str) else by_split[split]
        return self._matching(patterns)

    def _matching(self, patterns: list[str]) -> list[Path]:
        """Returns the patterns' files, or none where `datasets` might choose others or refuse."""
        if any("**" in pattern or pattern.startswith(".") for pattern in patterns):
            return []
        if self._snapshot:
            self._snapshot.fetch(patterns)
        found = [sorted(self._folder.glob(pattern)) for pattern in patterns]
        files = [file for matches in found for file in matches]
        parts = (part for file in files for part in file.relative_to(self._folder).parts)
        if not all(found) or any(part.startswith((".", "__")) for part in parts):
            return []
        # Offline, the Hub's cache may hold only some of a split's files.
        totals = [int(shard[1]) for file in files if (shard := _SHARD.search(file.name))]
        return [] if self._snapshot and len(files) < max(totals, default=0) else files

    def _unlisted_text_files(self, subset: str | None, split: str) -> list[Path]:
        """Has `datasets` find a split's files, to be read here with their cells as typed.

        It would read `007` as 7, `5` beside `2.5` as 5.0, and `2027-01-31` as a time of day.
        """
        if any(set(config) - _LOCATING_KEYS for config in self._configs.values()):
            return []
        if self._snapshot and not any(map(_JSON_FILE.search, self._snapshot.file_sizes())):
            return []
        import datasets

        with self._all_file_names() as folder:
            try:
                builder = datasets.load_dataset_builder(str(folder), subset or None)
            except Exception:
                return []  # loading it names the cause
        names = (builder.config.data_files or {}).get(split, [])
        # A published CSV may be in any dialect, and declared types are no guesses.
        formats = ("csv", "json") if self.is_users else () if builder.info.features else ("json",)
        if builder.name not in formats or not all(map(is_data_file, names)):
            return []
        if not self._snapshot:
            return list(map(Path, names))
        paths = [Path(name).relative_to(folder) for name in names]
        self._snapshot.fetch([glob.escape(path.as_posix()) for path in paths])
        return [self._folder / path for path in paths]

    @contextmanager
    def _all_file_names(self) -> Iterator[Path]:
        """Gives a folder with the card and a file of each name, so that none is fetched in vain."""
        if not self._snapshot:
            yield self._folder
            return
        with TemporaryDirectory() as temporary:
            folder = Path(temporary).resolve() / PurePosixPath(self._name).name
            for name in self._snapshot.file_sizes().keys() - {"dataset_infos.json"}:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).touch()
            if (self._folder / "README.md").exists():
                shutil.copyfile(self._folder / "README.md", folder / "README.md")
            yield folder

    def _load_with_datasets(self, subset: str | None, split: str, *, as_typed: bool) -> list[Row]:
        import datasets

        load = partial(
            datasets.load_dataset, self.path, subset or None, split=split, revision=self.commit
        )
        try:
            guessed = load()
            if guessed.info.builder_name != "csv":
                return guessed.to_list()
            texts = datasets.Features(dict.fromkeys(guessed.column_names, datasets.Value("string")))
            typed = load(features=texts, keep_default_na=False)
        except Exception as error:
            cause = describe(error)
            if "scripts are no longer supported" in cause:
                cause += ". Put a copy of its rows in datasets_dir, or name another dataset."
            raise InputError(f"Cannot load the dataset {self._name}: {cause}") from error
        cells = [[cell or "" for cell in column] for column in typed.to_dict().values()]
        if as_typed:
            cells = [list(map(table_cell, column)) for column in cells]
        else:
            cells = list(map(without_loss, guessed.to_dict().values(), cells))
        return [
            dict(zip(guessed.column_names, row, strict=True)) for row in zip(*cells, strict=True)
        ]


def _rows_of(files: list[Path]) -> Iterator[Row]:
    return (row for file in files for row in read_rows(str(file)))


class Sources:
    """Opens each dataset once, so that all its tasks see one commit."""

    def __init__(self, datasets_dir: str | None) -> None:
        self._mirror = Path(datasets_dir) if datasets_dir else None
        if self._mirror and not self._mirror.is_dir():
            raise InputError(f"datasets_dir {datasets_dir} is not a local folder. Check the path.")
        self._opened: dict[tuple[str, str | None], DataFile | Repository] = {}

    def open(self, name: str, revision: str | None) -> DataFile | Repository:
        if (name, revision) not in self._opened:
            self._opened[name, revision] = self._find(name, revision)
        return self._opened[name, revision]

    def _find(self, name: str, revision: str | None) -> DataFile | Repository:
        if is_data_file(name):
            return DataFile(name)
        if is_url(name):
            raise InputError(f"{public_url(name)} is not named as a {_FORMATS} file.")
        if Path(name).is_absolute():
            if not Path(name).is_dir():
                raise InputError(f"{name} is no folder, and no {_FORMATS} file.")
            return Repository(name, Path(name))
        if self._mirror and (self._mirror / name).is_dir():
            if revision:
                logger.warning("%s is read from datasets_dir, not at revision %s.", name, revision)
            return Repository(name, self._mirror / name)
        snapshot = Snapshot.open(name, "dataset", revision, ["README.md"])
        return Repository(name, snapshot.folder, snapshot)
