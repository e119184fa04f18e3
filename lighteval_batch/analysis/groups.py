"""Which averages a task counts in, and with what weight."""

from collections import Counter
from collections.abc import Callable
from typing import Any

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
