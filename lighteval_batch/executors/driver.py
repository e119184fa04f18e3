"""Plan, work and merge, one after the other."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from lighteval_batch.config.manifest import Manifest
from lighteval_batch.errors import EvaluationError, IncompleteError, describe
from lighteval_batch.executors.local import work_locally
from lighteval_batch.executors.progress import Watch
from lighteval_batch.stages.attempt import Attempt
from lighteval_batch.stages.merge import Merged, merge
from lighteval_batch.stages.plan import Planned, plan


@dataclass
class Outcome:
    merged: list[Merged] = field(default_factory=list)
    errors: list[EvaluationError] = field(default_factory=list)


def run(manifest: Manifest, watch: Watch) -> Outcome:
    planned = plan(manifest)
    return merge_each(work_locally(planned.attempts, watch), planned)


def merge_each(attempts: Iterable[Attempt], planned: Planned) -> Outcome:
    """One model's error withholds no other's results."""
    outcome = Outcome(errors=[IncompleteError(reason) for reason in planned.skipped])
    for attempt in attempts:
        try:
            outcome.merged.append(merge(attempt, planned.tasks))
        except EvaluationError as error:
            outcome.errors.append(error)
        except OSError as error:
            outcome.errors.append(EvaluationError(f"{attempt.model.name}: {describe(error)}"))
    return outcome
