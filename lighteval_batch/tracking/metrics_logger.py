"""Collects the samples' values, and aggregates them into the results' scores."""

import math
from collections import defaultdict
from statistics import fmean
from typing import Any

from lighteval_batch.analysis.results import group_of
from lighteval_batch.errors import EvaluationError, describe
from lighteval_batch.metrics.metric import Aggregation, Metric, MetricGrouping
from lighteval_batch.metrics.statistics import BOOTSTRAP_DRAWS, error_of_average, score_and_error
from lighteval_batch.tasks.task import Task


class MetricsLogger:
    def __init__(self, bootstrap_iters: int = BOOTSTRAP_DRAWS) -> None:
        self._draws = bootstrap_iters
        self.metrics_values: defaultdict[str, defaultdict[str, list[Any]]] = defaultdict(
            lambda: defaultdict(list)
        )

    def log(self, task_name: str, metrics: dict[str, Any]) -> None:
        for name, value in metrics.items():
            self.metrics_values[task_name][name].append(value)

    def aggregate(self, scored: dict[str, Task]) -> dict[str, dict[str, float]]:
        """Each task, each group of tasks, and all. Averages weigh tasks alike."""
        tasks = {name: self._task_scores(scored[name]) for name in self.metrics_values}
        groups = defaultdict(list)
        for name, scores in tasks.items():
            groups[group_of(name)].append(scores)
        averages = {name: _average(group) for name, group in groups.items() if len(group) > 1}
        return tasks | averages | {"all": _average(list(tasks.values()))}

    def _task_scores(self, task: Task) -> dict[str, float]:
        scores: dict[str, float] = {}
        for metric in task.config.metrics:
            for name, aggregation in metric.get_corpus_aggregations().items():
                try:
                    scores |= self._scores(task, metric, name, aggregation)
                except OverflowError:
                    scores[name] = math.nan
                except Exception as cause:
                    raise EvaluationError(
                        f"{task.name}: Aggregating the metric {name} raised {describe(cause)}. "
                        "The model's answers are saved."
                    ) from cause
        return scores

    def _scores(
        self, task: Task, metric: Metric, name: str, aggregation: Aggregation
    ) -> dict[str, float]:
        values = self.metrics_values[task.name][name]
        # A grouping's function may give several scores by name. Those have no errors.
        if isinstance(metric, MetricGrouping) and isinstance(whole := aggregation(values), dict):
            return {key: float(value) for key, value in whole.items()}
        score, error = score_and_error(aggregation, values, task.seeds, self._draws)
        return {name: score} | ({} if error is None else {f"{name}_stderr": error})


def _average(tasks: list[dict[str, float]]) -> dict[str, float]:
    average = {}
    for name in dict.fromkeys(key for task in tasks for key in task if not key.endswith("_stderr")):
        members = [task for task in tasks if name in task]
        average[name] = fmean(task[name] for task in members)
        if all(f"{name}_stderr" in task for task in members):
            errors = [task[f"{name}_stderr"] for task in members]
            average[f"{name}_stderr"] = error_of_average(errors)
    return average
