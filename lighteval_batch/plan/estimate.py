"""What an attempt would cost, from its plan, the cache and the rates of earlier attempts."""

import contextlib
import math
from collections import Counter
from copy import copy
from dataclasses import dataclass, replace

from lighteval_batch.cache.store import TaskCache
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.models.model_files import ModelFiles, torch_hidden
from lighteval_batch.plan.planner import Planner
from lighteval_batch.requests import Request
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.costs import (
    LONG_GENERATION,
    Pricing,
    Rates,
    TokenCount,
    gpus_held,
    guess_tokens,
    money,
)
from lighteval_batch.runs.draw import Draw
from lighteval_batch.runs.units import UnitReader, deal_units

type Range = tuple[float, float]


@dataclass(frozen=True)
class Estimate:
    """What the missing requests of one model would cost."""

    model: str
    samples: int
    requests: int
    cached_share: float
    prompt_tokens: int | None  # None where the tokenizer is a server's
    generated_tokens: tuple[int, int]  # if every answer ends at once, and if none ends early
    jobs: int
    gpus: int  # of all jobs together
    job_hours: Range | None  # of all jobs together; None if no run has recorded a rate
    gpu_hours: Range | None
    rates_from: list[str]  # devices
    cost: Range | None  # None without a price, or without what it applies to
    currency: str | None
    fewest_samples: int | None = None  # both only if it may stop early
    fewest_prompt_tokens: int | None = None


class _Work:
    """The tokens of one replica's requests."""

    def __init__(self, empty: TokenCount) -> None:
        self.scored, self.completed = copy(empty), copy(empty)
        self.least_generated = self.most_generated = 0

    def add(self, request: Request) -> None:
        if decoding := request.decoding:
            self.completed.add(request)
            self.least_generated += max(decoding.min_new_tokens, 1)
            self.most_generated += decoding.max_new_tokens or LONG_GENERATION
        else:
            self.scored.add(request)


def estimates(manifest: Manifest) -> list[Estimate]:
    launch = Planner(manifest, rehearse=bool(manifest.stop_early)).write_plans()
    samples = sum(len(task.docs) for task in launch.tasks or ())
    with torch_hidden(model.model_args for model in manifest.models):
        running = Counter[str]()
        whole = [_estimate(attempt, samples, running) for attempt in launch.attempts]
        if not (question := launch.attempts[0].record.question):
            return whole
        draw, running = Draw(question, launch.tasks or ()), Counter[str]()
        fewest = sum(len(draw.within(task, range(1)).docs) for task in launch.tasks or ())
        first = [_estimate(attempt, fewest, running, last_round=0) for attempt in launch.attempts]
    return list(map(_from_first_round, first, whole))


def _from_first_round(first: Estimate, whole: Estimate) -> Estimate:
    """Returns the estimate of a run that may stop after its first round, or after its last."""

    def widened(low: Range | None, high: Range | None) -> Range | None:
        return low and high and (low[0], high[1])

    return replace(
        whole,
        fewest_samples=first.samples,
        fewest_prompt_tokens=first.prompt_tokens,
        generated_tokens=(first.generated_tokens[0], whole.generated_tokens[1]),
        job_hours=widened(first.job_hours, whole.job_hours),
        gpu_hours=widened(first.gpu_hours, whole.gpu_hours),
        cost=widened(first.cost, whole.cost),
    )


def _estimate(
    attempt: Attempt, samples: int, running: Counter[str], last_round: float = math.inf
) -> Estimate:
    """`running` counts, by queue, the engines that earlier models start. This adds its own."""
    config, portions = attempt.model.model_args, _missing_work(attempt, last_round)
    tokens = sum(portion.scored.total + portion.completed.total for portion in portions)
    generated = sum(h.least_generated for h in portions), sum(h.most_generated for h in portions)
    pricing = Rates.of(attempt).pricing()
    queue = attempt.record.queue_key or attempt.date
    warm = min(running[queue], len(portions))
    new_jobs = max(attempt.shards - -(-running[queue] // config.dp_size), 0)
    running[queue] += len(portions) - warm
    hours: Range | None = None if portions else (0.0, 0.0)
    if portions and pricing.covers(generated[1]):
        loading = (len(portions) - warm) * pricing.load_seconds + warm * pricing.swap_seconds
        least, most = (loading + _seconds(pricing, portions, count) for count in generated)
        hours = least / 3600 / config.dp_size, most / 3600 / config.dp_size
    gpus, prices = gpus_held(attempt), attempt.manifest.prices
    gpu_hours = hours and (hours[0] * gpus, hours[1] * gpus)
    prompt = tokens if config.has_tokenizer else guess_tokens(tokens)
    low, high = (
        money(attempt, prices, spent, prompt, count)
        for spent, count in zip(gpu_hours or (None, None), generated, strict=True)
    )
    requests = sum(unit.requests for unit in attempt.plan.units)
    return Estimate(
        model=attempt.model.name,
        samples=samples,
        requests=requests,
        cached_share=sum(attempt.record.cached_requests.values()) / max(requests, 1),
        prompt_tokens=tokens if config.has_tokenizer else None,
        generated_tokens=generated,
        jobs=new_jobs,
        gpus=new_jobs * gpus,
        job_hours=hours,
        gpu_hours=gpu_hours,
        rates_from=pricing.timings[0].devices if pricing.timings else [],
        cost=None if low is None or high is None else (low, high),
        currency=prices.currency if prices else None,
    )


def _seconds(pricing: Pricing, portions: list[_Work], generated: int) -> float:
    scoring = pricing.seconds(sum(portion.scored.total for portion in portions), 0)
    completing = pricing.seconds(sum(portion.completed.total for portion in portions), generated)
    return scoring + completing


def _missing_work(attempt: Attempt, last_round: float) -> list[_Work]:
    """Counts the missing requests for each replica, since each reads a task's shots for itself."""
    units = attempt.plan.units
    pending = [unit for unit in attempt.record.pending_units if units[unit].round <= last_round]
    if not pending:
        return []
    config = attempt.model.model_args
    portions = deal_units(units, pending, attempt.shards * config.dp_size)
    empty = TokenCount.of(config, ModelFiles(config, attempt.cache_dir))
    work = [_Work(empty) for _ in portions]
    known: dict[str, set[str]] = {}
    with contextlib.closing(UnitReader(attempt.run)) as reader:
        for replica, portion in zip(work, portions, strict=True):
            for unit in portion:
                if (task := units[unit].task) not in known:
                    known[task] = TaskCache(attempt.model_cache, task).keys(
                        standard=attempt.standard
                    )
                for item in reader.requests([unit]):
                    if item.key not in known[task]:
                        known[task].add(item.key)
                        replica.add(item.request)
    return work
