"""Which scores of a run that stopped early are estimates, and what each of them rests on."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from lighteval_batch.config.suites import SCORE
from lighteval_batch.results.groups import weights_in_groups
from lighteval_batch.results.schema import ResultsFile, StoppedEarly, SuiteConfig

LEGEND = "~ is an estimate, from a run that stopped early."


@dataclass(frozen=True)
class Stop:
    """The samples behind an estimate. Only the score that was settled has the other fields."""

    samples: int
    of: int | None  # unknown for a score by a column
    interval: tuple[float, float] | None = None
    confidence: float | None = None
    verdict: str | None = None

    @classmethod
    def settled(cls, record: StoppedEarly) -> "Stop":
        return cls(record.samples, record.of, record.interval, record.confidence, record.verdict)

    def __str__(self) -> str:
        of = f" of {self.of:,}" if self.of else ""
        told = [f"stopped early at {self.samples:,}{of} samples"]
        if self.interval and self.confidence:
            low, high = self.interval
            told.append(f"{self.confidence * 100:g}% interval {low:.4f} to {high:.4f}")
        return ", ".join(filter(None, [*told, self.verdict]))


def described(record: StoppedEarly) -> str:
    """Says where a run stopped, in words that follow its name."""
    return f"{Stop.settled(record)} ({record.score} {record.metric})"


def cut_tasks(file: ResultsFile) -> set[str]:
    """Returns the tasks that have samples which were never asked."""
    record = file.config_general.stopped_early
    listed = record.tasks if record else ()
    return {task for task, config in file.tasks.items() if config.full_num_docs or task in listed}


def stops_of_scores(
    file: ResultsFile, suites: Mapping[str, SuiteConfig]
) -> dict[tuple[str, str], Stop]:
    """Returns the stop of each score that rests on a cut task, by row and metric."""
    if not (cut := cut_tasks(file)):
        return {}
    configs = file.tasks
    weights = weights_in_groups(configs)
    found: dict[tuple[str, str], Stop] = {}
    behind = defaultdict(set, {(k, SCORE): {t for t, _ in s.shares} for k, s in suites.items()})
    for task, config in configs.items():
        for metric in file.results[task]:
            for row in task, *weights(task, metric):
                behind[row, metric].add(task)
            if task in cut:
                found |= {(part, metric): Stop(size, None) for part, size in config.parts.items()}

    def stop_of(tasks: Collection[str]) -> Stop:
        own = [configs[task] for task in tasks if task in configs]
        return Stop(
            sum(config.effective_num_docs for config in own),
            sum(config.full_num_docs or config.effective_num_docs for config in own),
        )

    found |= {key: stop_of(tasks) for key, tasks in behind.items() if tasks & cut}
    record = file.config_general.stopped_early
    # The interval is of the file's own suite, and not of another that has its name.
    if record and suites.get(record.score) == file.config_suites.get(record.score):
        found[record.score, record.metric] = Stop.settled(record)
    return found
