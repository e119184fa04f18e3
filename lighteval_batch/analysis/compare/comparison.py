"""How a candidate's scores differ from a baseline's, for each task and group."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from lighteval_batch.analysis.compare import significance
from lighteval_batch.analysis.compare.pairing import Pairs, Samples, pair
from lighteval_batch.analysis.compare.rescoring import corpus_scorer, is_mean
from lighteval_batch.analysis.compare.significance import Difference
from lighteval_batch.config.baseline import ComparisonRules
from lighteval_batch.errors import InputError, some, suggestion
from lighteval_batch.results.groups import Weights, weights_in_groups
from lighteval_batch.results.reading import Results, Score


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

    def gain(self, difference: float) -> float:
        """Returns a difference with the sign that makes an improvement positive."""
        return difference if self.higher_is_better else -difference


@dataclass
class Comparison:
    """The changes of all scores between two runs, and the rules that judge them."""

    baseline: Results
    candidate: Results
    rules: ComparisonRules
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def verdict(self, change: Change) -> str:
        if change.candidate is None and change.baseline is not None:
            return "worse"  # such as an infinite perplexity
        if not change.difference or change.corrected_p is None:
            return "not tested"
        if change.corrected_p >= 1 - self.rules.confidence:
            return "unclear" if change.difference.differing else "same"
        gain = change.gain(change.difference.value)
        return "better" if gain > 0 else "tolerated" if self._tolerates(gain) else "worse"

    def may_hide_drop(self, change: Change) -> bool:
        """Tells whether a score with no test has dropped, or may have on the paired samples."""
        if change.difference or change.baseline is None or change.candidate is None:
            return False
        gain = change.gain(change.candidate - change.baseline)
        return change.is_partial or not self._tolerates(gain)

    def _tolerates(self, gain: float) -> bool:
        return round(-gain - self.rules.tolerance, 12) <= 0


def compare(baseline: Results, candidate: Results, rules: ComparisonRules) -> Comparison:
    """Pairs two runs' samples and tests each score. Raises InputError if they do not pair."""
    comparison = Comparison(baseline, candidate, rules)
    scores = _common_scores(baseline, candidate, rules)
    differences = [
        f"Only the {role} has {some(only)}"
        for role, one, other in (("baseline", baseline, candidate), ("other", candidate, baseline))
        if (only := [task for task in one.tasks if task not in other.tasks])
    ]
    changes = []
    for task in (task for task in baseline.tasks if task in candidate.tasks):
        samples = Samples(baseline, task), Samples(candidate, task)
        pairs = pair(*samples)
        of_task = pairs.differences + _other_differences(baseline, candidate, task, rules)
        differences += [f"{task}: {difference}" for difference in of_task]
        if pairs.count and (rules.common_samples or not differences):
            changes += [_change(both, samples, pairs) for both in scores[task]]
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
    comparison.notes = differences
    weights = weights_in_groups(baseline.tasks)
    comparison.changes = with_corrected_p([*changes, *averages(changes, weights)])
    return comparison


def averages(changes: list[Change], weights: Weights) -> list[Change]:
    """Returns the change of each group, and then that of all tasks, as in the results file."""
    groups: defaultdict[tuple[str, str, bool], list[tuple[Change, int]]] = defaultdict(list)
    for change in (change for change in changes if change.difference):
        for group, weight in weights(change.task, change.metric).items():
            groups[group, change.metric, change.higher_is_better].append((change, weight))
    keys = sorted(groups, key=lambda key: key[0] == "all")
    return [_average(*key, groups[key]) for key in keys if len(groups[key]) > 1]


def with_corrected_p(changes: list[Change]) -> list[Change]:
    """Corrects the changes' p-values for the number of tests."""
    p_values = iter(
        significance.corrected([c.difference.p_value() for c in changes if c.difference])
    )
    return [replace(c, corrected_p=next(p_values)) if c.difference else c for c in changes]


