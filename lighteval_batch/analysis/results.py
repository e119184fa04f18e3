"""A results file and its details, as lighteval-batch or lighteval wrote them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from lighteval_batch.config.secrets import refuse_secret
from lighteval_batch.config.text import absolute, natural_order
from lighteval_batch.errors import InputError, describe, some
from lighteval_batch.samples import as_list
from lighteval_batch.storage import Folder, check_format, in_parallel, safe_name, safe_path

_FILE = re.compile(r"results_(\d{4}-\d\d-\d\dT[\d.-]+)\.json")
_STEP = re.compile(r"(?:step|checkpoint|ckpt|iter(?:ation)?|epoch)[-_=]?(\d+)", re.IGNORECASE)
DETAILS_COLUMNS = ["doc", "model_response", "metric"]


@dataclass(frozen=True)
class Score:
    task: str  # `task|shots`, `group:_average|shots` or `all`
    metric: str
    value: float | None  # None where it is undefined
    stderr: float | None
    higher_is_better: bool


@dataclass(frozen=True, eq=False)
class Results:
    url: str
    data: dict[str, Any]

    @classmethod
    def read(cls, url: str) -> Self:
        folder, _, name = url.rpartition("/")
        try:
            data = json.loads(Folder(folder or "/").read(name))
        except OSError as error:
            raise InputError(f"Cannot read {url}: {describe(error)}") from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"{url} is no results file, since it is not JSON: {error}") from error
        results = cls(url, data)
        try:
            check_format(data["config_general"].get("format_version", 0), url)
            is_sound = isinstance(results.model_name, str) and results.scores and results.tasks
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
        return match[1] if (match := _FILE.fullmatch(self.url.rpartition("/")[2])) else ""

    @property
    def step(self) -> int | None:
        """The training step in a checkpoint's name."""
        steps = _STEP.findall(self.model_name)
        return int(steps[-1]) if steps else None

    @cached_property
    def tasks(self) -> dict[str, dict[str, Any]]:
        """Each scored task's config. Groups are not among them."""
        return {k: v for k, v in self.data["config_tasks"].items() if k in self.data["results"]}

    @cached_property
    def scores(self) -> list[Score]:
        """Of tasks, then of groups."""
        directions = {task: dict(_directions(config)) for task, config in self.tasks.items()}
        anywhere = {name: up for own in directions.values() for name, up in own.items()}
        return [
            Score(
                task,
                metric,
                _number(value),
                _number(values.get(f"{metric}_stderr")),
                directions.get(task, anywhere).get(metric, True),
            )
            for task, values in sorted(
                self.data["results"].items(), key=lambda item: item[0] not in self.tasks
            )
            for metric, value in values.items()
            if not metric.endswith("_stderr")
        ]

    @cached_property
    def output_folder(self) -> Folder | None:
        """The one above it that holds its details."""
        url = self.url
        while self.date and "/" in url.partition("://")[2 if "://" in url else 0]:
            url = url.rpartition("/")[0]
            if (folder := Folder(url or "/")).exists(self._details_path):
                return folder
        return None

    def details(self, task: str, fields: list[str] | None = None) -> pa.Table:
        """With DETAILS_COLUMNS. `fields`, such as `doc.query`, may name some that it lacks."""
        if not self.output_folder:
            raise InputError(
                f"{self.url} has no details. They must be in {self._details_path}, in a folder "
                "above it, and no file may be renamed. lighteval needs --save-details."
            )
        folder = self.output_folder / self._details_path
        name = f"details_{safe_name(task)}_{self.date}.parquet"
        try:
            with folder.open(name) as content:
                file = pq.ParquetFile(content, pre_buffer=True)
                names = {name.strip("_"): name for name in file.schema_arrow.names}
                paths = [field.partition(".") for field in fields or DETAILS_COLUMNS]
                table = file.read([names[column] + dot + rest for column, dot, rest in paths])
        except (OSError, KeyError, pa.ArrowException) as error:
            raise InputError(f"Cannot read {folder.url_of(name)}: {describe(error)}") from error
        return table.rename_columns([name.strip("_") for name in table.column_names])

    @property
    def _details_path(self) -> str:
        return f"details/{safe_path(self.model_name)}/{self.date}"


def group_of(task: str) -> str:
    name, _, shots = task.rpartition("|")
    return f"{name.partition(':')[0]}:_average|{shots}"


def find_results(location: str) -> list[Results]:
    """A file, or the latest of each model below a folder, step-2 before step-10."""
    refuse_secret("RESULTS", location)
    folder = Folder(absolute(location))
    if folder.url.endswith(".json") or folder.is_file():
        return [Results.read(folder.url)]
    below = folder / "results" if folder.exists("results") else folder
    dated = sorted((match[1], path) for path in below.walk() if (match := _FILE.search(path)))
    # By folder first, so that years of nightly results are not all read.
    newest = {path.rpartition("/")[0]: path for _, path in dated}
    paths = newest.values() if below is not folder else [path for _, path in dated]
    found = sorted(in_parallel(Results.read, map(below.url_of, paths)), key=lambda r: r.date)
    if not found:
        raise InputError(f"{folder.url} is no results file, and no folder that holds any.")
    latest = {results.model_name: results for results in found}
    return [latest[name] for name in sorted(latest, key=natural_order)]


def one_models_results(location: str) -> Results:
    found = find_results(location)
    if len(found) > 1:
        raise InputError(
            f"{location} holds results of {some([results.model_name for results in found])}. "
            f"Name one model's folder or file, such as {found[-1].url}."
        )
    return found[0]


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
