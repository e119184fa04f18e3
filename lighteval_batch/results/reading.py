"""A results file and its details, as lighteval-batch or lighteval wrote them."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from lighteval_batch.errors import InputError, describe
from lighteval_batch.results.health import Health, health_of_scores
from lighteval_batch.results.paths import RESULTS_FILE, details_folder, details_name
from lighteval_batch.samples import as_list
from lighteval_batch.storage.folder import Folder, check_format, folder_and_name
from lighteval_batch.storage.pieces import read_pieces

DETAILS_COLUMNS = ["doc", "model_response", "metric"]
_STEP = re.compile(r"(?:step|checkpoint|ckpt|iter(?:ation)?)[-_=]?(\d+)", re.IGNORECASE)
_EPOCH = re.compile(r"(epoch[-_=]?)(\d+)", re.IGNORECASE)
_TOKENS = re.compile(r"(?<=tokens)\d+[KMBT]?")  # as in OLMo's `step1000-tokens5B`


@dataclass(frozen=True)
class Score:
    task: str  # `task|shots`, `group:_average|shots` or `all`
    metric: str
    value: float | None  # None where it is undefined
    stderr: float | None
    higher_is_better: bool
    health: Health


@dataclass(frozen=True, eq=False)
class Results:
    url: str
    data: dict[str, Any]

    @classmethod
    def read(cls, url: str) -> Self:
        folder, name = folder_and_name(url)
        try:
            with reading(url):
                data = json.loads(folder.read(name))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{url} is no results file, since it is not JSON: {error}") from error
        results = cls(url, data)
        try:
            check_format(data["config_general"].get("format_version", 0), url)
            is_sound = isinstance(results.model_name, str) and all([results.scores, results.tasks])
        except (AttributeError, KeyError, TypeError, ValueError):
            is_sound = False
        if not is_sound:
            raise InputError(
                f"{url} is no results file of lighteval-batch or lighteval. "
                "Those have config_general, config_tasks and results."
            )
        return results

    @property
    def general(self) -> dict[str, Any]:
        return self.data["config_general"]

    @property
    def model_name(self) -> str:
        return self.general["model_name"]

    @property
    def date(self) -> str:
        """Empty if the file was renamed."""
        return match[1] if (match := RESULTS_FILE.fullmatch(self.url.rpartition("/")[2])) else ""

    @property
    def attempt_date(self) -> str:
        """Earlier than its date if the attempt's answers were scored anew."""
        return str(self.general.get("attempt_date", self.date))

    @property
    def files(self) -> "list[Results]":
        """Those that its scores come from, the newest first."""
        return [self]

    def source(self, task: str) -> "Results":
        """The file that a task's scores and details come from."""
        return self

    @property
    def step(self) -> int | None:
        return training_step(self.model_name)

    @cached_property
    def tasks(self) -> dict[str, dict[str, Any]]:
        """Each scored task's config. Groups are not among them."""
        return {k: v for k, v in self.data["config_tasks"].items() if k in self.data["results"]}

    @cached_property
    def scores(self) -> list[Score]:
        """Of tasks, then of groups."""
        directions = {task: dict(_directions(config)) for task, config in self.tasks.items()}
        anywhere = {name: up for own in directions.values() for name, up in own.items()}
        health = health_of_scores(self.data)
        return [
            Score(
                task,
                metric,
                _number(value),
                _number(values.get(f"{metric}_stderr")),
                directions.get(task, anywhere).get(metric, True),
                health[task, metric],
            )
            for task, values in sorted(
                self.data["results"].items(), key=lambda item: item[0] not in self.tasks
            )
            for metric, value in values.items()
            if not metric.endswith("_stderr")
        ]

    @property
    def output_folder(self) -> Folder | None:
        """The one above it that holds its details."""
        return self._details_place and self._details_place[0]

    @cached_property
    def _details_place(self) -> tuple[Folder, str] | None:
        # lighteval makes no name safe.
        paths = (
            details_folder(self.model_name, self.date),
            f"details/{self.model_name.strip('/')}/{self.date}",
        )
        url = self.url
        while self.date and "/" in url.partition("://")[2 if "://" in url else 0]:
            url = url.rpartition("/")[0]
            with reading(url):
                if path := next(filter((folder := Folder(url or "/")).exists, paths), None):
                    return folder, path
        return None

    def details(self, task: str, fields: list[str] | None = None) -> pa.Table:
        """With DETAILS_COLUMNS. `fields`, such as `doc.query`, may name some that it lacks."""
        with self._details_file(task, fields) as (file, columns):
            return _bare(file.read(columns))

    def details_pieces(self, task: str, fields: list[str]) -> Iterator[pa.RecordBatch]:
        """The same, a few megabytes at a time."""
        with self._details_file(task, fields) as (file, columns):
            yield from map(_bare, read_pieces(file, columns))

    @contextlib.contextmanager
    def _details_file(
        self, task: str, fields: list[str] | None
    ) -> Iterator[tuple[pq.ParquetFile, list[str]]]:
        if not self._details_place:
            raise InputError(
                f"{self.url} has no details. They must be in details/<model>/<date>, in a folder "
                "above it, and no file may be renamed. lighteval needs --save-details."
            )
        folder = self._details_place[0] / self._details_place[1]
        name = details_name(task, self.date)
        try:
            with folder.open(name) as content:
                file = pq.ParquetFile(content, pre_buffer=True)
                names = {name.strip("_"): name for name in file.schema_arrow.names}
                paths = [field.partition(".") for field in fields or DETAILS_COLUMNS]
                yield file, [names[column] + dot + rest for column, dot, rest in paths]
        except (OSError, KeyError, pa.ArrowException) as error:
            raise InputError(f"Cannot read {folder.url_of(name)}: {describe(error)}") from error


def _bare[Rows: (pa.Table, pa.RecordBatch)](rows: Rows) -> Rows:
    return rows.rename_columns([name.strip("_") for name in rows.column_names])


@contextlib.contextmanager
def reading(url: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {url}: {describe(error)}") from error


def _directions(config: dict[str, Any]) -> Iterator[tuple[str, bool]]:
    for metric in config["metrics"]:
        higher = metric["higher_is_better"]
        if isinstance(higher, dict):
            yield from higher.items()
        else:
            yield from dict.fromkeys(as_list(metric["metric_name"]), bool(higher)).items()


def _number(value: Any) -> float | None:
    """lighteval writes NaN and Infinity."""
    return None if value is None or value - value != 0 else float(value)


def training_step(model_name: str) -> int | None:
    """Its epoch, if it names no step."""
    counts = _STEP.findall(model_name) or [count for _, count in _EPOCH.findall(model_name)]
    return int(counts[-1]) if counts else None


def sweep_name(model_name: str) -> str:
    """With N for its step, and for the counts that grow with that."""
    if steps := list(_STEP.finditer(model_name)):
        start, end = steps[-1].span(1)
        model_name = _TOKENS.sub("N", f"{model_name[:start]}N{model_name[end:]}")
    return _EPOCH.sub(r"\1N", model_name)
