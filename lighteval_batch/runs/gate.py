"""The gate: whether results pass against a baseline.

Plan pins the baseline and notes a run that it refuses. The driver gates each model's new results,
and `compare --fail-on-regression` gates a folder's latest ones.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from lighteval_batch.analysis.compare.sides import Side, find_sides, refuse_stopped
from lighteval_batch.config.baseline import Baseline
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.parsing.text import absolute
from lighteval_batch.config.steps import sweep_name, training_step
from lighteval_batch.config.suites import SUITE
from lighteval_batch.errors import EvaluationError, InputError, describe, some, suggestion
from lighteval_batch.results.reading import Results
from lighteval_batch.runs.attempt import DATE_FORMAT, Attempt, runs_folder
from lighteval_batch.runs.records import Pointer
from lighteval_batch.storage.folder import Folder, in_parallel, safe_name
from lighteval_batch.tasks.task import Task

if TYPE_CHECKING:
    from lighteval_batch.analysis.compare.comparison import Comparison

_REFUSED = ".refused"


class Refusal(BaseModel):
    """The note that a manifest could not be planned, and so has no attempt."""

    date: str
    models: list[str]


def pin_baseline(manifest: Manifest, tasks: list[Task]) -> Baseline:
    """Names the baseline's results files before any work, so that no new one can take a place.

    It also finds what would refuse the comparison, as far as that needs no answers.
    """
    rules = manifest.baseline
    assert rules
    if not (manifest.save_details or manifest.push_to_hub):
        raise InputError("A baseline is compared sample by sample, so save_details must be true.")
    [side] = find_sides([rules.results], rules.last, has_seeds=rules.seeds)
    refuse_stopped(side, "a baseline")
    for results in side.runs:
        _check_samples(rules, results, tasks)
        _check_suites(manifest, results)
    if rules.is_pooled:
        return rules.model_copy(update={"pooled": [[r.url for r in seed] for seed in side.seeds]})
    return rules.model_copy(update={"results": side.last.url, "pooled": None})


def _check_samples(rules: Baseline, results: Results, tasks: list[Task]) -> None:
    here = {task.name: len(task.docs) for task in tasks}
    there = {name: len(results.details(name, ["doc.id"])) for name in results.tasks}
    differing = [
        f"{name} ({there.get(name, 0)} samples there, {here.get(name, 0)} here)"
        for name in here | there
        if here.get(name) != there.get(name)
    ]
    if not here.keys() & there.keys() or (differing and not rules.common_samples):
        raise InputError(
            f"The baseline {results.url} has other samples: {some(differing)}. "
            "Run the same ones, or set baseline.common_samples."
        )


def _check_suites(manifest: Manifest, baseline: Results) -> None:
    """Raises InputError unless the baseline has the members of each suite that the gate names."""
    assert manifest.baseline
    known = {key.removeprefix(SUITE): list(suite.shares) for key, suite in baseline.suites.items()}
    known |= {
        name: [(task, str(member.metric)) for member in members for task in member.tasks or ()]
        for name, members in manifest.suites.items()
    }
    for name in manifest.baseline.suites:
        if name not in known:
            hint = suggestion(name, known) if known else "Define it under suites."
            raise InputError(f"baseline.suites: There is no suite {name!r}. {hint}")
        scores = baseline.content.results
        if lacking := [
            f"{t} {metric}" for t, metric in known[name] if metric not in scores.get(t, ())
        ]:
            raise InputError(
                f"The baseline {baseline.url} lacks {some(lacking)} of the suite {name}. "
                "Run it again with the suite."
            )


@contextlib.contextmanager
def noting_refusal(manifest: Manifest) -> Iterator[None]:
    """Stores that planning failed, so that an earlier run's results cannot pass as this one's."""
    try:
        yield
    except InputError:
        with contextlib.suppress(OSError, InputError):
            if (runs := runs_folder(manifest)).folders():
                names = [model.name for model in manifest.each_revision()]
                note = Refusal(date=datetime.now(UTC).strftime(DATE_FORMAT), models=names)
                runs.write(safe_name(manifest.name) + _REFUSED, note.model_dump_json().encode())
        raise


def gate(attempt: Attempt, results_url: str) -> dict[str, Any] | None:
    """Compares new results with the baseline. None for the baseline's own model beside others."""
    # SciPy takes a second to import, which a run without a baseline is spared.
    from lighteval_batch.analysis.compare.comparison import compare
    from lighteval_batch.analysis.compare.formats import as_settled, summary_of

    rules = attempt.manifest.baseline
    assert rules
    baseline = Side([list(map(Results.read, seed)) for seed in rules.pooled or [[rules.results]]])
    hashes = {run.general.model_hash for run in baseline.runs}
    if attempt.record.model_hash in hashes and attempt.record.has_other_models:
        return None
    candidate = Results.read(results_url)
    comparison = compare(baseline, Side.of(candidate), rules, may_have_stopped=True)
    if not (stopped := candidate.general.stopped_early):
        return summary_of(comparison, [*attempt.record.skipped, *objections(comparison)])
    # An ordinary test of samples that were chosen by looking at them would mislead.
    cut = {(score.task, score.metric) for score in candidate.scores if score.health.stopped}
    whole = [change for change in comparison.changes if (change.task, change.metric) not in cut]
    of_whole = objections(replace(comparison, changes=whole), has_settled_score=True)
    found = [*attempt.record.skipped, *of_whole]
    if stopped.verdict != "passed":
        found.append(f"Significantly worse: {stopped.score} {stopped.metric}.")
    return as_settled(summary_of(comparison, found), stopped)


