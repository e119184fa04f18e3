"""Which averages a task counts in, and with what weight."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from statistics import fmean
from typing import Any

from lighteval_batch.metrics.statistics import error_of_average

# Of a task and a metric: the weight in each average, that of all tasks included.
type Weights = Callable[[str, str], dict[str, int]]


def groups_of(task: str, config: dict[str, Any]) -> list[str]:
    """An lm-eval task's config lists them. Any other task's name says which it is."""
    name, _, shots = task.rpartition("|")
    return list(config.get("groups", [f"{name.partition(':')[0]}:_average|{shots}"]))


def weights_in_groups(configs: dict[str, dict[str, Any]]) -> Weights:
    """Given the results' `config_tasks`. Tasks weigh alike, unless an lm-eval group says not."""
    sizes = Counter(group for task, own in configs.items() for group in groups_of(task, own))

    def weights(task: str, metric: str) -> dict[str, int]:
        config = configs[task]
        if "groups" not in config:
            found = {group: 1 for group in groups_of(task, config) if sizes[group] > 1}
        else:
            found = {
                group: config["effective_num_docs"] if by_size[metric] else 1
                for group, by_size in config["groups"].items()
                if metric in by_size
            }
        return found | {"all": 1}

    return weights


def averages(
    tasks: dict[str, dict[str, float]], configs: dict[str, dict[str, Any]]
) -> dict[str, dict[str, float]]:
    """Of the tasks' scores: each group's, and then that of all."""
    members: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    weights = weights_in_groups(configs)
    for name, scores in tasks.items():
        for metric in (key for key in scores if not key.endswith("_stderr")):
            for group, weight in weights(name, metric).items():
                members[group, metric][name] = weight
    found: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for group, metric in sorted(members, key=lambda key: key[0] == "all"):
        own = members[group, metric]
        found[group] |= _average([tasks[name] for name in own], metric, [*own.values()])
    return found


def _average(tasks: list[dict[str, float]], metric: str, weights: list[int]) -> dict[str, float]:
    def values(name: str) -> list[float]:
        return [math.nan if task[name] is None else task[name] for task in tasks]  # a file's null

    average, error = {metric: fmean(values(metric), weights)}, f"{metric}_stderr"
    if all(error in task for task in tasks):
        average[error] = error_of_average(values(error), weights)
    return average
