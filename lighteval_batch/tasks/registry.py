"""Finds the definitions that a manifest's task entries name."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from lighteval_batch.config.task_entries import TaskEntry
from lighteval_batch.errors import InputError, suggestion
from lighteval_batch.metrics.builtin import find_metrics
from lighteval_batch.tasks.custom import load_custom_tasks
from lighteval_batch.tasks.library import built_in_tasks
from lighteval_batch.tasks.task_config import LightevalTaskConfig


def select_tasks(
    entries: Sequence[TaskEntry], custom_tasks: Sequence[str]
) -> list[tuple[TaskEntry, LightevalTaskConfig]]:
    """One entry for each task, with groups expanded and the entry's choices applied."""
    custom, names = load_custom_tasks(custom_tasks), {e.name.removesuffix(":*") for e in entries}
    known = built_in_tasks(names) | custom
    if not names <= known.keys() | _groups(known).keys():
        known = built_in_tasks() | known
    groups = _groups(known)
    selected: dict[str, tuple[TaskEntry, LightevalTaskConfig]] = {}
    for entry in entries:
        name = entry.name.removesuffix(":*")
        if name not in known and name not in groups:
            raise InputError(
                f"Unknown task {name!r}. {suggestion(name, [*known, *groups])} "
                "Tasks of your own are loaded by custom_tasks."
            )
        for member in [entry.name] if entry.name in known else groups.get(name, [name]):
            single = entry.model_copy(update={"task": f"{member}|{entry.shots}"})
            if single.task in selected and selected[single.task][0] != single:
                raise InputError(
                    f"The task {single.task} is listed twice with different settings, "
                    "and its results have one key. Put one of them in another manifest."
                )
            selected[single.task] = single, _configure(known[member], single)
    return list(selected.values())


def _groups(known: dict[str, LightevalTaskConfig]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in known:
        if ":" in name:
            groups[name.partition(":")[0]].append(name)
    return dict(groups)


def _configure(config: LightevalTaskConfig, entry: TaskEntry) -> LightevalTaskConfig:
    named = find_metrics(entry.metrics or (), config.metrics, config.optional_metrics)
    return replace(
        config,
        metrics=named or config.metrics,
        few_shots_select=entry.few_shots_select or config.few_shots_select or "balanced",
    )
