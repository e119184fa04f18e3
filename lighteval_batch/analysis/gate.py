"""Why a candidate may not pass."""

import json
from collections.abc import Iterator

from lighteval_batch.analysis.compare import Comparison
from lighteval_batch.analysis.results import Results
from lighteval_batch.config.text import absolute
from lighteval_batch.errors import InputError, describe, some


def objections(comparison: Comparison) -> list[str]:
    found, changes = [], comparison.changes
    if is_same_model(comparison.baseline, comparison.candidate):
        found.append("The candidate is the baseline itself: the same weights and settings.")
    if worse := [f"{c.task} {c.metric}" for c in changes if comparison.verdict(c) == "worse"]:
        found.append(f"Significantly worse: {some(worse, 10)}.")
    elif not any(change.difference for change in changes):
        found.append(f"No score could be tested: {changes[0].why_untested}.")
    return found


def is_same_model(first: Results, second: Results) -> bool:
    """lighteval records no hash, so of its results only the same file is known to be."""
    own = first.general.get("model_hash")
    return own == second.general.get("model_hash") if own else first.general == second.general


def unfinished_runs(candidate: Results, location: str) -> list[str]:
    """A folder's latest results may be left over from before the run that was to be gated."""
    output = candidate.output_folder
    if not output or absolute(location) == candidate.url:
        return []
    try:
        unfinished = dict(_later_runs(candidate))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"Cannot read the runs in {output.url}: {describe(error)}") from error
    is_whole_folder = not absolute(location).startswith(output.url_of("results/"))
    return [
        why for name, why in unfinished.items() if is_whole_folder or name == candidate.model_name
    ]


def _later_runs(candidate: Results) -> Iterator[tuple[str, str]]:
    """Each model that a later run skipped or has not merged, and which it was."""
    assert candidate.output_folder
    runs = candidate.output_folder / "runs"
    for pointer in (json.loads(runs.read(name)) for name in runs.files() if name.endswith(".json")):
        if all(date < candidate.date for _, date in pointer["attempts"]):
            continue
        yield from ((why.partition(" was skipped")[0], why) for why in pointer["skipped"])
        for run_id, date in pointer["attempts"]:
            if date > candidate.date and runs.exists(
                path := f"{run_id}/attempts/{date}/attempt.json"
            ):
                name = json.loads(runs.read(path))["manifest"]["models"][0]["name"]
                yield name, f"A later run of {name}, of {date}, has no results here."
