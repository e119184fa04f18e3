"""The user's own metrics, which a METRICS_TABLE lists so that any task can name them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from lighteval_batch.errors import InputError
from lighteval_batch.metrics.builtin import find_metric, find_metrics
from lighteval_batch.metrics.metric import Metric


def own_metrics(listed: Iterable[tuple[Path, object]]) -> list[Metric]:
    """Returns the items of the files' tables, which must be metrics with names of their own."""
    metrics = []
    origins: dict[str, Path] = {}
    for file, metric in listed:
        if not isinstance(metric, Metric):
            raise InputError(
                f"{file}: METRICS_TABLE must list metrics, such as a SampleLevelMetric."
            )
        for name in metric.names:
            if _is_built_in(name):
                raise InputError(f"{file}: {name!r} is a built-in metric. Give yours another name.")
            if other := origins.get(name):
                raise InputError(f"The metric {name!r} is defined twice: in {other} and {file}.")
            origins[name] = file
        metrics.append(metric)
    return metrics


def _is_built_in(name: str) -> bool:
    try:
        find_metric(name)
    except InputError:
        return False
    return True


def named_metrics(
    names: Sequence[str],
    of_task: Sequence[Metric],
    optional: Sequence[Metric],
    own: Sequence[Metric],
) -> list[Metric]:
    """Returns the metrics of these names, from a task's, the user's own and the built-in ones."""
    functions = {name: metric.sample_level_fn for metric in own for name in metric.names}
    for metric in *of_task, *optional:
        for name in functions.keys() & names & set(metric.names):
            if metric.sample_level_fn is not functions[name]:
                raise InputError(
                    f"Both the task and a METRICS_TABLE have a metric {name!r}. "
                    "Give yours another name."
                )
    return find_metrics(names, of_task, [*optional, *own])
