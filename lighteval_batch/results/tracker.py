"""Writes one model's results and details from what the five loggers have collected."""

import json
import os
from collections.abc import Sequence
from typing import Any, Literal, Self

from lighteval_batch.analysis.exports.exporters import export_merged
from lighteval_batch.analysis.exports.hub_push import push
from lighteval_batch.config.export_targets import switched_on
from lighteval_batch.config.outputs import Outputs
from lighteval_batch.errors import EvaluationError, InputError
from lighteval_batch.metrics.statistics import BOOTSTRAP_DRAWS
from lighteval_batch.results.loggers import (
    DetailsLogger,
    GeneralConfigLogger,
    TaskConfigLogger,
    VersionsLogger,
)
from lighteval_batch.results.metrics_logger import MetricsLogger
from lighteval_batch.results.paths import details_folder, details_name, results_path
from lighteval_batch.results.reading import DETAILS_COLUMNS, Results
from lighteval_batch.results.strict_json import strict_json
from lighteval_batch.storage.folder import FORMAT_VERSION, Folder

_COLUMNS = {
    "dunder": ["__doc__", "__model_response__", "__metric__"],
    "bare": DETAILS_COLUMNS,
}
# Not config_general, whose times differ between any two merges.
_SCORED_SECTIONS = "results", "versions", "config_tasks", "summary_tasks"


class _ByTask(dict[str, Any]):
    """Its keys are `task:shots`, as in lighteval. The files' `task|shots` finds them too."""

    def __missing__(self, key: str) -> Any:
        if "|" not in key:
            raise KeyError(key)
        return self[key.replace("|", ":")]


class EvaluationTracker:
    def __init__(
        self,
        output_dir: str | os.PathLike[str],
        results_path_template: str | None = None,
        save_details: bool = True,
        push_to_hub: bool = False,
        *,
        hub_results_org: str | None = None,
        public: bool = False,
        details_columns: Literal["dunder", "bare"] = "dunder",
        push_to_tensorboard: bool = False,
        tensorboard_metric_prefix: str = "eval",
        use_wandb: bool = False,
        exports: Sequence[str] = (),
    ) -> None:
        switched = switched_on(output_dir, tensorboard=push_to_tensorboard, wandb=use_wandb)
        settings = {
            "output_dir": output_dir,
            "results_path_template": results_path_template,
            "save_details": save_details,
            "push_to_hub": push_to_hub,
            "hub_results_org": hub_results_org or None,
            "public": public,
            "details_columns": details_columns,
            "exports": [*([exports] if isinstance(exports, str) else exports), *switched],
            "tensorboard_metric_prefix": tensorboard_metric_prefix,
        }
        self.outputs = Outputs.parse(settings, "EvaluationTracker")
        self.output_dir = self.outputs.output_dir
        self.start()

    @classmethod
    def of(cls, outputs: Outputs) -> Self:
        return cls(**{name: getattr(outputs, name) for name in Outputs.model_fields})

    def start(self, bootstrap_iters: int = BOOTSTRAP_DRAWS) -> None:
        """Forget the last evaluation: a training loop uses one tracker for many."""
        self._date, self._results = "", b""
        self.general_config_logger = GeneralConfigLogger()
        self.details_logger = DetailsLogger()
        self.metrics_logger = MetricsLogger(bootstrap_iters)
        self.versions_logger = VersionsLogger()
        self.task_config_logger = TaskConfigLogger()

    @property
    def results(self) -> dict[str, Any]:
        """What the results file holds."""
        if not self._results:
            raise InputError("There are no results yet. Call the pipeline's evaluate() first.")
        return json.loads(self._results)

    def generate_final_dict(self) -> dict[str, Any]:
        return {
            name: _ByTask({key.replace("|", ":"): value for key, value in section.items()})
            for name, section in self.results.items()
        }

    def sum_up(self) -> None:
        """Call when every task is logged."""
        summary_tasks, summary_general = self.details_logger.summaries(self.task_config_logger)
        general = self.general_config_logger.section()
        results = {
            "config_general": {"format_version": FORMAT_VERSION} | general,
            "results": self.metrics_logger.aggregate(self.task_config_logger),
            "versions": self.versions_logger.versions,
            "config_tasks": self.task_config_logger.tasks_configs,
            "summary_tasks": summary_tasks,
            "summary_general": summary_general,
        }
        self._results = strict_json(results, indent=2)

    def adopt(self, stored: Results) -> bool:
        """Take a file for these results, if it has their scores, and their samples' golds too."""
        own, tables = self.results, self.details_logger.tables if self._has_details else {}
        is_same = all(own[name] == stored.data.get(name) for name in _SCORED_SECTIONS) and all(
            details.is_graded_like(stored, task) for task, details in tables.items()
        )
        if is_same:
            self._date, self._results = stored.date, strict_json(stored.data)
        return is_same

    @property
    def _has_details(self) -> bool:
        return self.outputs.save_details or self.outputs.push_to_hub

    def write(self, date: str, attempt_date: str) -> str:
        """Details come first, so a results file always has its own. Returns its URL."""
        self._date = date
        if date != attempt_date:
            results = self.results
            results["config_general"]["attempt_date"] = attempt_date
            self._results = strict_json(results, indent=2)
        outputs, model_name = self.outputs, self.general_config_logger.section()["model_name"]
        output = Folder(outputs.output_dir)
        if self._has_details:
            folder = output / details_folder(model_name, date)
            for task_name, details in self.details_logger.tables.items():
                with folder.writing(details_name(task_name, date)) as file:
                    details.write(file, _COLUMNS[outputs.details_columns])
        output.write(path := results_path(outputs, model_name, date), self._results)
        return output.url_of(path)

    def save(self) -> None:
        """The files are already written. Exports and pushes them, if that was asked for."""
        model_name = self.results["config_general"]["model_name"]
        path = results_path(self.outputs, model_name, self._date)
        errors = export_merged(self.outputs, Folder(self.output_dir).url_of(path))
        if self.outputs.push_to_hub:
            try:
                push(self.outputs, model_name, self._date)
            except EvaluationError as error:
                errors.append(error)
        if errors:
            raise errors[0] if len(errors) == 1 else EvaluationError("\n".join(map(str, errors)))
