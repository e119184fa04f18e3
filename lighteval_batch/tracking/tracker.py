"""Writes one model's results and details from what the five loggers have collected."""

import json
from typing import Any, Literal

import pyarrow.parquet as pq

from lighteval_batch.storage import FORMAT_VERSION, Folder, safe_name, safe_path
from lighteval_batch.tracking.loggers import (
    DetailsLogger,
    GeneralConfigLogger,
    MetricsLogger,
    TaskConfigLogger,
    VersionsLogger,
)
from lighteval_batch.tracking.strict_json import strict_json

_COLUMNS = {
    "dunder": ["__doc__", "__model_response__", "__metric__"],
    "bare": ["doc", "model_response", "metric"],
}


def results_path(model_name: str, date: str) -> str:
    return f"results/{safe_path(model_name)}/results_{date}.json"


class EvaluationTracker:
    def __init__(
        self, output_dir: str, *, details_columns: Literal["dunder", "bare"] = "dunder"
    ) -> None:
        self._output, self._columns = Folder(output_dir), _COLUMNS[details_columns]
        self.general_config_logger = GeneralConfigLogger()
        self.details_logger = DetailsLogger()
        self.metrics_logger = MetricsLogger()
        self.versions_logger = VersionsLogger()
        self.task_config_logger = TaskConfigLogger()

    def generate_final_dict(self) -> dict[str, Any]:
        summary_tasks, summary_general = self.details_logger.summaries()
        return {
            "config_general": {"format_version": FORMAT_VERSION}
            | self.general_config_logger.section(),
            "results": self.metrics_logger.aggregate(self.task_config_logger.metrics),
            "versions": self.versions_logger.versions,
            "config_tasks": self.task_config_logger.tasks_configs,
            "summary_tasks": summary_tasks,
            "summary_general": summary_general,
        }

    def save(self, date: str) -> tuple[str, dict[str, Any]]:
        """Details come first, so a results file always has its own. Returns its URL and content."""
        results = self.generate_final_dict()
        model_name = results["config_general"]["model_name"]
        model = safe_path(model_name)
        for task_name, details in self.details_logger.details.items():
            name = f"details/{model}/{date}/details_{safe_name(task_name)}_{date}.parquet"
            with self._output.writing(name) as file:
                pq.write_table(details.table(self._columns), file, compression="zstd")
        name, content = results_path(model_name, date), strict_json(results, indent=2)
        self._output.write(name, content)
        return self._output.url_of(name), json.loads(content)
