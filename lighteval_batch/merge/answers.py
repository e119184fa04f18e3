"""All of an attempt's answers, read from the cache and checked against its plan."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lighteval_batch.cache.notes import FITTED, models_in
from lighteval_batch.cache.parts import HEAVY_COLUMNS, SCHEMA, to_answers
from lighteval_batch.cache.store import TaskCache
from lighteval_batch.errors import IncompleteError, some
from lighteval_batch.merge.responses import Answered, samples_of
from lighteval_batch.merge.scoring import Sample
from lighteval_batch.merge.tokens import Ledger
from lighteval_batch.runs.attempt import Attempt, units_by_task
from lighteval_batch.runs.claims import close_claims
from lighteval_batch.runs.units import UnitReader, deal_units, finish_importing_arrow, to_requests
from lighteval_batch.storage.folder import in_parallel
from lighteval_batch.storage.pieces import spans
from lighteval_batch.storage.spool import Shelf
from lighteval_batch.tasks.task import Task

logger = logging.getLogger(__name__)

ANSWERS_AT_ONCE = 2048
_MIXED = "The answers of %s come from several models: %s. Change its revision to ask afresh."


class AnswerSource(Protocol):
    """One model's answers to some tasks, from the cache or from a user's files."""

    counts: dict[str, dict[str, int]]  # by task, once its samples are read

    def generation(self, task: Task) -> dict[str, Any] | None: ...

    def samples(self, task: Task) -> Iterator[Sample]: ...


class Answers:
    """The cached answers to one attempt's requests, from which it builds samples."""

    def __init__(
        self, attempt: Attempt, rounds: range | None = None, only: Iterable[str] | None = None
    ) -> None:
        """With `stop_early`, it may hold only some `rounds`, and `only` some tasks."""
        finish_importing_arrow()
        self._attempt, names = attempt, attempt.plan.tasks if only is None else only
        shelf = Shelf(HEAVY_COLUMNS)  # one for all tasks
        self._caches = {name: TaskCache(attempt.model_cache, name, shelf=shelf) for name in names}
        self._stored = dict(
            in_parallel(lambda name: (name, self._caches[name].read()), self._caches)
        )
        self._reader = UnitReader(attempt.run)
        self._units = units_by_task(attempt.plan)
        for name, lenders in attempt.record.lenders.items():
            for lender in lenders:
                self._borrow(name, lender)
        self.select(rounds or attempt.rounds)
        # Arrow would keep what sorting and hashing took, and the samples cannot use that.
        pa.default_memory_pool().release_unused()
        # Of the tasks whose samples were read.
        self.counts: dict[str, dict[str, int]] = {}
        self.engines: set[tuple[str, str]] = set()
        self.ledger = Ledger(attempt.model.model_args)

    def select(self, rounds: range) -> None:
        """Stands for the requests of these rounds from now on, without reading the cache again."""
        plan, self._rounds = self._attempt.plan, rounds
        self._units = {
            name: within
            for name, units in units_by_task(plan).items()
            if name in self._caches
            and (within := [unit for unit in units if plan.units[unit].round in rounds])
        }
        self._rows = {name: self._rows_of(name) for name in self._units}

    @property
    def is_complete(self) -> bool:
        return not any(rows.null_count for units in self._rows.values() for rows in units.values())

    def check_complete(self) -> None:
        """Raises IncompleteError, which says what is missing, unless all is answered."""
        gaps: list[str] = []
        unfinished: set[int] = set()
        for name, units in self._rows.items():
            if absent := {unit: rows.null_count for unit, rows in units.items() if rows.null_count}:
                unfinished |= absent.keys()
                total = sum(self._attempt.plan.units[unit].requests for unit in units)
                gaps.append(f"{name} ({sum(absent.values())} of {total} requests)")
        if gaps:
            self.close()
            raise _incomplete(self._attempt, gaps, unfinished)

    def generation(self, task: Task) -> dict[str, Any] | None:
        """Returns the generation settings that took effect, if the task generates."""
        return self._attempt.plan.tasks[task.name].generation

    def samples(self, task: Task) -> Iterator[Sample]:
        """Returns a task's samples, each built when it is asked for.

        The task's `counts` are whole after the last.
        """
        attempt = self._attempt
        config, generation = attempt.model.model_args, self.generation(task)
        cached = attempt.record.cached_in(task.name, self._rounds)
        self.counts[task.name] = {"requests": 0, "cached_requests": cached}
        if config.has_tokenizer:
            self.counts[task.name]["prompt_tokens"] = 0
        self.ledger.start(task.name)
        return samples_of(task, self._answered(task.name), config, generation)

    def _answered(self, task_name: str) -> Iterator[Answered]:
        """Yields each of a task's requests with its answer, in the order of their samples."""
        stored, counts = self._stored[task_name], self.counts[task_name]
        sizes = stored.shelf.sizes(stored.table)
        for units in self._reader.blocks(self._units.get(task_name, [])):
            requests, shelf = self._reader.shelved(units)
            rows = np.concatenate([self._rows[task_name][unit].to_numpy() for unit in units])
            order = np.lexsort([requests[name].to_numpy() for name in ("order", "sample")])
            for span in spans((shelf.sizes(requests) + sizes[rows])[order], ANSWERS_AT_ONCE):
                planned = to_requests(shelf.take(requests, order[span]))
                counts["requests"] += len(planned)
                if "prompt_tokens" in counts:
                    counts["prompt_tokens"] += sum(item.request.prompt_tokens for item in planned)
                table = stored.shelf.take(stored.table, rows[order[span]])
                origins = table["engine"].to_pylist(), table["device"].to_pylist()
                self.engines.update(zip(*origins, strict=True))
                if fitted := sum(engine.endswith(FITTED) for engine in origins[0]):
                    counts["budget_fitted"] = counts.get("budget_fitted", 0) + fitted
                answers = to_answers(table)
                self.ledger.add(task_name, planned, answers, table["writer"].to_pylist())
                yield from map(Answered._make, zip(planned, answers, strict=True))
                del answers  # before the next are read

    def tidy(self) -> None:
        """Warns of a mix of models, drops the claims and compacts the cache."""
        if len(models := models_in(engine for engine, _ in self.engines)) > 1:
            logger.warning(_MIXED, self._attempt.model.name, some(models, 10))
        self.close()
        close_claims(self._attempt.claims)
        try:
            in_parallel(lambda name: self._caches[name].compact(self._stored[name]), self._caches)
        except OSError as error:
            logger.warning("The answers are saved, but the cache was not compacted: %s", error)

    def close(self) -> None:
        self._reader.close()

    def _borrow(self, task_name: str, lender: str) -> None:
        """Stores for a task the lender's answers to the requests that it lacks."""
        cache, lent = self._caches[task_name], self._stored[lender]
        planned = self._reader.column(self._units[task_name], "key")
        lacking = planned.filter(pc.invert(pc.is_in(planned, self._keys_of(task_name))))
        if rows := lent.table.filter(pc.is_in(self._keys_of(lender), lacking)):
            for piece in lent.shelf.pieces(rows):
                cache.add(piece.cast(SCHEMA))
            self._stored[task_name] = cache.read()

    def _keys_of(self, task_name: str) -> pa.ChunkedArray:
        return self._attempt.standard.keys(self._stored[task_name].table)

    def _rows_of(self, task_name: str) -> dict[int, pa.ChunkedArray]:
        """Returns for each unit where its answers are among the stored ones, or null."""
        units = self._units[task_name]
        rows = pc.index_in(self._reader.column(units, "key"), self._keys_of(task_name))
        return self._reader.split(units, rows)


def is_answered(attempt: Attempt) -> bool:
    """Whether the cache had every answer when the attempt was planned, or has by now."""
    if not attempt.record.pending_units:
        return True
    with closing(Answers(attempt)) as answers:
        return answers.is_complete


def _incomplete(attempt: Attempt, gaps: list[str], unfinished: set[int]) -> IncompleteError:
    replicas = attempt.model.model_args.dp_size
    portions = deal_units(
        attempt.plan.units, attempt.record.pending_units, attempt.shards * replicas
    )
    shards = sorted(
        {w // replicas for w, portion in enumerate(portions) if unfinished.intersection(portion)}
    )
    errors = {f"Shard {s.shard}: {error}" for s in attempt.statuses() for error in s.errors}
    lines = [f"{attempt.model.name} has no results. Answers are missing for {some(gaps, 10)}."]
    if shards:
        lines.append(f"Not finished: {some([f'shard {shard}' for shard in shards], 10)}.")
    lines += [*sorted(errors)[:10], "Saved answers are kept: run again to compute the rest."]
    return IncompleteError("\n".join(lines))
