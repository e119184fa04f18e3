"""All of an attempt's answers, read from the cache and checked against its plan."""

import logging
from collections.abc import Iterator

from lighteval_batch.cache.parts import to_answers
from lighteval_batch.cache.store import TaskCache
from lighteval_batch.errors import IncompleteError, some
from lighteval_batch.stages.attempt import Attempt, units_by_task
from lighteval_batch.stages.claims import close_claims
from lighteval_batch.stages.responses import samples_of
from lighteval_batch.stages.schedule import deal_units
from lighteval_batch.stages.scoring import Sample
from lighteval_batch.stages.units import UnitReader, finish_importing_arrow
from lighteval_batch.tasks.task import Task

logger = logging.getLogger(__name__)


class Answers:
    def __init__(self, attempt: Attempt) -> None:
        finish_importing_arrow()
        self._attempt, self._units = attempt, units_by_task(attempt.plan)
        self._caches = {name: TaskCache(attempt.model_cache, name) for name in attempt.plan.tasks}
        self._stored = {name: cache.read() for name, cache in self._caches.items()}
        self._reader = UnitReader(attempt.run)
        self._check_complete()
        # Of the tasks whose samples were read.
        self.counts: dict[str, dict[str, int]] = {}
        self.engines: set[tuple[str, str]] = set()

    def samples(self, task: Task) -> Iterator[Sample]:
        attempt, stored = self._attempt, self._stored[task.name].table
        planned = self._reader.requests(self._units[task.name])
        planned.sort(key=lambda item: (item.sample, item.order))
        rows = {key: row for row, key in enumerate(stored["key"].to_pylist())}
        table = stored.take([rows[item.key] for item in planned])
        origins = table["engine"].to_pylist(), table["device"].to_pylist()
        self.engines.update(zip(*origins, strict=True))
        config, cached = attempt.model.model_args, attempt.record.cached_requests.get(task.name, 0)
        self.counts[task.name] = counts = {"requests": len(planned), "cached_requests": cached}
        if config.has_tokenizer:
            counts["prompt_tokens"] = sum(item.request.prompt_tokens for item in planned)
        answered = list(zip(planned, to_answers(table), strict=True))
        return samples_of(task, answered, config, attempt.plan.tasks[task.name].generation)

    def tidy(self) -> None:
        """Drop the claims and compact the cache."""
        self._reader.close()
        close_claims(self._attempt.claims)
        try:
            for name, cache in self._caches.items():
                cache.compact(self._stored[name])
        except OSError as error:
            logger.warning("The answers are saved, but the cache was not compacted: %s", error)

    def _check_complete(self) -> None:
        gaps: list[str] = []
        unfinished: set[int] = set()
        for name, units in self._units.items():
            keys = set(self._stored[name].table["key"].to_pylist())
            if absent := self._reader.missing(units, keys):
                unfinished |= absent.keys()
                total = sum(self._attempt.plan.units[unit].requests for unit in units)
                gaps.append(f"{name} ({sum(map(len, absent.values()))} of {total} requests)")
        if gaps:
            self._reader.close()
            raise _incomplete(self._attempt, gaps, unfinished)


def _incomplete(attempt: Attempt, gaps: list[str], unfinished: set[int]) -> IncompleteError:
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
    return IncompleteError("\n".join(lines))