def objections(comparison: "Comparison", *, has_settled_score: bool = False) -> list[str]:
    """Returns the reasons why the candidate does not pass."""
    found, changes = [], comparison.changes
    untested = [change for change in changes if change.why_untested and not change.is_by_column]
    if _is_baseline_itself(comparison):
        found.append("The candidate is the baseline itself: the same weights and settings.")
    if worse := [f"{c.task} {c.metric}" for c in changes if comparison.verdict(c) == "worse"]:
        found.append(f"Significantly worse: {some(worse, 10)}.")
    elif changes and not (has_settled_score or any(change.difference for change in changes)):
        found.append(f"No score could be tested: {changes[0].why_untested}.")
    elif untested and comparison.rules.is_selective:
        first = untested[0]
        found.append(f"{first.task} {first.metric} is not tested: {first.why_untested}.")
    elif dropped := [f"{c.task} {c.metric}" for c in changes if comparison.may_hide_drop(c)]:
        found.append(
            f"May be worse, and cannot be tested: {some(dropped, 10)}. "
            "Set a tolerance, or name the metrics to gate."
        )
    return found


def _is_baseline_itself(comparison: "Comparison") -> bool:
    sides = comparison.baseline.runs, comparison.candidate.runs
    first, second = ({run.general.model_hash for run in side} for side in sides)
    if all(first | second):
        return second <= first
    # lighteval records no hash, and a folder may hold other weights under the same name.
    has_moved = any(c.difference and c.difference.differing for c in comparison.changes)
    old, new = ({run.model_name for run in side} for side in sides)
    return old == new and not has_moved


def unfinished_runs(candidate: Results, location: str) -> list[str]:
    """Returns the reasons to think that a folder's latest results are left from an earlier run.

    There are none where `location` names the results file itself.
    """
    output, named = candidate.output_folder, absolute(location).rstrip("/")
    if not output or named == candidate.url:
        return []
    is_whole = named in (output.url, output.url_of("results"))
    unfinished = _unfinished(output, candidate.attempt_date)
    return [why for name, why in unfinished.items() if is_whole or name == candidate.model_name]


def unfinished_checkpoints(candidate: Side, location: str) -> list[str]:
    """Returns the reasons to think that a pool's results are stale, or not its sweeps' last."""
    found, named = [], absolute(location).rstrip("/")
    for seed in candidate.seeds:
        for run in (run for run in seed if run.url != named):
            if not (output := run.output_folder):
                continue
            for name, why in _unfinished(output, run.attempt_date).items():
                is_in_sweep = run is seed[-1] and sweep_name(name) == sweep_name(run.model_name)
                is_later = is_in_sweep and (training_step(name) or 0) > (run.step or 0)
                if is_later or name == run.model_name:
                    found.append(why)
    return found


def _unfinished(output: Folder, since: str) -> dict[str, str]:
    """Returns each model that was run after a date, with a sentence that says so."""
    runs = output / "runs"
    try:
        return dict([*_never_planned(runs, since), *_later_attempts(runs, since)])
    except (OSError, ValueError, EvaluationError) as error:
        raise InputError(f"Cannot read the runs in {output.url}: {describe(error)}") from error


def _never_planned(runs: Folder, since: str) -> Iterator[tuple[str, str]]:
    """Yields each model that a later run skipped or refused, with a sentence that says so."""
    for name in runs.files():
        if name.endswith(".json"):
            pointer = Pointer.read(runs, name)
            if any(date >= since for _, date in pointer.attempts):
                yield from ((skipped.model, str(skipped)) for skipped in pointer.skipped)
        elif name.endswith(_REFUSED):
            refusal = Refusal.model_validate_json(runs.read(name))
            if refusal.date > since:
                why = f"A later run, of {refusal.date}, could not be planned."
                yield from ((model, why) for model in refusal.models)


def _later_attempts(runs: Folder, since: str) -> Iterator[tuple[str, str]]:
    """Yields each model that was planned later, with a sentence that says so."""
    folders = [runs / run_id for run_id in runs.folders()]
    all_dates = in_parallel(lambda run: (run / "attempts").folders(), folders)
    for run, dates in zip(folders, all_dates, strict=True):
        for attempt in (Attempt(run, date) for date in dates if date > since):
            if attempt.is_stored and not attempt.is_round:
                name = attempt.model.name
                yield name, f"A later run of {name}, of {attempt.date}, has no results here."
