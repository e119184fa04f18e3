"""How a candidate's scores differ from a baseline's, for each task, group and suite."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from statistics import fmean
from typing import Any

import numpy as np

from lighteval_batch.analysis.compare import significance
from lighteval_batch.analysis.compare.pairing import Pairs, Samples, pair
from lighteval_batch.analysis.compare.parts import rows_of_parts
from lighteval_batch.analysis.compare.rescoring import corpus_scorer, is_mean
from lighteval_batch.analysis.compare.sides import Side
from lighteval_batch.analysis.compare.significance import Difference
from lighteval_batch.config.baseline import ComparisonRules
from lighteval_batch.config.suites import SCORE, SUITE
from lighteval_batch.errors import InputError, some, suggestion
from lighteval_batch.metrics.shared_rows import Term, error_of_sum
from lighteval_batch.metrics.statistics import ByRow
from lighteval_batch.results.groups import Weights, weights_in_groups
from lighteval_batch.results.reading import Results, Score
from lighteval_batch.results.schema import Part, SuiteConfig
from lighteval_batch.results.stops import described


@dataclass(frozen=True)
class Rows:
    """The samples behind a task's difference, by which a suite relates its members."""

    ids: Sequence[str]
    differing: np.ndarray  # for each, whether the runs differ on it
    by_row: ByRow | None  # of the difference


@dataclass(frozen=True)
class Change:
    """How one score changed. Where samples are left out, the two scores are those of the rest."""

    task: str
    metric: str
    higher_is_better: bool
    samples: int
    baseline: float | None
    candidate: float | None
    moved: tuple[int, int] | None = None  # samples that got worse, and better
    difference: Difference | None = None
    why_untested: str = ""
    corrected_p: float | None = None
    is_partial: bool = False  # samples are left out, which an untested score still holds
    by_seed: Sequence[np.ndarray] = ()  # the baseline's scores and the candidate's, if tested
    rows: Rows | None = None
    origin: str = ""  # the task's own name, which its entries share with their samples
    is_by_column: bool = (
        False  # of `scores_by`: it counts in no average, and may be too small to test
    )

    def gain(self, difference: float) -> float:
        """Returns a difference with the sign that makes an improvement positive."""
        return difference if self.higher_is_better else -difference


@dataclass
class Comparison:
    """The changes of all scores between two sides, and the rules that judge them."""

    baseline: Side
    candidate: Side
    rules: ComparisonRules
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    suites: dict[str, SuiteConfig] = field(default_factory=dict)  # as applied to both sides

    @property
    def runs(self) -> list[Results]:
        return [*self.baseline.runs, *self.candidate.runs]

    def of_sides[T](self, of_runs: Sequence[T]) -> list[tuple[Side, Sequence[T]]]:
        """Returns each side with its own of the values, of which there is one for each run."""
        count = len(self.baseline.runs)
        return [(self.baseline, of_runs[:count]), (self.candidate, of_runs[count:])]

    def means(self, of_runs: Sequence[Any]) -> list[Any]:
        """Returns the baseline's mean and the candidate's. One with an undefined value is None."""
        return [
            None if any(value is None for value in own) else side.mean(own)
            for side, own in self.of_sides(of_runs)
        ]

    def verdict(self, change: Change) -> str:
        if change.candidate is None and change.baseline is not None and not change.is_by_column:
            return "worse"  # such as an infinite perplexity
        if not change.difference or change.corrected_p is None:
            return "not tested"
        if change.corrected_p >= 1 - self.rules.confidence:
            return "unclear" if change.difference.differing else "same"
        gain = change.gain(change.difference.value)
        return "better" if gain > 0 else "tolerated" if self._tolerates(gain) else "worse"

    def may_hide_drop(self, change: Change) -> bool:
        """Tells whether a score with no test has dropped, or may have on the paired samples."""
        if change.difference or change.is_by_column:
            return False
        if change.baseline is None or change.candidate is None:
            return False
        gain = change.gain(change.candidate - change.baseline)
        return change.is_partial or not self._tolerates(gain)

    def _tolerates(self, gain: float) -> bool:
        return round(-gain - self.rules.tolerance, 12) <= 0


