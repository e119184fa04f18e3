"""Why a candidate may not pass."""

from lighteval_batch.analysis.compare.comparison import Comparison
from lighteval_batch.errors import some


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
    elif dropped := [f"{c.task} {c.metric}" for c in changes if comparison.may_hide_drop(c)]:
        found.append(
            f"May be worse, and cannot be tested: {some(dropped, 10)}. "
            "Set a tolerance, or name the metrics to gate."
        )
    return found


def _is_baseline_itself(comparison: Comparison) -> bool:
    sides = comparison.baseline, comparison.candidate
    first, second = (side.general.get("model_hash") for side in sides)
    if first and second:
        return first == second
    # lighteval records no hash, and a folder may hold other weights under the same name.
    has_moved = any(c.difference and c.difference.differing for c in comparison.changes)
    return sides[0].model_name == sides[1].model_name and not has_moved
