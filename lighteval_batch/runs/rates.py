"""How fast earlier attempts were, kept with the cache for models of one size and set-up."""

from dataclasses import dataclass
from statistics import fmean
from typing import Self

from pydantic import BaseModel

from lighteval_batch.cache.keys import short_hash
from lighteval_batch.errors import EvaluationError
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.records import Record, WorkerStatus
from lighteval_batch.runs.unit_costs import GENERATED_TOKEN_COST
from lighteval_batch.storage.folder import Folder

ATTEMPTS_KEPT = 20


class Timing(BaseModel):
    """Of one attempt, over all its replicas."""

    devices: list[str]
    load_seconds: float  # of one replica
    busy_seconds: float
    prompt_tokens: int
    generated_tokens: int


class Rates(Record):
    attempts: dict[str, Timing] = {}  # by date

    @classmethod
    def of(cls, attempt: Attempt) -> Self:
        """Only advice rests on them, so a lost or damaged file means that there are none."""
        try:
            return cls.read(*_place(attempt))
        except (OSError, EvaluationError):
            return cls()

    def pricing(self) -> "Pricing":
        """On the devices of the last attempt: a faster GPU outdates the rest."""
        timings = [self.attempts[date] for date in sorted(self.attempts)]
        return Pricing([timing for timing in timings if timing.devices == timings[-1].devices])


@dataclass(frozen=True)
class Pricing:
    """Seconds of one replica."""

    timings: list[Timing]

    @property
    def load_seconds(self) -> float:
        return fmean(timing.load_seconds for timing in self.timings)

    def covers(self, generated_tokens: int) -> bool:
        """Reading prompts says nothing of how fast a model generates."""
        return any(timing.generated_tokens or not generated_tokens for timing in self.timings)

    def seconds(self, prompt_tokens: int, generated_tokens: int) -> float:
        """At the rate of the attempts that generated, or did not, where there are any."""
        alike = [t for t in self.timings if bool(t.generated_tokens) == bool(generated_tokens)]
        timings = alike or self.timings
        known = sum(_cost(t.prompt_tokens, t.generated_tokens) for t in timings)
        return _cost(prompt_tokens, generated_tokens) * sum(t.busy_seconds for t in timings) / known


def record_rate(attempt: Attempt, workers: list[WorkerStatus]) -> None:
    """Of two mergers at once, one's timing may be lost, which costs nothing."""
    if not (workers := [worker for worker in workers if worker.prompt_tokens]):
        return
    timing = Timing(
        devices=sorted({worker.device for worker in workers}),
        load_seconds=fmean(worker.load_seconds for worker in workers),
        busy_seconds=sum(worker.busy_seconds for worker in workers),
        prompt_tokens=sum(worker.prompt_tokens for worker in workers),
        generated_tokens=sum(worker.generated_tokens for worker in workers),
    )
    attempts = Rates.of(attempt).attempts | {attempt.date: timing}
    kept = {date: attempts[date] for date in sorted(attempts)[-ATTEMPTS_KEPT:]}
    Rates(attempts=kept).write(*_place(attempt))


def _cost(prompt_tokens: int, generated_tokens: int) -> int:
    return prompt_tokens + GENERATED_TOKEN_COST * generated_tokens


def _place(attempt: Attempt) -> tuple[Folder, str]:
    """By the size of the weights, so that a new checkpoint has the rates of the last one."""
    config = attempt.model.model_args
    model = attempt.record.pins.weights_bytes or attempt.record.model_hash
    setup = config.BACKEND, config.dtype, config.device, config.gpus_per_replica
    return Folder(attempt.cache_dir) / ".rates", f"{short_hash([model, *setup])}.json"