def compare(
    baseline: Side, candidate: Side, rules: ComparisonRules, *, may_have_stopped: bool = False
) -> Comparison:
    """Pairs the runs' samples and tests each score. Raises InputError if they do not pair."""
    comparison = Comparison(baseline, candidate, rules)
    stops = [
        f"{run.model_name} {described(record)}"
        for run in comparison.runs
        if (record := run.general.stopped_early)
    ]
    comparison.notes += stops if may_have_stopped else []
    suites = _chosen_suites(comparison.runs, rules)
    members = {part for suite in suites.values() for part in suite.shares}

    def is_shown(metric: str) -> bool:
        return metric in rules.metrics or not rules.is_selective

    of_tasks = _changes_of_tasks(
        comparison,
        lambda part: is_shown(part[1]) or part in members,
        [] if may_have_stopped else stops,
    )
    changes = [change for change in of_tasks if is_shown(change.metric)]
    changes += averages(changes, weights_in_groups(baseline.last.tasks))
    by_part = {(change.task, change.metric): change for change in of_tasks}
    for key, suite in suites.items():
        if lacking := [" ".join(part) for part in suite.shares if part not in by_part]:
            why = f"{key} cannot be compared, since the runs do not share {some(lacking)}"
            if rules.is_selective:
                raise InputError(f"{why}.")
            comparison.notes.append(why)
            continue
        if any(run.suites.get(key, suite).shares != suite.shares for run in comparison.runs):
            comparison.notes.append(f"{key} differs between the runs, and all get the candidate's")
        comparison.suites[key] = suite
        changes.append(_of_suite(key, suite, by_part))
    comparison.changes = with_corrected_p(list(map(_with_seeds, changes)))
    return comparison


def _chosen_suites(runs: list[Results], rules: ComparisonRules) -> dict[str, SuiteConfig]:
    """Returns the suites that the rules select, each as the last run that has it defines it."""
    suites = {key: suite for run in runs for key, suite in run.suites.items()}
    for name in (name for name in rules.suites if SUITE + name not in suites):
        known = [key.removeprefix(SUITE) for key in suites]
        hint = suggestion(name, known) if known else "Define it under suites in the manifest."
        raise InputError(f"The runs have no suite {name!r}. {hint}")
    if SCORE in rules.metrics or not rules.is_selective:
        return suites
    return {SUITE + name: suites[SUITE + name] for name in rules.suites}


def _changes_of_tasks(
    comparison: Comparison, is_needed: Callable[[Part], bool], differences: list[str]
) -> list[Change]:
    """Tests each needed score of a task, and notes how else each run differs from the first."""
    rules, (first, *others) = comparison.rules, comparison.runs
    scores = _common_scores(comparison, is_needed)
    names = [f"{other.model_name}: " if others[1:] else "" for other in others]
    differences = differences + [
        f"{name}Only the {role} has {some(only)}"
        for name, run in zip(names, others, strict=True)
        for role, one, other in (("baseline", first, run), ("other", run, first))
        if (only := [task for task in one.tasks if task not in other.tasks])
    ]
    changes = []
    for task in (task for task in first.tasks if all(task in run.tasks for run in others)):
        samples = [Samples(run, task) for run in comparison.runs]
        pairs = pair(*samples)
        differences += [
            f"{name}{task}: {difference}"
            for name, run, of_samples in zip(names, others, pairs.differences, strict=True)
            for difference in of_samples + _other_differences(first, run, task, is_needed)
        ]
        if pairs.count and (rules.common_samples or not differences):
            changes += [_change(comparison, each, samples, pairs) for each in scores[task]]
            changes += _changes_by_column(comparison, task, scores, samples, pairs)
    listed = "".join(f"\n  {difference}." for difference in differences[:10])
    if len(differences) > 10:
        listed += f"\n  And {len(differences) - 10} more."
    if not changes and (rules.common_samples or not differences):
        raise InputError(f"The runs have no samples and metrics in common.{listed}")
    if differences and not rules.common_samples:
        raise InputError(
            f"The runs cannot be paired:{listed}\nTo pair the samples that both have, whatever "
            "their prompts, use --common-samples or baseline.common_samples."
        )
    comparison.notes += differences
    return changes


def averages(changes: list[Change], weights: Weights) -> list[Change]:
    """Returns the change of each group, and then that of all tasks, as in the results file."""
    groups: defaultdict[tuple[str, str, bool], list[tuple[Change, float]]] = defaultdict(list)
    for change in (change for change in changes if change.difference and not change.is_by_column):
        for group, weight in weights(change.task, change.metric).items():
            groups[group, change.metric, change.higher_is_better].append((change, weight))
    keys = sorted(groups, key=lambda key: key[0] == "all")
    return [_of_group(*key, groups[key]) for key in keys if len(groups[key]) > 1]


def with_corrected_p(changes: list[Change]) -> list[Change]:
    """Corrects the changes' p-values for the number of tests."""
    p_values = iter(
        significance.corrected([c.difference.p_value() for c in changes if c.difference])
    )
    return [replace(c, corrected_p=next(p_values)) if c.difference else c for c in changes]


def _with_seeds(change: Change) -> Change:
    if not change.difference:
        return change
    return replace(change, difference=significance.across_seeds(change.difference, change.by_seed))


