"""What went wrong on the way to a score, such as answers that were cut off.

It is shown wherever the score is, since a score of 0 does not say whether the model was wrong.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lighteval_batch.results.groups import weights_in_groups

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

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} {_WORDS[name]}" for name, count in self.counts.items())
        return f"measures {self.unsound}: {counts}" if self.unsound else counts

    def mark(self, score: str) -> str:
        """A score as it is printed: in brackets if it is unsound."""
        return f"[{score}]" if self.unsound and score else score


def unsound_cause(counts: Mapping[str, int], *, is_generated: bool, is_judged: bool) -> str | None:
    """What a task's score measures in place of the model, given the task's counts."""
    most = MOST_FAILED_SHARE * counts["answers"]
    if is_generated and counts["cut_before_answer"] > most:
        return "the token budget"
    return "a broken judge" if is_judged and counts["no_verdict"] > most else None


def health_of_scores(results: Mapping[str, Any]) -> defaultdict[tuple[str, str], Health]:
    """The health of each score of a results file, by task or group and metric."""
    configs = {k: v for k, v in results["config_tasks"].items() if k in results["results"]}
    weights = weights_in_groups(configs)
    counts: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    causes = {}
    for task in configs:
        summary = (results.get("summary_tasks") or {}).get(task, {})
        faults = {name: summary[name] for name in _WORDS if summary.get(name)}
        for metric in results["results"][task] if faults else ():
            for row in task, *weights(task, metric):
                counts[row, metric].update(faults)
                if cause := summary.get("unsound", {}).get(metric):
                    causes[row, metric] = cause
    return defaultdict(Health, {key: Health(own, causes.get(key)) for key, own in counts.items()})
