"""The merge stage: checks the cache against the plan, scores every sample, writes the outputs."""

import contextlib
import json
import logging
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from lighteval_batch.cache.parts import to_answers
from lighteval_batch.cache.store import Stored, TaskCache
from lighteval_batch.errors import EvaluationError, IncompleteError, InputError, describe, some
from lighteval_batch.samples import Doc, ModelResponse
from lighteval_batch.stages.attempt import Attempt, units_by_task
from lighteval_batch.stages.claims import close_claims
from lighteval_batch.stages.model_plan import task_digest
from lighteval_batch.stages.responses import Answered, build_response, joined
from lighteval_batch.stages.schedule import deal_units
from lighteval_batch.stages.units import UnitReader
from lighteval_batch.storage import Folder
from lighteval_batch.tasks.task import Task, load_tasks
from lighteval_batch.tracking.tracker import EvaluationTracker, results_path

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Merged:
    model_name: str
    results_url: str
    results: dict[str, Any]


def stored_results(attempt: Attempt) -> Merged | None:
    """What another process has merged of this attempt."""
    output, path = (
        Folder(attempt.manifest.output_dir),
        results_path(attempt.model.name, attempt.date),
    )
    if not output.exists(path):
        return None
    return Merged(attempt.model.name, output.url_of(path), json.loads(output.read(path)))


def merge(attempt: Attempt, tasks: list[Task] | None = None) -> Merged:
    units = units_by_task(attempt.plan)
    caches = {name: TaskCache(attempt.model_cache, name) for name in attempt.plan.tasks}
    stored = {name: cache.read() for name, cache in caches.items()}
    manifest, record = attempt.manifest, attempt.record
    tracker = EvaluationTracker(manifest.output_dir, details_columns=manifest.details_columns)
    with contextlib.closing(UnitReader(attempt.run)) as reader:
        _check_complete(attempt, reader, stored)
        for task in tasks or load_tasks(manifest):
            _check_unchanged(attempt, task)
            answered = _answered(reader, units[task.name], stored[task.name], tracker)
            _score_task(attempt, task, answered, tracker)
    tracker.general_config_logger.log_model_info(attempt.model, record.pins, record.model_hash)
    tracker.general_config_logger.log_run_info(
        attempt.run_id, record.start_time, manifest.max_samples
    )
    results_url, results = tracker.save(attempt.date)
    close_claims(attempt.claims)
    try:
        for name, cache in caches.items():
            cache.compact(stored[name])
    except OSError as error:
        logger.warning("The results are saved, but the cache was not compacted: %s", error)
    return Merged(attempt.model.name, results_url, results)


def _check_complete(attempt: Attempt, reader: UnitReader, stored: dict[str, Stored]) -> None:
    gaps: list[str] = []
    unfinished: set[int] = set()
    for name, units in units_by_task(attempt.plan).items():
        if absent := reader.missing(units, set(stored[name].table["key"].to_pylist())):
            unfinished |= absent.keys()
            total = sum(attempt.plan.units[unit].requests for unit in units)
            gaps.append(f"{name} ({sum(map(len, absent.values()))} of {total} requests)")
    if not gaps:
        return
    replicas = attempt.model.model_args.dp_size
    hands = deal_units(attempt.plan.units, attempt.record.pending_units, attempt.shards * replicas)
    shards = sorted(
        {w // replicas for w, hand in enumerate(hands) if unfinished.intersection(hand)}
    )
    errors = {f"Shard {s.shard}: {error}" for s in attempt.statuses() for error in s.errors}
    lines = [f"{attempt.model.name} has no results. Answers are missing for {some(gaps, 10)}."]
    if shards:
        lines.append(f"Not finished: {some([f'shard {shard}' for shard in shards], 10)}.")
    lines += [*sorted(errors)[:10], "Saved answers are kept: run again to compute the rest."]
    raise IncompleteError("\n".join(lines))


def _check_unchanged(attempt: Attempt, task: Task) -> None:
    if task_digest(task, attempt.model.model_args) != attempt.plan.tasks[task.name].digest:
        raise InputError(
            f"The prompts or settings of {task.name} have changed since it was planned. "
            "Run again: only what changed is computed."
        )


def _answered(
    reader: UnitReader, units: list[int], stored: Stored, tracker: EvaluationTracker
) -> list[Answered]:
    planned = sorted(reader.requests(units), key=lambda item: (item.sample, item.order))
    rows = {key: row for row, key in enumerate(stored.table["key"].to_pylist())}
    table = stored.table.take([rows[item.key] for item in planned])
    tracker.general_config_logger.log_engines(
        zip(table["engine"].to_pylist(), table["device"].to_pylist(), strict=True)
    )
    return list(zip(planned, to_answers(table), strict=True))


def _score_task(
    attempt: Attempt, task: Task, answered: list[Answered], tracker: EvaluationTracker
) -> None:
    groups: defaultdict[tuple[int, str], list[Answered]] = defaultdict(list)
    for item, answer in answered:
        groups[item.sample, item.method].append((item, answer))
    generation = attempt.plan.tasks[task.name].generation
    settings = (
        {}
        if generation is None
        else {
            "generation_size": generation["max_new_tokens"],
            "stop_sequences": generation["stop"],
            "num_samples": generation["num_samples"],
        }
    )
    config, methods = attempt.model.model_args, task.methods
    for sample, shared_doc in enumerate(task.docs):
        # A copy: metrics write into `specific`, and the next model uses the same docs.
        doc = replace(
            shared_doc, specific=shared_doc.specific and dict(shared_doc.specific), **settings
        )
        responses = {m.value: build_response(groups.pop((sample, m), []), config) for m in methods}
        scores = _score_sample(task, doc, responses)
        tracker.metrics_logger.log(task.name, scores)
        tracker.details_logger.log(task.name, doc, joined(list(responses.values())), scores)
    tracker.details_logger.log_requests(
        task.name,
        requests=len(answered),
        cached_requests=attempt.record.cached_requests.get(task.name, 0),
    )
    if config.has_tokenizer:
        tokens = sum(item.request.prompt_tokens for item, _ in answered)
        tracker.details_logger.log_requests(task.name, prompt_tokens=tokens)
    tracker.task_config_logger.log(task, generation)
    tracker.versions_logger.log(task.name, task.config.version)


def _score_sample(task: Task, doc: Doc, responses: dict[str, ModelResponse]) -> dict[str, Any]:
    scores = {}
    for metric in task.config.metrics:
        try:
            scores[metric.metric_name] = metric.compute_sample(doc, responses[metric.category])
        except Exception as error:
            raise EvaluationError(
                f"{task.name}, row {doc.id}: The metric {metric.metric_name} raised "
                f"{describe(error)}. The model's answers are saved."
            ) from error
    return scores