def _mean(
    row: str, metric: str, higher_is_better: bool, weighted: list[tuple[Change, float]]
) -> Change:
    """Returns the weighted mean of changes, without a test."""
    members, weights = zip(*weighted, strict=True)
    moved = [member.moved for member in members if member.moved]
    baseline, candidate = (
        None if None in side else fmean(side, weights)
        for side in zip(*((member.baseline, member.candidate) for member in members), strict=True)
    )
    sides = zip(*(member.by_seed for member in members), strict=False)
    return Change(
        row,
        metric,
        higher_is_better,
        sum(member.samples for member in members),
        baseline,
        candidate,
        (sum(worse for worse, _ in moved), sum(better for _, better in moved)) if moved else None,
        by_seed=[np.average(side, axis=0, weights=weights) for side in sides],
    )


def _of_group(
    group: str, metric: str, higher_is_better: bool, weighted: list[tuple[Change, float]]
) -> Change:
    families: defaultdict[str, list[tuple[Difference, float]]] = defaultdict(list)
    for member, weight in weighted:
        assert member.difference
        family = member.origin or member.task.rpartition("|")[0]
        families[family].append((member.difference, weight))
    difference = significance.of_average(list(families.values()))
    return replace(_mean(group, metric, higher_is_better, weighted), difference=difference)


def _of_suite(key: str, suite: SuiteConfig, changes: dict[Part, Change]) -> Change:
    weighted = {part: (changes[part], share) for part, share in suite.shares.items()}
    whole = _mean(key, SCORE, suite.higher_is_better, list(weighted.values()))
    whole = replace(whole, is_partial=any(changes[part].is_partial for part in weighted))
    if untested := [" ".join(part) for part in weighted if not changes[part].difference]:
        return replace(whole, why_untested=f"its member {untested[0]} is not tested")
    families = [
        (_on_same_rows([weighted[part] for part in own]), sum(weighted[part][1] for part in own))
        for own in suite.families
    ]
    difference = significance.of_average([[family] for family in families])
    return replace(whole, samples=difference.clusters, difference=difference)


def _on_same_rows(weighted: list[tuple[Change, float]]) -> Difference:
    """Returns the weighted mean of differences that may share samples, each counted once."""
    members = [(c.difference, c.rows, share) for c, share in weighted if c.difference and c.rows]
    differences, rows, shares = zip(*members, strict=True)
    terms = [Term(own.error * share, its.ids, its.by_row) for own, its, share in members]
    ids = set(chain(*(own.ids for own in rows)))
    differing = set(chain(*(compress(own.ids, own.differing) for own in rows)))
    return Difference(
        fmean([own.value for own in differences], shares),
        (error_of_sum(terms) if terms[1:] else terms[0].error) / sum(shares),
        min(own.freedom for own in differences),
        max(len(ids), *(own.clusters for own in differences)),
        max(len(differing), *(own.differing for own in differences)),
    )


def _common_scores(
    comparison: Comparison, is_needed: Callable[[Part], bool]
) -> defaultdict[str, list[list[Score]]]:
    """Returns each task's needed scores that all runs have, each with a value for every run."""
    of_runs = [{(s.task, s.metric): s for s in run.scores} for run in comparison.runs]
    common = [part for part in of_runs[0] if all(part in scores for scores in of_runs)]
    names = {metric for _, metric in common}
    if any(run.suites for run in comparison.runs):
        names.add(SCORE)
    for metric in comparison.rules.metrics:
        if metric not in names:
            hint = suggestion(metric, names) if names else ""
            raise InputError(f"The runs have no metric {metric!r} in common. {hint}")
    by_task = defaultdict(list)
    for part in filter(is_needed, common):
        by_task[part[0]].append([scores[part] for scores in of_runs])
    return by_task


def _other_differences(
    baseline: Results, candidate: Results, task: str, is_needed: Callable[[Part], bool]
) -> list[str]:
    """Says what differs in a task besides its samples: its version and its metrics."""
    versions = [results.tasks[task].version for results in (baseline, candidate)]
    found = []
    if versions[0] != versions[1]:
        found.append("its versions are {} and {}".format(*versions))
    # A metric that was dropped would leave the gate without anyone noticing.
    if dropped := [
        metric
        for metric in baseline.content.results[task].keys() - candidate.content.results[task].keys()
        if not metric.endswith("_stderr") and is_needed((task, metric))
    ]:
        found.append(f"only the baseline has {some(sorted(dropped))}")
    return found


