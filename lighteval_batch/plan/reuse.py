"""Spares a model the requests that it has answered before, or that another task asks too.

A request may have been answered for a task of another name, or with another token budget.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import batched
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lighteval_batch.cache.keys import keys_with
from lighteval_batch.cache.notes import ROOMY
from lighteval_batch.cache.store import TaskCache, tasks_by_key
from lighteval_batch.plan.pinning import PinnedModel
from lighteval_batch.requests import Decoding, Request
from lighteval_batch.runs.attempt import Attempt, units_by_task
from lighteval_batch.runs.records import Plan
from lighteval_batch.runs.units import UnitReader
from lighteval_batch.storage.folder import Folder, in_parallel
from lighteval_batch.tasks.task import Task

UNITS_AT_ONCE = 16

type Missing = dict[str, dict[int, list[str]]]  # the keys of each task, by unit


class _Match(NamedTuple):
    """A stored answer that may serve a missing request."""

    task: str
    key: str
    stored_key: str
    stored_budget: int = 0  # 0 where the request is the same
    most_tokens: int = 0  # that the missing request allows
    is_bounded: bool = False  # it allows a thought no more than the stored request's budget


def reuse_answers(
    attempt: Attempt, model: PinnedModel, tasks: list[Task], missing: Missing, reader: UnitReader
) -> dict[str, set[str]]:
    """Stores other answers of the model for missing requests, and returns each task's new keys."""
    budgets = _noted_budgets(attempt, model)
    owners, config = tasks_by_key(model.cache), model.entry.model_args
    matches: defaultdict[str, list[_Match]] = defaultdict(list)
    for task in (task for task in tasks if missing.get(task.name)):
        if task.entry.max_new_tokens and not config.has_tokenizer:
            for match in _with_plain_budget(task.name, missing[task.name], reader):
                matches[owners.get(match.stored_key, task.name)].append(match)
        if not owners:
            continue
        keys = {key for in_unit in missing[task.name].values() for key in in_unit}
        found = [_Match(task.name, key, key) for key in keys & owners.keys()]
        settings = attempt.plan.tasks[task.name].generation
        # Of sampled answers, those that ended early would be no fair sample.
        if settings and config.is_greedy(settings["temperature"]):
            own_budgets = budgets | {task.answer_budget or 0}
            others = _with_other_budgets(
                task.name, missing[task.name], reader, own_budgets, not config.has_tokenizer
            )
            found += (match for match in others if match.stored_key in owners)
        for match in found:
            matches[owners[match.stored_key]].append(match)
    gained: defaultdict[str, set[str]] = defaultdict(set)
    for owner, found in matches.items():
        _copy(model, owner, found, gained)
    return gained


def _noted_budgets(attempt: Attempt, model: PinnedModel) -> set[int]:
    """Returns the token budgets that the model was ever asked with, and notes this plan's."""
    notes = Folder(model.cache_dir) / f".budgets/{model.model_hash}"
    noted = {int(name) for name in notes.files() if name.isdecimal()}
    settings = [task.generation or {} for task in attempt.plan.tasks.values()]
    budgets = {
        task.get(name) for task in settings for name in ("max_new_tokens", "max_thinking_tokens")
    }
    in_parallel(notes.touch, map(str, budgets - noted - {None}))
    return noted


def _generations(
    missing: dict[int, list[str]], reader: UnitReader
) -> Iterator[tuple[str, Request, Decoding]]:
    for units in batched(missing, UNITS_AT_ONCE):
        keys = {key for unit in units for key in missing[unit]}
        for item in reader.requests(units):
            if item.request.decoding and item.key in keys:
                yield item.key, item.request, item.request.decoding


def _with_plain_budget(
    task: str, missing: dict[int, list[str]], reader: UnitReader
) -> Iterator[_Match]:
    """Matches a budget that a task's entry sets with the same budget as a task's own.

    Under the same budget as a task's own, a server was first asked the very same.
    """
    for key, request, decoding in _generations(missing, reader):
        [plain] = keys_with(request, [replace(decoding, max_answer_tokens=0)])
        yield _Match(task, key, plain, is_bounded=True)


