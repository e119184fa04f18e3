"""Finds the score that `stop_early` names, and refuses one for which its promise cannot be kept."""

from collections import defaultdict
from collections.abc import Sequence

from lighteval_batch.analysis.compare.pairing import Samples, differences_from
from lighteval_batch.config.baseline import Baseline
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.stop_early import StopEarly
from lighteval_batch.config.suites import SCORE, SUITE, SuiteMember
from lighteval_batch.errors import InputError, some, suggestion
from lighteval_batch.metrics.statistics import is_mean
from lighteval_batch.results.groups import groups_of
from lighteval_batch.results.loggers import TaskConfigLogger
from lighteval_batch.results.reading import Results
from lighteval_batch.results.suites import suite_configs
from lighteval_batch.runs.draw import Draw
from lighteval_batch.runs.records import Question
from lighteval_batch.tasks.bridges.scoring import BridgedMetric
from lighteval_batch.tasks.suites import directions_of, pin_member
from lighteval_batch.tasks.task import Task

_AVERAGE = ":_average|"


def draw_for(manifest: Manifest, tasks: Sequence[Task]) -> Draw | None:
    """Returns the rounds of a manifest whose suites and baseline are pinned, if it stops early."""
    if not manifest.stop_early:
        return None
    try:
        draw = Draw(_question(manifest, manifest.stop_early, tasks), tasks)
        if manifest.baseline:
            _check_gate(manifest.baseline, draw)
    except InputError as error:
        raise InputError(f"stop_early: {error}") from error
    return draw


def _question(manifest: Manifest, settings: StopEarly, tasks: Sequence[Task]) -> Question:
    by_name, described = {task.name: task for task in tasks}, TaskConfigLogger()
    for task in tasks:
        described.log(task, None)
    members = _members(manifest, settings, tasks)
    [suite] = suite_configs({"": members}, by_name, described.tasks_configs).values()
    shares: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for (name, metric), share in suite.shares.items():
        _check_mean(by_name[name], metric)
        shares[name][metric] = share
    first, first_metric = next(iter(suite.shares))
    key, metric = settings.score, SCORE
    if not key.startswith(SUITE):
        average = f"{members[0].name}{_AVERAGE}"
        groups = groups_of(first, described.tasks_configs[first])
        named = next((group for group in groups if group.startswith(average)), key)
        key, metric = named if len(shares) > 1 else first, first_metric
    return Question(
        key=key,
        metric=metric,
        higher_is_better=directions_of(by_name[first]).get(first_metric, True),
        shares=shares,
        seed=settings.seed,
        sharing=max(map(len, suite.shared_rows), default=1),
    )


def _members(manifest: Manifest, settings: StopEarly, tasks: Sequence[Task]) -> list[SuiteMember]:
    name = settings.score.removeprefix(SUITE)
    if settings.score.startswith(SUITE):
        if name not in manifest.suites:
            hint = suggestion(name, manifest.suites) if manifest.suites else "Define it in suites."
            raise InputError(f"There is no suite {name!r}. {hint}")
        if settings.metric not in (None, SCORE):
            raise InputError("A suite has one score, so leave out metric.")
        return manifest.suites[name]
    if name in manifest.suites:
        raise InputError(f"{name} is a suite. Write {SUITE}{name}.")
    member = {"task": name.replace(_AVERAGE, "|"), "metric": settings.metric}
    return [pin_member(SuiteMember.parse(member, "score"), tasks)]


def _check_mean(task: Task, name: str) -> None:
    for metric in task.config.metrics:
        if isinstance(metric, BridgedMetric):
            function = metric.rule(name)[1] if name in (metric.rehearsed or ()) else None
        else:
            function = metric.get_corpus_aggregations().get(name)
        if is_mean(function):
            return
    raise InputError(
        f"{name} of {task.name} is not known to be a mean of the samples' scores, so a part of "
        "them cannot vouch for the whole. Name another score, or remove stop_early."
    )


def _check_gate(rules: Baseline, draw: Draw) -> None:
    question = draw.question
    if rules.is_pooled:
        raise InputError("The baseline must be one run, and not a pool.")
    is_named = question.metric in rules.metrics or question.key.removeprefix(SUITE) in rules.suites
    if rules.is_selective and not is_named:
        raise InputError(f"The baseline's metrics and suites leave {question.key} out of the gate.")
    draw.values_in(baseline := Results.read(rules.results))
    for task in () if rules.common_samples else draw.tasks:
        _check_pairs(baseline, task)


def _check_pairs(baseline: Results, task: Task) -> None:
    """Refuses what the full run's gate would, since a stopped one sees only some samples."""
    found = differences_from(Samples(baseline, task.name), task.docs)
    if (version := baseline.tasks[task.name].version) != task.config.version:
        found.append(f"its versions are {version} and {task.config.version}")
    if found:
        raise InputError(
            f"{task.name} cannot be paired with the baseline {baseline.url}: {some(found)}. "
            "Run the same samples, or set baseline.common_samples."
        )
