"""One model's plan. The same inputs give the same run id, and so reuse the stored plan."""

import contextlib
import shutil
from collections.abc import Iterator
from itertools import groupby

from lighteval_batch.backends.selection import encoder_for
from lighteval_batch.cache.keys import short_hash
from lighteval_batch.plan.pinning import PinnedModel
from lighteval_batch.plan.task_requests import TaskRequests, has_users_budget
from lighteval_batch.runs.attempt import PLAN_FILE
from lighteval_batch.runs.costs import TokenCount, generation_cost, guess_tokens
from lighteval_batch.runs.draw import Draw
from lighteval_batch.runs.records import Plan, TaskRecord, task_digest
from lighteval_batch.runs.units import REQUESTS_FILE, PlannedRequest, UnitWriter
from lighteval_batch.storage.folder import Folder
from lighteval_batch.tasks.task import Task

# Raise this when the same inputs come to give other requests, so that old plans are not reused.
PLANNER_VERSION = 4
UNITS_WANTED = 2048
MIN_UNIT_COST = 2048
COPY_BYTES = 16_000_000


def ensure_plan(
    runs: Folder,
    model: PinnedModel,
    tasks: list[Task],
    others: dict[str, Folder] | None = None,
    draw: Draw | None = None,
) -> Folder:
    """Writes a model's plan unless it is stored, and returns the folder of its run.

    `others` collects models' plans of these tasks, so that a sweep's checkpoints tokenize once.
    """
    digests = {task.name: task_digest(task, model.entry.model_args) for task in tasks}
    bounded = [has_users_budget(task, model.entry.model_args) for task in tasks]
    inputs = [PLANNER_VERSION, model.entry.name, model.model_hash, [*digests.items()], bounded]
    run = runs / short_hash([*inputs, draw.question.seed, draw.counts] if draw else inputs)
    if not _is_stored(run):
        if others and (alike := others.get(model.encoding)) and _is_stored(alike):
            _copy_plan(alike, run)
        else:
            _write_plan(run, model, tasks, digests, draw)
    if others is not None:
        others[model.encoding] = run
    return run


def _is_stored(run: Folder) -> bool:
    return run.exists(PLAN_FILE) and run.exists(REQUESTS_FILE)


def _copy_plan(source: Folder, run: Folder) -> None:
    for name in REQUESTS_FILE, PLAN_FILE:
        with source.open(name) as original, run.writing(name) as copy:
            shutil.copyfileobj(original, copy, COPY_BYTES)


def _write_plan(
    run: Folder, model: PinnedModel, tasks: list[Task], digests: dict[str, str], draw: Draw | None
) -> None:
    config = model.entry.model_args
    encoder = encoder_for(config, model.files)
    builders = {task.name: TaskRequests(task, encoder, config) for task in tasks}
    total_cost = sum(_rough_cost(task, builders[task.name]) for task in tasks)
    unit_cost = max(total_cost // UNITS_WANTED, MIN_UNIT_COST)
    with run.writing(REQUESTS_FILE) as file, contextlib.closing(UnitWriter(file)) as writer:
        for task in tasks:
            rounds = draw.rounds_of(task).tolist() if draw else None
            for block in builders[task.name].blocks():
                for number, of_round in _by_round(block, rounds):
                    for requests, cost in cut_into_units(of_round, unit_cost):
                        writer.add(task.name, requests, cost, number)
                block.clear()  # before the next is built
    planned = {
        name: TaskRecord(digest=digests[name], generation=builder.generation)
        for name, builder in builders.items()
    }
    Plan(tasks=planned, units=writer.units).write(run, PLAN_FILE)


def _by_round(
    block: list[PlannedRequest], rounds: list[int] | None
) -> Iterator[tuple[int, list[PlannedRequest]]]:
    """Splits a block by the round of each request's sample, so that no unit is in two."""
    if rounds is None:
        yield 0, block
        return
    block.sort(key=lambda item: rounds[item.sample])
    for number, items in groupby(block, lambda item: rounds[item.sample]):
        yield number, list(items)


def cut_into_units(
    block: list[PlannedRequest], target_cost: int
) -> Iterator[tuple[list[PlannedRequest], int]]:
    """Cuts requests into units of about equal cost, and yields each unit with its cost.

    Sorting makes neighbours of requests that share a prefix, which then costs only once.
    """
    block.sort(key=lambda item: (item.method, item.request.context.tobytes(), item.order))
    unit: list[PlannedRequest] = []
    cost, count = 0, TokenCount()
    for planned in block:
        tokens = count.add(planned.request)
        # Another worker would read the shared prefix again, so a unit must outweigh it.
        if cost >= max(target_cost, 2 * count.shared) and planned.key != unit[-1].key:
            yield unit, cost
            unit, cost = [], 0
        unit.append(planned)
        decoding = planned.request.decoding
        cost += tokens + (generation_cost(decoding.max_new_tokens) if decoding else 0)
    if unit:
        yield unit, cost


def _rough_cost(task: Task, builder: TaskRequests) -> int:
    """Guesses a task's cost from its text, so that tasks can be tokenized one at a time."""
    characters = sum(len(doc.query) for doc in task.docs)
    if task.config.few_shots_select in ("random_sampling", "random_sampling_from_train"):
        characters *= 1 + task.entry.shots
    generated = 0
    if settings := builder.generation:
        answers = len(task.docs) * settings["num_samples"]
        generated = answers * generation_cost(settings["max_new_tokens"])
    return guess_tokens(characters) + generated
