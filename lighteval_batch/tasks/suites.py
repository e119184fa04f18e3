"""Finds the tasks and metrics that a manifest's suites name, and the mistakes in them."""

from collections.abc import Hashable, Iterable, Sequence

from lighteval_batch.config.suites import SuiteMember
from lighteval_batch.errors import InputError, some, suggestion
from lighteval_batch.metrics.corpus.gold_bits import GOLD_BITS
from lighteval_batch.samples import as_list
from lighteval_batch.tasks.bridges.scoring import BridgedMetric
from lighteval_batch.tasks.task import Task

type Suites = dict[str, list[SuiteMember]]


def pin_suites(suites: Suites, tasks: Sequence[Task]) -> Suites:
    """Returns the suites with each member's tasks and metric named. Raises InputError."""
    pinned = {}
    for name, members in suites.items():
        try:
            pinned[name] = [pin_member(member, tasks) for member in members]
            _check_members(pinned[name], {task.name: task for task in tasks})
        except InputError as error:
            raise InputError(f"suites.{name}: {error}") from error
    return pinned


def pin_member(member: SuiteMember, tasks: Sequence[Task]) -> SuiteMember:
    """Returns a member with its tasks and metric named."""
    by_name = {task.name: task for task in tasks}
    listed = [task.name for task in tasks if member.stands_for(task.name, task.listed_as)]
    names = member.tasks or listed or [member.key]
    for name in (name for name in names if name not in by_name):
        raise InputError(f"{name} is not among the tasks. {suggestion(name, by_name)}")
    chosen = [by_name[name] for name in names]
    metrics = [
        *{n: None for t in chosen for n in _metric_names(t) if n not in t.config.added_metrics}
    ]
    if not member.metric and len(metrics) > 1:
        raise InputError(f"{member.key} needs a metric. Choose from: {some(metrics, 20)}.")
    metric = member.metric or metrics[0]
    for task in filter(_knows_its_scores, chosen):
        if metric not in (own := _metric_names(task)):
            hint = suggestion(metric, [*own, GOLD_BITS])
            raise InputError(f"{task.name} has no score {metric!r}. {hint}")
    return SuiteMember(task=member.key, metric=metric, weight=member.weight, tasks=names)


def _knows_its_scores(task: Task) -> bool:
    """Another package's metric shows its scores only once it has run."""
    return all(m.rehearsed for m in task.config.metrics if isinstance(m, BridgedMetric))


def _metric_names(task: Task) -> list[str]:
    declared = (name for metric in task.config.metrics for name in metric.names)
    return list(dict.fromkeys([*directions_of(task), *declared]))


def directions_of(task: Task) -> dict[str, bool]:
    """Tells for each score, where it is known, whether higher is better."""
    found: dict[str, bool] = {}
    for metric in task.config.metrics:
        if isinstance(metric, BridgedMetric):
            found |= metric.rehearsed or {}
        else:
            found |= {name: bool(metric.is_higher_better(name)) for name in metric.names}
    return found


def _check_members(members: list[SuiteMember], tasks: dict[str, Task]) -> None:
    seen = set()
    examples = {}
    for member in members:
        if (key := (*(member.tasks or ()), member.metric)) in seen:
            raise InputError(f"{member.key} {member.metric} is listed twice. Give it a weight.")
        seen.add(key)
        for name in member.tasks or ():
            examples[directions_of(tasks[name]).get(member.metric or "")] = (
                f"{name} {member.metric}"
            )
    if True in examples and False in examples:
        raise InputError(
            f"Higher is better for {examples[True]}, and lower for {examples[False]}, so their "
            "mean means nothing. Put them in two suites."
        )


def sharing_rows(tasks: Iterable[Task]) -> list[list[str]]:
    """Groups the tasks in which a row's id stands for the same question.

    They read one subset of a dataset, or subsets of one size with the same gold indexes, as
    translations are.
    """
    families: list[tuple[set[Hashable], list[str]]] = []
    for task in tasks:
        config = task.config
        golds = frozenset((doc.id, *as_list(doc.gold_index)) for doc in task.docs)
        marks: set[Hashable] = {
            (config.hf_repo, config.hf_subset or "default", *config.evaluation_splits),
            (config.hf_repo, task.available_docs, golds),
        }
        alike = [family for family in families if marks & family[0]]
        families = [family for family in families if not marks & family[0]]
        names = [name for _, earlier in alike for name in earlier]
        families.append((marks.union(*(known for known, _ in alike)), [*names, task.name]))
    return [names for _, names in families if len(names) > 1]
