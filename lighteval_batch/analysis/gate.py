"""Why a candidate may not pass."""

import json
from collections.abc import Iterator

from lighteval_batch.analysis.compare import Comparison
from lighteval_batch.analysis.results import REFUSED, Results
from lighteval_batch.config.text import absolute
from lighteval_batch.errors import InputError, describe, some
from lighteval_batch.storage import Folder, in_parallel


def objections(comparison: Comparison) -> list[str]:
    found, changes = [], comparison.changes
    if _is_baseline_itself(comparison):
        found.append("The candidate is the baseline itself: the same weights and settings.")
    if worse := [f"{c.task} {c.metric}" for c in changes if comparison.verdict(c) == "worse"]:
        found.append(f"Significantly worse: {some(worse, 10)}.")
    elif not any(change.difference for change in changes):
        found.append(f"No score could be tested: {changes[0].why_untested}.")
    elif named := [c for c in changes if c.why_untested and comparison.rules.metrics]:
        found.append(f"{named[0].task} {named[0].metric} is not tested: {named[0].why_untested}.")
    return found


def _is_baseline_itself(comparison: Comparison) -> bool:
    sides = comparison.baseline, comparison.candidate
    first, second = (side.general.get("model_hash") for side in sides)
    if first and second:
        return first == second
    # lighteval records no hash, and a folder may hold other weights under the same name.
    has_moved = any(c.difference and c.difference.differing for c in comparison.changes)
    return sides[0].model_name == sides[1].model_name and not has_moved


def unfinished_runs(candidate: Results, location: str) -> list[str]:
    """A folder's latest results may be left over from before the run that was to be gated."""
    output, named = candidate.output_folder, absolute(location).rstrip("/")
    if not output or named == candidate.url:
        return []
    try:
        unfinished = dict(_later_runs(output / "runs", candidate.date))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"Cannot read the runs in {output.url}: {describe(error)}") from error
    is_whole = named in (output.url, output.url_of("results"))
    return [why for name, why in unfinished.items() if is_whole or name == candidate.model_name]


def _later_runs(runs: Folder, since: str) -> Iterator[tuple[str, str]]:
    """Each model that was skipped or planned since then, and which it was."""
    for name in runs.files():
        if name.endswith(".json"):  # a manifest's latest attempts
            pointer = json.loads(runs.read(name))
            if any(date >= since for _, date in pointer["attempts"]):
                yield from ((why.partition(" was skipped")[0], why) for why in pointer["skipped"])
        elif name.endswith(REFUSED) and (refused := json.loads(runs.read(name)))["date"] > since:
            why = f"A later run, of {refused['date']}, could not be planned."
            yield from ((model, why) for model in refused["models"])
    folders = [runs / f"{run_id}/attempts" for run_id in runs.folders()]
    for attempts, dates in zip(folders, in_parallel(Folder.folders, folders), strict=True):
        for date in dates:
            if date > since and attempts.exists(path := f"{date}/attempt.json"):
                record = json.loads(attempts.read(path))
                if not record.get("is_judging"):
                    name = record["manifest"]["models"][0]["name"]
                    yield name, f"A later run of {name}, of {date}, has no results here."