def _average(
    group: str, metric: str, higher_is_better: bool, weighted: list[tuple[Change, int]]
) -> Change:
    families: defaultdict[str, list[tuple[Difference, int]]] = defaultdict(list)
    for member, weight in weighted:
        assert member.difference
        families[member.task.rpartition("|")[0]].append((member.difference, weight))
    members, weights = zip(*weighted, strict=True)
    moved = [member.moved for member in members if member.moved]
    return Change(
        group,
        metric,
        higher_is_better,
        sum(member.samples for member in members),
        fmean([member.baseline or 0 for member in members], weights),
        fmean([member.candidate or 0 for member in members], weights),
        (sum(worse for worse, _ in moved), sum(better for _, better in moved)) if moved else None,
        significance.of_average(list(families.values())),
    )


def _common_scores(
    baseline: Results, candidate: Results, rules: ComparisonRules
) -> defaultdict[str, list[tuple[Score, Score]]]:
    """Returns each task's scores that both runs have and the rules select."""
    theirs = {(score.task, score.metric): score for score in candidate.scores}
    common = [
        (s, theirs[s.task, s.metric]) for s in baseline.scores if (s.task, s.metric) in theirs
    ]
    names = {score.metric for score, _ in common}
    for metric in rules.metrics:
        if metric not in names:
            hint = suggestion(metric, names) if names else ""
            raise InputError(f"The runs have no metric {metric!r} in common. {hint}")
    by_task = defaultdict(list)
    for both in common:
        if both[0].metric in (rules.metrics or names):
            by_task[both[0].task].append(both)
    return by_task


def _other_differences(
    baseline: Results, candidate: Results, task: str, rules: ComparisonRules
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
        if not metric.endswith("_stderr") and metric in (rules.metrics or [metric])
    ]:
        found.append(f"only the baseline has {some(sorted(dropped))}")
    return found


def _change(scores: tuple[Score, Score], samples: tuple[Samples, Samples], pairs: Pairs) -> Change:
    """Tests one score in the best way that its details allow, or says why none does."""
    first, second = scores
    change = Change(
        first.task, first.metric, first.higher_is_better, pairs.count, first.value, second.value
    )
    change = replace(change, is_partial=any(len(run.rows) > len(pairs.clusters) for run in samples))
    old, new = (run.values(first.metric) for run in samples)
    if first.value is None or second.value is None:
        return replace(change, why_untested="a score is undefined")
    if old is None or new is None:
        return replace(change, why_untested="the details have no values of it")
    if pairs.count < 2:
        return replace(change, why_untested="one sample shows nothing")
    if is_mean(old, first.value) and is_mean(new, second.value):
        return _of_means(change, np.array(old, float), np.array(new, float), pairs)
    before = corpus_scorer(samples[0], first.metric, old, first.value)
    after = corpus_scorer(samples[1], first.metric, new, second.value)
    unlike = [old[one] != new[other] for one, other in zip(*pairs.rows, strict=True)]
    differing = len(set(pairs.clusters[unlike]))
    if not (before and after):
        errors = [score.stderr for score in scores if score.stderr is not None]
        has_errors = len(errors) == 2 and all(run.has_true_errors for run in samples)
        value = second.value - first.value
        # With no sample changed, a score that moves was made by another function.
        if change.is_partial or not has_errors or (value and not differing):
            return replace(change, why_untested="no known rule gives its score from the details")
        return replace(
            change, difference=significance.of_scores(value, errors, pairs.count, differing)
        )

    def both(times: np.ndarray) -> list[float]:
        weights = times[pairs.clusters]
        return [
            scorer(np.bincount(rows, weights, len(values)))
            for scorer, rows, values in zip((before, after), pairs.rows, (old, new), strict=True)
        ]

    difference = significance.of_corpus(
        lambda t: float(np.diff(both(t))[0]), pairs.count, differing
    )
    if not math.isfinite(difference.error):
        return replace(change, why_untested="some draws of its samples have no score")
    baseline, candidate = both(np.ones(pairs.count))
    return replace(change, baseline=baseline, candidate=candidate, difference=difference)


def _of_means(change: Change, old: np.ndarray, new: np.ndarray, pairs: Pairs) -> Change:
    before, after = (
        np.bincount(pairs.clusters, values[rows]) / np.bincount(pairs.clusters)
        for values, rows in zip((old, new), pairs.rows, strict=True)
    )
    down, up = int((after < before).sum()), int((after > before).sum())
    return replace(
        change,
        baseline=float(before.mean()),
        candidate=float(after.mean()),
        moved=(down, up) if change.higher_is_better else (up, down),
        difference=significance.of_means(before, after),
    )