def _with_other_budgets(
    task: str, missing: dict[int, list[str]], reader: UnitReader, budgets: set[int], is_served: bool
) -> Iterator[_Match]:
    variants_of = cache(lambda decoding: _variants(decoding, budgets, is_served))
    for key, request, decoding in _generations(missing, reader):
        variants = variants_of(decoding)
        for other, (variant, most) in zip(
            keys_with(request, variants), variants.items(), strict=True
        ):
            yield _Match(task, key, other, variant.max_new_tokens, most)


def _variants(decoding: Decoding, budgets: set[int], is_served: bool) -> dict[Decoding, int]:
    """Maps the settings under each other budget to the most tokens that their answer may have."""
    total, answer = decoding.max_new_tokens, decoding.max_answer_tokens
    thought = decoding.max_thinking_tokens
    most = min(filter(None, [total, answer, thought]), default=0)
    plain = replace(decoding, max_answer_tokens=0, max_thinking_tokens=0)
    variants = {replace(plain, max_new_tokens=budget): most for budget in budgets if budget}
    if is_served:  # a budget that a task's entry sets has a key of its own
        variants |= {
            replace(variant, max_answer_tokens=variant.max_new_tokens): most for variant in variants
        }
    for less in (budget for budget in budgets if answer and 0 < budget < thought):
        within = min(answer + less, total)
        variants[replace(decoding, max_new_tokens=within, max_thinking_tokens=less)] = total
    return {variant: most for variant, most in variants.items() if variant != decoding}


def _copy(
    model: PinnedModel, owner: str, matches: list[_Match], gained: defaultdict[str, set[str]]
) -> None:
    stored = TaskCache(model.cache, owner).read().table
    keys = model.standard.keys(stored)
    places = pc.index_in(pa.array(match.stored_key for match in matches), keys)
    facts = {
        "finish": stored["finish_reason"],
        "tokens": pc.list_value_length(stored["tokens"]),
        "is_roomy": pc.match_substring(stored["engine"], ROOMY),
    }
    rows: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for match, place, row in zip(
        matches, places.to_pylist(), pa.table(facts).take(places).to_pylist(), strict=True
    ):
        if place is not None and match.key not in gained[match.task] and _serves(match, **row):
            rows[match.task][match.key] = place
            gained[match.task].add(match.key)
    for task, own_rows in rows.items():
        table = stored.take(list(own_rows.values()))
        TaskCache(model.cache, task).add(table.set_column(0, "key", pa.array(list(own_rows))))


def _serves(match: _Match, finish: str | None, tokens: int, is_roomy: bool) -> bool:
    """Tells whether a stored answer is right for the missing request.

    Under another budget, an answer must have ended by itself, and within this one.
    """
    if not match.stored_budget:
        return not (match.is_bounded and is_roomy)
    # A server tells no tokens.
    length = tokens or (None if is_roomy else match.stored_budget)
    return finish == "stop" and length is not None and length <= match.most_tokens


def lenders_of(plan: Plan, reader: UnitReader) -> dict[str, list[str]]:
    """Maps each task that has no request of its own to the tasks that ask them.

    It is not asked: merge copies their answers. A request is the largest task's, or of equals the
    first one's. The cache has no say in that, so a run that resumes goes on with the task that it
    began.
    """
    by_task = {name: units for name, units in units_by_task(plan).items() if units}
    if len(by_task) < 2:
        return {}
    sizes = {name: sum(plan.units[unit].requests for unit in by_task[name]) for name in by_task}
    names = sorted(sizes, key=lambda name: -sizes[name])
    keys = reader.column([unit for name in names for unit in by_task[name]], "key")
    ends = np.cumsum([sizes[name] for name in names])
    owners = ends.searchsorted(pc.index_in(keys, keys).to_numpy(), "right")
    return {
        names[place]: [names[owner] for owner in np.unique(task_owners)]
        for place, task_owners in enumerate(np.split(owners, ends[:-1]))
        if place not in task_owners
    }
