"""What a score does not tell by itself, such as answers that were cut off or a run that stopped.

It is shown wherever the score is, since a score of 0 does not say whether the model was wrong.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from lighteval_batch.config.suites import SCORE
from lighteval_batch.results.groups import weights_in_groups
from lighteval_batch.results.schema import ResultsFile, SuiteConfig, Summary
from lighteval_batch.results.stops import Stop, stops_of_scores

# Past this share of failed answers, a score says more about the failure than about the model.
MOST_FAILED_SHARE = 0.1
_WORDS = {
    "length_limited": "cut off",
    "budget_fitted": "with a smaller budget",
    "no_answer": "with no answer",
    "refused": "refused",
    "no_verdict": "with no verdict",
    "timed_out": "timed out",
    "truncated": "with a shortened prompt",
    "skipped_rows": "skipped",
}


@dataclass(frozen=True)
class Health:
    """The faults behind one score, and what it measures if that is not the model."""

    counts: Mapping[str, int] = field(default_factory=dict)  # those that are not 0
    unsound: str | None = None
    stopped: Stop | None = None  # if the score is an estimate

    @classmethod
    def of_all(cls, parts: Iterable["Health"]) -> Self:
        """Returns the health of a mean: its parts' faults summed, and unsound if any part is."""
        counts, unsound, stopped = Counter[str](), None, None
        for part in parts:
            counts.update(part.counts)
            unsound, stopped = unsound or part.unsound, stopped or part.stopped
        return cls(counts, unsound, stopped)

    def __str__(self) -> str:
        return "; ".join(str(part) for part in (self.stopped, self.faults) if part)

    @property
    def faults(self) -> str:
        counts = ", ".join(f"{count:,} {_WORDS[name]}" for name, count in self.counts.items())
        return ": ".join(filter(None, [self.unsound and f"measures {self.unsound}", counts]))

    def mark(self, score: str) -> str:
        """Returns a printed score, after a tilde if it is an estimate, in brackets if unsound."""
        score = f"~{score}" if self.stopped and score else score
        return f"[{score}]" if self.unsound and score else score


def unsound_cause(summary: Summary, *, is_generated: bool, is_judged: bool) -> str | None:
    """Returns what a task's score measures in place of the model, if anything."""
    most = MOST_FAILED_SHARE * summary.answers
    if is_generated and summary.cut_before_answer > most:
        return "the token budget"
    return "a broken judge" if is_judged and summary.no_verdict > most else None


def health_of_scores(
    file: ResultsFile, suites: Mapping[str, SuiteConfig] | None = None
) -> defaultdict[tuple[str, str], Health]:
    """Returns the health of each score, by row and metric. `suites` replace the file's own."""
    configs = file.tasks
    weights = weights_in_groups(configs)
    counts: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    causes = {}
    for task in configs:
        summary = file.summary(task)
        faults = {name: count for name in _WORDS if (count := getattr(summary, name))}
        for metric in file.results[task] if faults else ():
            for row in task, *weights(task, metric):
                counts[row, metric].update(faults)
                if cause := summary.unsound.get(metric):
                    causes[row, metric] = cause
            if cause := summary.unsound.get(metric):  # faults are not counted for each part
                causes |= {(part, metric): cause for part in configs[task].parts}
    keys = [*counts, *causes]
    found = defaultdict(Health, {key: Health(counts[key], causes.get(key)) for key in keys})
    suites = file.config_suites if suites is None else suites
    for key, suite in suites.items():
        # A task's faults count once, however many of its metrics are members.
        of_tasks = {task: found[task, metric] for task, metric in suite.shares}
        unsound = Health.of_all(found[part] for part in suite.shares).unsound
        found[key, SCORE] = replace(Health.of_all(of_tasks.values()), unsound=unsound)
    for scored, stop in stops_of_scores(file, suites).items():
        found[scored] = replace(found[scored], stopped=stop)
    return found