def _changes_by_column(
    comparison: Comparison,
    task: str,
    scores: defaultdict[str, list[list[Score]]],
    samples: list[Samples],
    pairs: Pairs,
) -> Iterator[Change]:
    """Tests a task's `scores_by` that all runs have, on the rows that the candidate gives each."""
    last = comparison.runs[-1]
    rows = rows_of_parts(last, task)
    wholes = {of_runs[0].metric: of_runs for of_runs in scores[task]}
    for key in last.tasks[task].parts:
        own = pairs.within(rows.get(key, []))
        for of_runs in (each for each in scores[key] if each[0].metric in wholes):
            change = _change(comparison, of_runs, samples, own, wholes[of_runs[0].metric])
            why = change.why_untested if own.count else "none of its samples can be paired"
            yield replace(change, is_by_column=True, why_untested=why)


def _change(
    comparison: Comparison,
    scores: list[Score],
    samples: list[Samples],
    pairs: Pairs,
    of_task: list[Score] | None = None,
) -> Change:
    """Tests one score in the best way that its details allow, or says why none does.

    For a score of a part of a task, `of_task` are those of the whole, which tell its rule.
    """
    first, of_task = scores[0], of_task or scores
    before, after = comparison.means([score.value for score in scores])
    change = Change(first.task, first.metric, first.higher_is_better, pairs.count, before, after)
    change = replace(
        change,
        is_partial=any(len(run.rows) > len(pairs.clusters) for run in samples),
        origin=str(comparison.baseline.last.tasks[of_task[0].task].name),
    )
    stored = [score.value for score in of_task if score.value is not None]
    values = [own for run in samples if (own := run.values(first.metric)) is not None]
    if len(stored) < len(scores) or None in (before, after):
        return replace(change, why_untested="a score is undefined")
    if len(values) < len(scores):
        return replace(change, why_untested="the details have no values of it")
    if pairs.count < 2:
        return replace(change, why_untested="one sample shows nothing")
    if all(map(is_mean, values, stored)):
        return _of_means(comparison, change, values, pairs)
    paired = ([own[row] for row in rows] for own, rows in zip(values, pairs.rows, strict=True))
    unlike = [any(value != one for value in rest) for one, *rest in zip(*paired, strict=True)]
    rows = Rows(pairs.ids, np.bincount(pairs.clusters, unlike) > 0, None)
    differing = int(rows.differing.sum())
    scorers = [
        scorer
        for run, own, score in zip(samples, values, stored, strict=True)
        if (scorer := corpus_scorer(run, first.metric, own, score))
    ]
    if len(scorers) < len(scores):
        errors = [score.stderr for score in scores]
        has_errors = None not in errors and all(run.has_true_errors for run in samples)
        # With no sample changed, a score that moves was made by another function.
        if change.is_partial or not has_errors or (len(set(stored)) > 1 and not differing):
            return replace(change, why_untested="no known rule gives its score from the details")
        # A side's runs share their samples, so their errors do not cancel.
        difference = significance.of_scores(
            after - before, comparison.means(errors), pairs.count, differing
        )
        return _tested(comparison, change, stored, difference, rows)

    def of_runs(times: np.ndarray) -> list[float]:
        weights = times[pairs.clusters]
        return [
            scorer(np.bincount(places, weights, len(own)))
            for scorer, places, own in zip(scorers, pairs.rows, values, strict=True)
        ]

    def gap(times: np.ndarray) -> float:
        return float(np.diff(comparison.means(of_runs(times)))[0])

    difference = significance.of_corpus(gap, pairs.count, differing)
    if not math.isfinite(difference.error):
        return replace(change, why_untested="some draws of its samples have no score")
    rows = replace(rows, by_row=gap)
    return _tested(comparison, change, of_runs(np.ones(pairs.count)), difference, rows)


def _of_means(
    comparison: Comparison, change: Change, values: list[list[Any]], pairs: Pairs
) -> Change:
    of_runs = [
        np.bincount(pairs.clusters, np.array(own, float)[rows]) / np.bincount(pairs.clusters)
        for own, rows in zip(values, pairs.rows, strict=True)
    ]
    before, after = comparison.means(of_runs)
    if of_runs[2:]:  # the means of equal values may differ in their last bit
        after = np.where(np.isclose(after, before, rtol=1e-14, atol=0), before, after)
    down, up = int((after < before).sum()), int((after > before).sum())
    return _tested(
        comparison,
        replace(change, moved=(down, up) if change.higher_is_better else (up, down)),
        [float(own.mean()) for own in of_runs],
        significance.of_means(before, after),
        Rows(pairs.ids, after != before, after - before),
    )


def _tested(
    comparison: Comparison, change: Change, scores: list[float], difference: Difference, rows: Rows
) -> Change:
    """Completes a change, given each run's score on the paired samples."""
    before, after = comparison.means(scores)
    by_seed = [side.by_seed(own) for side, own in comparison.of_sides(scores)]
    return replace(
        change, baseline=before, candidate=after, difference=difference, by_seed=by_seed, rows=rows
    )
