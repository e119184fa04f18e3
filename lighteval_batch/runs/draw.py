"""Which samples each round of `stop_early` takes. They are the same for every model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from lighteval_batch.errors import InputError
from lighteval_batch.metrics.sequential import Design, Values, row_order
from lighteval_batch.results.reading import Results, digest
from lighteval_batch.runs.records import Question
from lighteval_batch.tasks.task import Task


class Draw:
    """The order in which the rows of a question's tasks are taken, and how many in each round."""

    def __init__(self, question: Question, tasks: Sequence[Task]) -> None:
        by_name = {task.name: task for task in tasks}
        self.question, self.tasks = question, [by_name[name] for name in question.shares]
        sizes = [len(task.docs) // task.seeds for task in self.tasks]
        weights = [sum(shares.values()) for shares in question.shares.values()]
        self.design = Design(weights, sizes)
        self._orders = {
            name: row_order(name, size, question.seed)
            for name, size in zip(question.shares, sizes, strict=True)
        }
        by_task = zip(*self.design.counts, strict=True)
        self.counts = dict(zip(question.shares, by_task, strict=True))  # after each round

    @property
    def last_round(self) -> int:
        return len(self.design.counts) - 1

    def rounds_of(self, task: Task) -> np.ndarray:
        """Returns the round of each of a task's samples. A task outside the question has one."""
        if task.name not in self.counts:
            return np.zeros(len(task.docs), int)
        turns = np.argsort(self._orders[task.name])
        return np.tile(np.searchsorted(self.counts[task.name], turns, side="right"), task.seeds)

    def within(self, task: Task, rounds: range) -> Task:
        """Returns a task with only the samples of these rounds."""
        return task.only(np.flatnonzero(np.isin(self.rounds_of(task), rounds)).tolist())

    def value_of(self, task: Task, scores: Mapping[str, Any]) -> float:
        """Returns what a sample adds to the question's score, so that higher is better."""
        shares, sign = self.question.shares[task.name], self.question.sign
        values = [np.mean(np.array(scores.get(metric), float)) for metric in shares]
        return sign * fmean(values, list(shares.values()))

    def in_order(self, by_row: Mapping[str, np.ndarray], last_round: int) -> Values:
        """Returns each task's values as they were drawn, up to a round."""
        return [
            by_row[name][order[: self.counts[name][last_round]]]
            for name, order in self._orders.items()
        ]

    def values_in(self, results: Results) -> Values:
        """Returns the values of every row in a full run's details."""
        by_row = {task.name: self._stored_values(task, results) for task in self.tasks}
        return self.in_order(by_row, self.last_round)

    def _stored_values(self, task: Task, results: Results) -> np.ndarray:
        known = results.content.results.get(task.name, {})
        for metric in self.question.shares[task.name].keys() - known.keys():
            raise InputError(
                f"{results.url} has no {metric} of {task.name}, which stop_early needs."
            )
        stored = defaultdict(list)
        for (sample, _), row in results.keyed_rows(task.name, ["metric"]):
            stored[sample].append(self.value_of(task, row["metric"]))
        rows = [(doc.id, digest(doc.query)) for doc in task.docs[: len(task.docs) // task.seeds]]
        if lacking := next((row for row in rows if row not in stored), None):
            raise InputError(
                f"{results.url} lacks row {lacking[0]} of {task.name}, or asks it in other words. "
                "stop_early needs a baseline with every sample."
            )
        return np.array([fmean(stored[row]) for row in rows])
