"""A suite's entry in the results: what it is made of, its score and its standard error."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from lighteval_batch.config.suites import SCORE, SUITE, SuiteMember
from lighteval_batch.metrics.shared_rows import Term, error_of_sum
from lighteval_batch.metrics.statistics import by_row, fitted_to
from lighteval_batch.results.groups import Weights, weights_in_groups
from lighteval_batch.results.schema import MemberConfig, Scores, SuiteConfig, TaskConfig
from lighteval_batch.tasks.suites import Suites, sharing_rows
from lighteval_batch.tasks.task import Task

logger = logging.getLogger(__name__)

type Values = Mapping[str, Mapping[str, list[Any]]]  # the samples', by task and metric


def suite_configs(
    pinned: Suites, tasks: dict[str, Task], configs: dict[str, TaskConfig]
) -> dict[str, SuiteConfig]:
    """Describes each suite, under its key in the results."""
    weights, found = weights_in_groups(configs), {}
    for name, members in pinned.items():
        described = [_described(member, weights) for member in members]
        own = dict.fromkeys(task for member in described for task in member.tasks)
        found[SUITE + name] = SuiteConfig(
            higher_is_better=all(
                metric.directions.get(member.metric, True)
                for member in described
                for task in member.tasks
                for metric in configs[task].metrics
            ),
            members=described,
            shared_rows=sharing_rows(tasks[task] for task in own),
        )
    return found


def _described(member: SuiteMember, weights: Weights) -> MemberConfig:
    """Weighs a group's tasks as its own average does."""
    assert member.tasks and member.metric, "a plan pins them"
    metric, average = member.metric, f"{member.name}:_average|"

    def weight_of(task: str) -> int:
        return next((w for key, w in weights(task, metric).items() if key.startswith(average)), 1)

    tasks = {task: weight_of(task) for task in member.tasks}
    return MemberConfig(name=member.task, metric=metric, weight=member.weight, tasks=tasks)


def suite_scores(
    suite: SuiteConfig, scores: dict[str, Scores], tasks: dict[str, Task], values: Values
) -> Scores:
    """Returns a suite's score, with its standard error if all of its members have one."""
    shares, parts, errors = suite.shares, [], {}
    for (task, metric), share in shares.items():
        if metric not in scores[task]:
            logger.warning("%s gave no score %r, so its suite has none.", task, metric)
        parts.append(math.nan if (value := scores[task].get(metric)) is None else share * value)
        if (error := scores[task].get(f"{metric}_stderr")) is not None:
            errors[task, metric] = share * error
    if len(errors) < len(shares):
        return {SCORE: sum(parts)}

    def term(name: str, metric: str) -> Term:
        task, own = tasks[name], values[name][metric]
        functions = (each.get_corpus_aggregations() for each in task.config.metrics)
        aggregation = next(by_name[metric] for by_name in functions if metric in by_name)
        rows = [doc.id for doc in task.docs[: len(task.docs) // task.seeds]]
        depends = by_row(fitted_to(own, aggregation), own, task.seeds)
        return Term(errors[name, metric], rows, depends)

    of_families = (
        error_of_sum([term(*part) for part in family]) if family[1:] else errors[family[0]]
        for family in suite.families
    )
    return {SCORE: sum(parts), f"{SCORE}_stderr": math.hypot(*of_families)}
