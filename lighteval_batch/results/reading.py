"""A results file and its details, as lighteval-batch or lighteval wrote them."""

import contextlib
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError
from xxhash import xxh3_64_intdigest

from lighteval_batch.config.steps import training_step
from lighteval_batch.config.suites import SCORE
from lighteval_batch.errors import InputError, describe
from lighteval_batch.results.details import COLUMNS, Detail
from lighteval_batch.results.health import Health, health_of_scores
from lighteval_batch.results.paths import RESULTS_FILE, details_folder, details_name
from lighteval_batch.results.schema import General, ResultsFile, SuiteConfig, TaskConfig
from lighteval_batch.results.stops import cut_tasks
from lighteval_batch.storage.folder import Folder, check_format, folder_and_name
from lighteval_batch.storage.pieces import read_pieces

# A sample is its row's id and its question's hash, since splits may repeat an id.
type Sample = tuple[str, int]
# What pairs rows across runs: a sample, and which repeat of it the row is.
type Key = tuple[Sample, int]


@dataclass(frozen=True)
class Score:
    """One metric's value for a task or an average."""

    task: str  # `task|shots`, `group:_average|shots`, `all` or `suite:name`
    metric: str
    value: float | None  # None where it is undefined
    stderr: float | None
    higher_is_better: bool
    health: Health


@dataclass(frozen=True, eq=False)
class Results:
    """A results file at its URL, from which its details are found."""

    url: str
    content: ResultsFile

    @classmethod
    def read(cls, url: str) -> Self:
        """Raises InputError unless the file holds the scores of some task."""
        folder, name = folder_and_name(url)
        try:
            with reading(url):
                data = json.loads(folder.read(name))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{url} is no results file, since it is not JSON: {error}") from error
        cause = ""
        with contextlib.suppress(AttributeError, KeyError, TypeError):  # the schema then says why
            check_format(data["config_general"].get("format_version", 0), url)
        try:
            if (results := cls(url, ResultsFile.model_validate(data))).tasks and results.scores:
                return results
        except ValidationError as error:
            first = error.errors()[0]
            cause = f" {'.'.join(map(str, first['loc'])) or 'This one'}: {first['msg']}."
        except TypeError as error:
            cause = f" {describe(error)}."
        raise InputError(
            f"{url} is no results file of lighteval-batch or lighteval. "
            f"Those have config_general, config_tasks and results.{cause}"
        )

    @property
    def general(self) -> General:
        return self.content.config_general

    @property
    def model_name(self) -> str:
        return self.general.model_name

    @property
    def is_lightevals(self) -> bool:
        return self.general.format_version is None

    @property
    def date(self) -> str:
        """The date in the file's name, which is empty if the file was renamed."""
        return match[1] if (match := RESULTS_FILE.fullmatch(self.url.rpartition("/")[2])) else ""

    @property
    def attempt_date(self) -> str:
        """The attempt's date, which is before the file's if its answers were scored anew."""
        return self.general.attempt_date or self.date

    @property
    def files(self) -> "list[Results]":
        """The files that its scores come from, the newest first."""
        return [self]

    def source(self, task: str) -> "Results":
        """Returns the file that a task's scores and details come from."""
        return self

    @property
    def step(self) -> int | None:
        return training_step(self.model_name)

    @cached_property
    def tasks(self) -> dict[str, TaskConfig]:
        """Each scored task's config. Groups are not among them."""
        return self.content.tasks

    @cached_property
    def cut_tasks(self) -> set[str]:
        """The tasks whose scores are estimates, since the run stopped early."""
        return cut_tasks(self.content)

    @property
    def suites(self) -> dict[str, SuiteConfig]:
        """Each suite's config, by its key in the scores."""
        return self.content.config_suites

    @cached_property
    def health(self) -> defaultdict[tuple[str, str], Health]:
        """Each score's health, by row and metric."""
        return health_of_scores(self.content)

    @cached_property
    def scores(self) -> list[Score]:
        """The scores of the tasks, and then those of the averages."""
        directions = {
            task: {name: up for metric in config.metrics for name, up in metric.directions.items()}
            for task, config in self.tasks.items()
        }
        anywhere = {name: up for of_task in directions.values() for name, up in of_task.items()}
        directions |= {key: {SCORE: suite.higher_is_better} for key, suite in self.suites.items()}
        return [
            Score(
                task,
                metric,
                _number(value),
                _number(values.get(f"{metric}_stderr")),
                directions.get(task, anywhere).get(metric, True),
                self.health[task, metric],
            )
            for task, values in sorted(
                self.content.results.items(), key=lambda item: item[0] not in self.tasks
            )
            for metric, value in values.items()
            if not metric.endswith("_stderr")
        ]

    @property
    def output_folder(self) -> Folder | None:
        """The folder above the file that holds its details, if they are found."""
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
        """Returns a task's details. `fields`, such as `doc.query`, may name some that they lack."""
        with self._details_file(task, fields) as (file, columns):
            return _bare(file.read(columns))

    def details_pieces(self, task: str, fields: list[str]) -> Iterator[pa.RecordBatch]:
        """Yields a task's details, a few megabytes at a time."""
        with self._details_file(task, fields) as (file, columns):
            yield from map(_bare, read_pieces(file, columns))

    def rows(self, task: str, fields: list[str]) -> Iterator[Detail]:
        """Yields a task's details row by row. Other fields than these have their defaults."""
        for piece in self.details_pieces(task, fields):
            yield from map(Detail.of, piece.to_pylist())

    def sample_keys(self, task: str) -> Iterator[Key]:
        return (key for key, _ in self.keyed_rows(task, []))

    def keyed_rows(self, task: str, fields: list[str]) -> Iterator[tuple[Key, dict[str, Any]]]:
        """Yields each row as it is stored, after its key.

        Few-shot seeds count as repeats, as lighteval records none.
        """
        repeats: Counter[Sample] = Counter()
        for piece in self.details_pieces(task, [*dict.fromkeys(["doc.id", "doc.query", *fields])]):
            for row in piece.to_pylist():
                sample = str(row["doc"].get("id")), digest(row["doc"].get("query"))
                yield (sample, repeats[sample]), row
                repeats[sample] += 1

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
                paths = [field.partition(".") for field in fields or COLUMNS]
                yield file, [names[column] + dot + rest for column, dot, rest in paths]
        except (OSError, KeyError, pa.ArrowException) as error:
            raise InputError(f"Cannot read {folder.url_of(name)}: {describe(error)}") from error


def digest(value: object) -> int:
    """Returns a hash that stands for a text or a list of them, where two runs are compared."""
    return xxh3_64_intdigest(repr(value).encode())


def _bare[Rows: (pa.Table, pa.RecordBatch)](rows: Rows) -> Rows:
    return rows.rename_columns([name.strip("_") for name in rows.column_names])


@contextlib.contextmanager
def reading(url: str) -> Iterator[None]:
    """Turns a failure to read the URL into an InputError that names it."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {url}: {describe(error)}") from error


def _number(value: float | None) -> float | None:
    """Returns None for NaN and infinity, which lighteval writes."""
    return value if value is not None and math.isfinite(value) else None
