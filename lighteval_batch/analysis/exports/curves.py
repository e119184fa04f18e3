"""Results as a tracker sees them: the checkpoints of one sweep are points of one curve."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from lighteval_batch.cache.keys import short_hash
from lighteval_batch.config.steps import sweep_name
from lighteval_batch.results.reading import Results, Score

_HEALTH = "/health/"
_VERDICTS = {"passed": 1, "best": 1, "close": 0, "beaten": -1, "failed": -1}


@dataclass(frozen=True)
class Point:
    """One checkpoint's scores and counts of faults, at its step of a curve."""

    model_name: str
    step: int
    values: dict[str, float]  # by `task/metric`
    date: str  # of the results, or empty

    @property
    def key(self) -> str:
        """A hash of what was measured. The same checkpoint on other tasks is another point."""
        return short_hash(
            [self.model_name, sorted(key for key in self.values if _HEALTH not in key)]
        )

    @property
    def digest(self) -> str:
        """A hash of the values alone, since each rerun of a sweep scores old checkpoints again."""
        return short_hash(sorted(self.values.items()))


def _name_of(score: Score) -> str:
    name = f"{score.task}/{score.metric}{'_stopped' if score.health.stopped else ''}"
    return f"{name}_unsound" if score.health.unsound else name


def _numbers(score: Score) -> dict[str, float | None]:
    """Returns a score and what qualifies it, by the ending of their names."""
    numbers = {"": score.value, "_stderr": score.stderr}
    if stop := score.health.stopped:
        low, high = stop.interval or (None, None)
        numbers |= {"_samples": stop.samples, "_of": stop.of, "_low": low, "_high": high}
        numbers["_verdict"] = _VERDICTS.get(stop.verdict or "")
    return numbers


def curves(all_results: Sequence[Results]) -> dict[str, list[Point]]:
    """Returns the points of each sweep by its name, in the order of their steps."""
    by_name = defaultdict(list)
    for results in sorted(all_results, key=lambda results: (results.step or 0, results.date)):
        values = {
            _name_of(score) + suffix: number
            for score in results.scores
            for suffix, number in _numbers(score).items()
            if number is not None
        }
        values |= {
            f"{score.task}{_HEALTH}{name}": count
            for score in results.scores
            if score.task in results.tasks or score.task in results.suites
            for name, count in score.health.counts.items()
        }
        point = Point(results.model_name, results.step or 0, values, results.date)
        by_name[sweep_name(results.model_name)].append(point)
    return by_name
