"""Finds the definitions that a manifest's task entries name."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import starmap
from typing import TYPE_CHECKING

from lighteval_batch.config.suites import SuiteMember
from lighteval_batch.config.task_entries import LIGHTEVAL, LM_EVAL, TaskEntry
from lighteval_batch.config.task_files import lm_eval_files
from lighteval_batch.errors import InputError, suggestion
from lighteval_batch.metrics.builtin import find_metric
from lighteval_batch.metrics.corpus.gold_bits import GOLD_BITS
from lighteval_batch.metrics.metric import Metric
from lighteval_batch.metrics.sampling import SamplingMetric
from lighteval_batch.samples import SamplingMethod
from lighteval_batch.tasks.bridges import require
from lighteval_batch.tasks.bridges.scoring import BridgedMetric
from lighteval_batch.tasks.custom.definitions import load_custom
from lighteval_batch.tasks.custom.own_metrics import named_metrics
from lighteval_batch.tasks.library import built_in_tasks
from lighteval_batch.tasks.task_config import LightevalTaskConfig

if TYPE_CHECKING:
    from lighteval_batch.tasks.bridges.lm_eval_catalogue import Catalogue
    from lighteval_batch.tasks.bridges.lm_eval_recipe import Recipe

type Definition = LightevalTaskConfig | Recipe
type Known = dict[str, LightevalTaskConfig]


def select_tasks(
    entries: Sequence[TaskEntry],
    custom_tasks: Sequence[str],
    suite_members: Sequence[SuiteMember] = (),
    listed_as: defaultdict[str, list[str]] | None = None,
) -> list[tuple[TaskEntry, Definition]]:
    """Returns each task's entry and definition, with groups expanded and settings applied.

    A task also gets the metrics that suites name for it.
    `listed_as` gets, by each task's key, the keys of the entries that stand for it.
    """
    names = {entry.name.removesuffix(":*") for entry in entries}
    in_lm_eval = sorted(name for name in names if name.startswith(LM_EVAL))
    custom = load_custom(custom_tasks)
    known = _known(names.difference(in_lm_eval), custom.tasks)
    _check_new_names(entries, known)
    catalogue = lm_eval_catalogue(in_lm_eval[0], custom_tasks) if in_lm_eval else None
    groups, new_names = _groups(known), {entry.new_name for entry in entries}
    selected: dict[str, tuple[TaskEntry, Definition]] = {}
    listed_as = defaultdict(list) if listed_as is None else listed_as
    for entry in entries:
        members: Iterable[tuple[TaskEntry, Definition]] = (
            catalogue.select(entry)
            if catalogue and entry.name.startswith(LM_EVAL)
            else _members(entry, known, groups)
        )
        for member, definition in members:
            single = _renamed(member, entry)
            if single.key in selected and selected[single.key][0] != single:
                raise InputError(
                    f"The task {single.key} is listed twice with different settings, "
                    "and its results have one key. Give each a name of its own with 'as'."
                )
            selected[single.key] = single, definition
            listed_as[single.key].append(entry.key)
            # Tasks that are named `mine:a` and `mine:b` are the group `mine`.
            if entry.new_name and (head := entry.new_name.partition(":")[0]) not in new_names:
                listed_as[single.key].append(f"{head}|{single.shots}")

    def configured(entry: TaskEntry, definition: Definition) -> tuple[TaskEntry, Definition]:
        wanted = dict.fromkeys(
            member.metric
            for member in suite_members
            if member.metric and member.stands_for(entry.key, listed_as[entry.key])
        )
        if isinstance(definition, LightevalTaskConfig):
            return entry, _configure(definition, entry, custom.metrics, wanted)
        return entry, replace(definition, adds_gold_bits=GOLD_BITS in wanted)

    return list(starmap(configured, selected.values()))


def _check_new_names(entries: Sequence[TaskEntry], known: Known) -> None:
    """Refuses an `as` under which one task's scores would pass for another's, or join them."""
    derived = [(entry.new_name, entry) for entry in entries if entry.new_name]
    names = built_in_tasks() | known if derived else {}
    taken = {name.partition(":")[0].casefold(): name.partition(":")[0] for name in names}
    origins: dict[str, str] = {}
    for name, entry in derived:
        if other := taken.get(name.partition(":")[0].casefold()):
            raise InputError(
                f"{entry.task} cannot run as {name!r}, since {other} is already a task or a "
                "group. Choose a new name."
            )
        if (first := origins.setdefault(name, entry.name)) != entry.name:
            raise InputError(
                f"Both {first} and {entry.name} would run as {name!r}. Give each a name of its own."
            )


def _renamed(member: TaskEntry, entry: TaskEntry) -> TaskEntry:
    """Names a group's task after the group's `as`: `mmlu:anatomy` as `brief:anatomy`."""
    if not entry.new_name or member.name == entry.name:
        return member
    if ":" in entry.new_name:
        raise InputError(f"{entry.task} is a group, so its 'as' needs a name without ':'.")
    subset = member.name.removeprefix(entry.name.removesuffix(":*") + ":").removeprefix(LM_EVAL)
    return member.model_copy(update={"new_name": f"{entry.new_name}:{subset}"})


def lm_eval_catalogue(wanted: str, custom_tasks: Sequence[str]) -> "Catalogue":
    require("lm_eval", wanted)
    from lighteval_batch.tasks.bridges.lm_eval_catalogue import Catalogue

    return Catalogue(lm_eval_files(custom_tasks))


def _known(names: set[str], known: Known) -> Known:
    if bridged := sorted(name for name in names - known.keys() if name.startswith(LIGHTEVAL)):
        require("lighteval", bridged[0])
        from lighteval_batch.tasks.bridges.lighteval_index import lighteval_tasks

        known = lighteval_tasks(bridged) | known
    if unprefixed := names.difference(bridged):
        known = built_in_tasks(unprefixed) | known
    if not unprefixed <= known.keys() | _groups(known).keys():
        known = built_in_tasks() | known
    return known


def _members(
    entry: TaskEntry, known: Known, groups: dict[str, list[str]]
) -> Iterator[tuple[TaskEntry, LightevalTaskConfig]]:
    name = entry.name.removesuffix(":*")
    if name not in known and name not in groups:
        raise InputError(
            f"Unknown task {name!r}. {suggestion(name, [*known, *groups])} "
            "Tasks of your own are loaded by custom_tasks. Write those of lighteval's catalogue "
            f"as {LIGHTEVAL}NAME, and those of lm-eval or its YAML as {LM_EVAL}NAME."
        )
    members = [entry.name] if entry.name in known else groups.get(name, [name])
    # In lighteval a task's name, such as bbq, also stands for the tasks below it.
    # It has no built-in task below it, even where a built-in group has its name.
    below = [member for member in groups.get(entry.name, ()) if known[member].packages]
    is_head = below and entry.name in known and known[entry.name].packages
    for member in members + (below if is_head and not entry.group else []):
        group = entry.task if is_head and member == name else entry.group
        single = entry.model_copy(update={"task": f"{member}|{entry.shots}", "group": group})
        yield single, known[member]


def _groups(known: Known) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in known:
        if ":" in name:
            groups[name.partition(":")[0]].append(name)
    return dict(groups)


def _configure(
    config: LightevalTaskConfig, entry: TaskEntry, own: Sequence[Metric], of_suites: Iterable[str]
) -> LightevalTaskConfig:
    """Applies an entry's metrics and shots, and adds the metrics that only suites name."""
    find = partial(named_metrics, of_task=config.metrics, optional=config.optional_metrics, own=own)
    named = find(names := entry.metrics or [])
    metrics = named or config.metrics
    added = [name for name in of_suites if _can_be_added(name, metrics, config, own)]
    for_suites = find([*names, *added])[len(names) :]
    named = [*named, *for_suites]
    if config.packages and any(isinstance(metric.computation, SamplingMetric) for metric in named):
        raise InputError(
            f"{entry.task}: pass@k, maj@n and avg@n cannot judge answers by the rule of a task "
            "written for lighteval. Use a built-in task, or one that has such a metric."
        )
    of_prompt = [metric for metric in named if metric.category == SamplingMethod.PERPLEXITY]
    if of_prompt and SamplingMethod.PERPLEXITY not in config.methods:
        raise InputError(
            f"{entry.task}: {of_prompt[0].names[0]} would measure the questions of this task, "
            "and not its answers. Use gold_bits_per_byte."
        )
    return replace(
        config,
        metrics=[*metrics, *for_suites],
        added_metrics=added,
        few_shots_select=entry.few_shots_select or config.few_shots_select or "balanced",
    )


def _can_be_added(
    name: str, metrics: Sequence[Metric], config: LightevalTaskConfig, own: Sequence[Metric]
) -> bool:
    """Tells whether a name is a known metric's, and none of the scores that a task gives."""
    if any(name in metric.names for metric in metrics):
        return False
    if any(isinstance(metric, BridgedMetric) for metric in metrics):  # it may give undeclared ones
        return name == GOLD_BITS or any(name in metric.names for metric in own)
    try:
        find_metric(name, config.metrics, [*config.optional_metrics, *own])
    except InputError:
        return False  # pinning the suite names the mistake
    return True
