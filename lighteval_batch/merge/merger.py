"""The merge stage: checks the cache against the plan, scores every sample, writes the outputs."""

import contextlib
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lighteval_batch.config.manifest import Manifest
from lighteval_batch.errors import EvaluationError, InputError
from lighteval_batch.merge.answers import Answers, AnswerSource
from lighteval_batch.merge.judging import Judging
from lighteval_batch.merge.responses import joined, size_in_memory
from lighteval_batch.merge.scoring import Sample, ScoringPool, score, scoring_pool
from lighteval_batch.merge.usage import Usage
from lighteval_batch.results.paths import results_path
from lighteval_batch.results.reading import Results
from lighteval_batch.results.schema import ResultsFile
from lighteval_batch.results.tracker import Tracker
from lighteval_batch.runs.attempt import Attempt, Round
from lighteval_batch.runs.costs import record_rate
from lighteval_batch.runs.draw import Draw
from lighteval_batch.runs.garbage_collection import collecting_rarely
from lighteval_batch.runs.records import task_digest
from lighteval_batch.storage.folder import Folder
from lighteval_batch.storage.pieces import batched_by_size
from lighteval_batch.tasks.loading import load_tasks
from lighteval_batch.tasks.task import Task

SAMPLES_AT_ONCE = 2048
BYTES_AT_ONCE = 200_000_000


@dataclass(frozen=True)
class Merged:
    """One model's results, and where they are stored."""

    model_name: str
    results_url: str
    results: dict[str, Any]

    @property
    def file(self) -> Results:
        return Results(self.results_url, ResultsFile.model_validate(self.results))


def stored_results(attempt: Attempt) -> Merged | None:
    """Returns what was last merged of an attempt, if anything."""
    return _results_of(attempt, attempt.results_date())


def _results_of(attempt: Attempt, date: str) -> Merged | None:
    output = Folder(attempt.manifest.output_dir)
    path = results_path(attempt.manifest, attempt.model.name, date)
    if not output.exists(path):
        return None
    return Merged(attempt.model.name, output.url_of(path), json.loads(output.read(path)))


class Merger:
    """Merges one attempt. It reads the cache once, however many rounds it then asks for."""

    @collecting_rarely()
    def __init__(
        self,
        attempt: Attempt,
        tasks: list[Task] | None = None,
        tracker: Tracker | None = None,
    ) -> None:
        self._attempt, self._tracker = attempt, tracker
        decision = attempt.decision
        self._stopped = decision.stopped if decision else None
        self._answers = Answers(attempt)
        self._answers.check_complete()
        self._tasks = tasks or load_tasks(attempt.manifest, rehearse=False)
        for task in self._tasks:
            check_unchanged(attempt, task)
        if self._stopped and attempt.record.question:
            draw = Draw(attempt.record.question, self._tasks)
            self._tasks = [draw.within(task, attempt.rounds) for task in self._tasks]
        self._judging = Judging(attempt.manifest.judge, self._tasks, self._answers)

    @collecting_rarely()
    def merge(self) -> Merged | Round:
        """Returns the results, or else a round that must be answered and received first."""
        return self._judging.next_round() or self._score_and_save()

    @collecting_rarely()
    def receive(self, asked: Attempt) -> None:
        """Takes the answers to the last round. Raises IncompleteError if any is missing."""
        self._judging.receive(asked)

    def _score_and_save(self) -> Merged:
        attempt, answers = self._attempt, self._answers
        manifest, record = attempt.manifest, attempt.record
        tracker = self._tracker or Tracker(manifest)
        usage = Usage(attempt, answers.ledger, self._judging)
        score_tasks(manifest, self._tasks, answers, self._judging, tracker, usage)
        general = tracker.general_config_logger
        general.log_model_info(attempt.model, record.pins, record.model_hash)
        if self._stopped:
            general.section.stopped_early = self._stopped
        general.log_engines(answers.engines)
        general.log_run_info(attempt.run_id, record.start_time, manifest)
        with contextlib.suppress(OSError, EvaluationError):  # only estimates rest on it
            record_rate(attempt, usage.statuses)
        totals = usage.totals([device for _, device in answers.engines])
        general.log_usage(usage.workers, totals)
        results_url = _save(attempt, tracker)
        answers.tidy()
        return Merged(attempt.model.name, results_url, tracker.results)


def score_tasks(
    manifest: Manifest,
    tasks: list[Task],
    answers: AnswerSource,
    judging: Judging,
    tracker: Tracker,
    usage: Usage | None = None,
) -> None:
    """Starts a tracker anew, and logs every sample's scores and each task's settings in it."""
    tracker.start(manifest.bootstrap_iters)
    with scoring_pool(task.config.metrics for task in tasks) as pool:
        for task in tasks:
            samples = judging.with_replies(task, answers.samples(task))
            for sample in scored(task, samples, pool):
                _log_sample(task.name, sample, tracker, usage)
            counts = {**answers.counts[task.name], "skipped_rows": task.skipped_rows}
            tracker.details_logger.log_requests(task.name, **counts)
            tracker.task_config_logger.log(task, answers.generation(task))
            tracker.versions_logger.log(task)
    if asked := judging.attempt:
        record = asked.record
        tracker.general_config_logger.log_judge(asked.model, record.pins, record.model_hash)


def _save(attempt: Attempt, tracker: Tracker) -> str:
    """Writes the results and returns their URL. Earlier ones with other scores are kept."""
    tracker.sum_up(attempt.manifest.suites)
    date = attempt.results_date()
    while earlier := _readable_results(attempt, date):
        try:
            if tracker.adopt(earlier):
                return earlier.url
        except InputError:  # the scores are the same, and their details are lost or damaged
            break
        date = attempt.supersede(date)
    return tracker.write(date, attempt.date)


def _readable_results(attempt: Attempt, date: str) -> Results | None:
    try:
        merged = _results_of(attempt, date)
        return merged.file if merged else None
    except ValueError:  # it is not JSON, or not of the schema
        return None


def check_unchanged(attempt: Attempt, task: Task) -> None:
    if task_digest(task, attempt.model.model_args) != attempt.plan.tasks[task.name].digest:
        raise InputError(
            f"The prompts or settings of {task.name} have changed since it was planned. "
            "Run again: only what changed is computed."
        )


def scored(task: Task, samples: Iterator[Sample], pool: ScoringPool | None) -> Iterator[Sample]:
    """Yields a task's samples with their scores, and holds only a batch of them at a time."""
    metrics = task.config.metrics
    is_whole = any(metric.batched_compute for metric in metrics)
    limits = (sys.maxsize, sys.maxsize) if is_whole else (BYTES_AT_ONCE, SAMPLES_AT_ONCE)
    for batch in batched_by_size(samples, size_in_memory, *limits):
        score(batch, metrics, pool)
        yield from batch
        batch.clear()  # before the next is built


def _log_sample(name: str, sample: Sample, tracker: Tracker, usage: Usage | None) -> None:
    if usage:
        usage.count(name, sample.responses)
    response = joined(list(sample.responses.values()))
    tracker.metrics_logger.log(name, sample.scores)
    tracker.details_logger.log(name, sample.doc, response, sample.scores)
