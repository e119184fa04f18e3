"""Which averages a task counts in, and with what weight."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from statistics import fmean

from lighteval_batch.metrics.statistics import error_of_average
from lighteval_batch.results.schema import Scores, TaskConfig

# Gives the weight of a task's metric in each average that it counts in, `all` included.
type Weights = Callable[[str, str], dict[str, int]]


def groups_of(task: str, config: TaskConfig) -> list[str]:
    """Returns a task's groups. An lm-eval task's config lists them, and any other's name tells."""
    if config.groups is not None:
        return list(config.groups)
    name, _, shots = task.rpartition("|")
    return [f"{name.partition(':')[0]}:_average|{shots}"]


def weights_in_groups(configs: dict[str, TaskConfig]) -> Weights:
    """Returns the tasks' weights. They are equal, unless an lm-eval group weighs by size."""
    sizes = Counter(group for task, config in configs.items() for group in groups_of(task, config))

    def weights(task: str, metric: str) -> dict[str, int]:
        config = configs[task]
        if config.groups is None:
            found = {group: 1 for group in groups_of(task, config) if sizes[group] > 1}
        else:
            size = config.full_num_docs or config.effective_num_docs
            found = {
                group: size if by_size[metric] else 1
                for group, by_size in config.groups.items()
                if metric in by_size
            }
        return found | {"all": 1}

    return weights


def averages(tasks: dict[str, Scores], configs: dict[str, TaskConfig]) -> dict[str, Scores]:
    """Returns the average of each group's scores, and then that of all tasks."""
    members: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    weights = weights_in_groups(configs)
    for name, scores in tasks.items():
        for metric in (key for key in scores if not key.endswith("_stderr")):
            for group, weight in weights(name, metric).items():
                members[group, metric][name] = weight
    found: defaultdict[str, Scores] = defaultdict(dict)
    for group, metric in sorted(members, key=lambda key: key[0] == "all"):
        weight_of = members[group, metric]
        origins = [configs[name].name or name for name in weight_of]
        found[group] |= _average(
            [tasks[name] for name in weight_of], metric, [*weight_of.values()], origins
        )
    return found


def _average(tasks: list[Scores], metric: str, weights: list[int], origins: list[str]) -> Scores:
    def values(name: str) -> list[float]:
        return [math.nan if (value := task[name]) is None else value for task in tasks]

    average: Scores = {metric: fmean(values(metric), weights)}
    error = f"{metric}_stderr"
    if all(error in task for task in tasks):
        average[error] = error_of_average(values(error), weights, origins)
    return average
