"""Writes one model's results and details from what the five loggers have collected."""

import json
from typing import Any

from lighteval_batch.config.outputs import Outputs
from lighteval_batch.errors import InputError
from lighteval_batch.metrics.statistics import BOOTSTRAP_DRAWS
from lighteval_batch.results.details import COLUMNS, GRADED_FIELDS
from lighteval_batch.results.loggers import (
    DetailsLogger,
    GeneralConfigLogger,
    MetricsLogger,
    TaskConfigLogger,
    VersionsLogger,
)
from lighteval_batch.results.paths import details_folder, details_name, results_path
from lighteval_batch.results.reading import Results
from lighteval_batch.results.schema import ResultsFile
from lighteval_batch.results.strict_json import strict_json
from lighteval_batch.results.suites import suite_configs, suite_scores
from lighteval_batch.storage.folder import Folder
from lighteval_batch.tasks.suites import Suites

# Not config_general, whose times differ between any two merges.
_SCORED_SECTIONS = "results", "versions", "config_tasks", "config_suites", "summary_tasks"


class Tracker:
    """Holds the five loggers of one evaluation, and writes what they have collected."""

    def __init__(self, outputs: Outputs) -> None:
        self.outputs = outputs
        self.start()

    def start(self, bootstrap_iters: int = BOOTSTRAP_DRAWS) -> None:
        """Forgets the last evaluation: a training loop uses one tracker for many."""
        self._url, self._results = "", b""
        self.general_config_logger = GeneralConfigLogger()
        self.details_logger = DetailsLogger()
        self.metrics_logger = MetricsLogger(bootstrap_iters)
        self.versions_logger = VersionsLogger()
        self.task_config_logger = TaskConfigLogger()

    @property
    def results(self) -> dict[str, Any]:
        """What the results file holds, as plain JSON values."""
        if not self._results:
            raise InputError("There are no results yet. Call the pipeline's evaluate() first.")
        return json.loads(self._results)

    @property
    def file(self) -> Results:
        """The results as they were saved."""
        return Results(self._url, ResultsFile.model_validate(self.results))

    def sum_up(self, suites: Suites) -> None:
        """Makes the results of what is logged, with a plan's suites. Call it after all tasks."""
        scored, values = self.task_config_logger, self.metrics_logger.metrics_values
        summary_tasks, summary_general = self.details_logger.summaries(scored)
        content = ResultsFile(
            config_general=self.general_config_logger.section,
            results=self.metrics_logger.aggregate(scored),
            versions=self.versions_logger.versions,
            config_tasks=scored.tasks_configs,
            summary_tasks=summary_tasks,
            summary_general=summary_general,
        )
        if suites:
            content.config_suites = suite_configs(suites, scored.tasks, scored.tasks_configs)
        for key, suite in content.config_suites.items():
            content.results[key] = suite_scores(suite, content.results, scored.tasks, values)
        self._keep(content)

    def _keep(self, content: ResultsFile) -> None:
        self._results = strict_json(content.as_dict(), indent=2)

    def adopt(self, stored: Results) -> bool:
        """Takes a stored file for these results, if it has the same scores and golds."""
        fresh, earlier = self.results, stored.content.as_dict()
        tables = self.details_logger.tables if self._has_details else {}
        is_same = all(fresh.get(name) == earlier.get(name) for name in _SCORED_SECTIONS) and all(
            table.is_graded_like(stored.details_pieces(task, GRADED_FIELDS))
            for task, table in tables.items()
        )
        if is_same:
            self._url = stored.url
            self._keep(stored.content)
        return is_same

    @property
    def _has_details(self) -> bool:
        return self.outputs.save_details or self.outputs.push_to_hub

    def write(self, date: str, attempt_date: str) -> str:
        """Writes the details, and then the results, which so never lack them. Returns their URL."""
        if date != attempt_date:
            content = self.file.content
            content.config_general.attempt_date = attempt_date
            self._keep(content)
        outputs, model_name = self.outputs, self.general_config_logger.section.model_name
        columns = [
            f"__{name}__" if outputs.details_columns == "dunder" else name for name in COLUMNS
        ]
        output = Folder(outputs.output_dir)
        if self._has_details:
            folder = output / details_folder(model_name, date)
            for task_name, details in self.details_logger.tables.items():
                with folder.writing(details_name(task_name, date)) as file:
                    details.write(file, columns)
        output.write(path := results_path(outputs, model_name, date), self._results)
        self._url = output.url_of(path)
        return self._url
