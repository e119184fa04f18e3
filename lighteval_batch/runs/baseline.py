"""A manifest's baseline: fixed before any work, so that new results cannot take its place."""

from typing import Any

from lighteval_batch.config.baseline import Baseline
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.errors import InputError, some
from lighteval_batch.results.finding import one_models_results
from lighteval_batch.results.reading import Results
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.tasks.task import Task


def pin_baseline(manifest: Manifest, tasks: list[Task]) -> Baseline:
    """Also finds what would refuse the comparison, as far as that needs no answers."""
    assert manifest.baseline
    if not (manifest.save_details or manifest.push_to_hub):
        raise InputError("A baseline is compared sample by sample, so save_details must be true.")
    results = one_models_results(manifest.baseline.results)
    own = {task.name: len(task.docs) for task in tasks}
    theirs = {name: len(results.details(name, ["doc.id"])) for name in results.tasks}
    differing = [
        f"{name} ({theirs.get(name, 0)} samples there, {own.get(name, 0)} here)"
        for name in own | theirs
        if own.get(name) != theirs.get(name)
    ]
    if not own.keys() & theirs.keys() or (differing and not manifest.baseline.common_samples):
        raise InputError(
            f"The baseline {results.url} has other samples: {some(differing)}. "
            "Run the same ones, or set baseline.common_samples."
        )
    return manifest.baseline.model_copy(update={"results": results.url})


def gate(attempt: Attempt, results_url: str) -> dict[str, Any] | None:
    """The comparison with the baseline. None for the baseline's own model beside others."""
    # SciPy takes a second to import, which a run without a baseline is spared.
    from lighteval_batch.analysis.compare.comparison import compare
    from lighteval_batch.analysis.compare.formats import summary_of
    from lighteval_batch.analysis.compare.gate import objections

    rules = attempt.manifest.baseline
    assert rules
    baseline, candidate = Results.read(rules.results), Results.read(results_url)
    is_own = attempt.record.model_hash == baseline.general.get("model_hash")
    if is_own and attempt.record.has_other_models:
        return None
    comparison = compare(baseline, candidate, rules)
    return summary_of(comparison, [*attempt.record.skipped, *objections(comparison)])
