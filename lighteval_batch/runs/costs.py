"""What answering costs: the tokens that a model computes, and the seconds that they take.

`TokenCount` is the one count of tokens. Plan weighs units with it, and a worker's `Meter` sets it
against the clock. Merge keeps what the meters showed as `Rates`, which price later attempts.
"""

import contextlib
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import Self

import numpy as np
from pydantic import BaseModel

from lighteval_batch.backends.engines.hybrids import expected_state_step
from lighteval_batch.backends.selection import shares_prefixes
from lighteval_batch.cache.keys import short_hash
from lighteval_batch.config.engine_models import EngineModelConfig
from lighteval_batch.config.models import ModelConfig
from lighteval_batch.config.prices import ModelPrices
from lighteval_batch.errors import EvaluationError
from lighteval_batch.models.model_files import ModelFiles
from lighteval_batch.requests import Answer, Failure, Request, common_prefix, shared_length
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.records import Record, WorkerStatus
from lighteval_batch.storage.folder import Folder

LONG_GENERATION = 4096  # few generations run longer, whatever they are allowed
GENERATED_TOKEN_COST = 4  # in prompt tokens
CHARACTERS_PER_TOKEN = 4
ATTEMPTS_KEPT = 20


class TokenCount:
    """Counts the prompt tokens that a model computes for requests that it is given in order.

    If the model does not share prefixes, it reads each choice with its whole context. With a
    `state_step`, it reads each choice from the last multiple of that step that is shared.
    """

    def __init__(self, *, is_shared: bool = True, state_step: int | None = None) -> None:
        self.total, self._is_shared, self._state_step = 0, is_shared, state_step
        self.shared = 0  # of the last request's context, with the one before
        self._previous = np.empty(0, np.int32)

    @classmethod
    def of(cls, config: ModelConfig, files: ModelFiles) -> Self:
        """Returns a count of what a model's backend computes, or of the most that it may."""
        if not shares_prefixes(config, files):
            return cls(is_shared=False)
        if isinstance(config, EngineModelConfig) and files.has_recurrent_layers():
            step = expected_state_step(config, files)
            return cls(is_shared=bool(step), state_step=step)
        return cls()

    def add(self, request: Request) -> int:
        """Counts a request, and returns the tokens that it adds."""
        context = request.context
        # A choice's last token is scored and never read.
        endings = sorted({tuple(choice.tolist()[:-1]) for choice in request.continuations}) or [()]
        added = sum(map(len, endings))
        if step := self._state_step:
            reusable = context[:-1]  # no cache holds logits
            self.shared = shared_length(self._previous, reusable) // step * step
            added += len(context) - self.shared
            added += (len(endings) - 1) * (len(reusable) % step + 1)
        elif self._is_shared:
            self.shared = shared_length(self._previous, context)
            added += len(context) - self.shared
            added -= sum(len(common_prefix((a, b))) for a, b in pairwise(endings) if a[:1] == b[:1])
        else:
            added += len(endings) * len(context)
        self.total, self._previous = self.total + added, context
        return added


def guess_tokens(characters: int) -> int:
    """Guesses the tokens of a text that has not been tokenized."""
    return math.ceil(characters / CHARACTERS_PER_TOKEN)


def generated_tokens(tokens: list[int], text: str) -> int:
    """Returns the length of a generation, of which a server may give only the text."""
    return len(tokens) or guess_tokens(len(text))


def generation_cost(max_new_tokens: int | None) -> int:
    """Guesses the cost of a generation, which uses about half its budget, in prompt tokens."""
    return _cost(0, min(max_new_tokens or LONG_GENERATION, LONG_GENERATION)) // 2


def gpus_held(attempt: Attempt, *, is_on_cpu: bool = False) -> int:
    """Returns the GPUs of one job. A scheduler holds them even for a model that runs on a CPU."""
    is_on_cpu = is_on_cpu or attempt.model.model_args.device == "cpu"
    is_local = attempt.manifest.executor.kind == "local"
    return 0 if is_on_cpu and is_local else attempt.manifest.gpus_of(attempt.model)


def money(
    attempt: Attempt,
    prices: ModelPrices | None,
    gpu_hours: float | None,
    prompt: int | None,
    generated: int | None,
) -> float | None:
    """Prices an endpoint by its tokens, and any other model by its GPU-hours. None is unknown."""
    if not prices:
        return None
    if attempt.model.backend == "endpoint":
        return prices.of_tokens(prompt, generated)
    return 0.0 if gpu_hours == 0 else gpu_hours and prices.of_gpus(gpu_hours)


class Meter:
    """Counts a worker's seconds and tokens into its status."""

    def __init__(self, status: WorkerStatus) -> None:
        self._status = status
        self.tokens = TokenCount()
        self._busy_since: float | None = None

    @contextlib.contextmanager
    def engine(self, *, is_busy: bool) -> Iterator[None]:
        """Times the engine as busy or idle. These nest: a wait for storage interrupts its work."""
        was_busy = self._busy_since is not None
        self._count(is_busy)
        try:
            yield
        finally:
            self._count(was_busy)

    def asked(self, request: Request) -> None:
        self.tokens.add(request)
        self._status.prompt_tokens = self.tokens.total

    def delivered(self, outcome: Answer | Failure) -> None:
        if isinstance(outcome, Answer):
            self._status.generated_tokens += generated_tokens(outcome.tokens, outcome.text)
        self._count(is_busy=True)  # so that the status of a killed worker is true too

    def _count(self, is_busy: bool) -> None:
        now = time.monotonic()
        if self._busy_since is not None:
            self._status.busy_seconds += now - self._busy_since
        self._busy_since = now if is_busy else None


class Timing(BaseModel):
    """The seconds and tokens of one attempt, over all its replicas."""

    devices: list[str]
    load_seconds: float | None  # of one replica's cold start, if there was one
    swap_seconds: float | None = None  # for a running engine to take other weights
    busy_seconds: float
    prompt_tokens: int
    generated_tokens: int


class Rates(Record):
    """The timings of earlier attempts, kept with the cache for models of one size and set-up."""

    attempts: dict[str, Timing] = {}  # by date

    @classmethod
    def of(cls, attempt: Attempt) -> Self:
        """Reads the rates for an attempt's model.

        A lost or damaged file means that there are none.
        """
        try:
            return cls.read(*_place(attempt))
        except (OSError, EvaluationError):
            return cls()

    def pricing(self) -> "Pricing":
        """Prices by the timings on the last attempt's devices: a faster GPU outdates the rest."""
        timings = [self.attempts[date] for date in sorted(self.attempts)]
        return Pricing([timing for timing in timings if timing.devices == timings[-1].devices])


@dataclass(frozen=True)
class Pricing:
    """Turns tokens into the seconds of one replica, by the timings of earlier attempts."""

    timings: list[Timing]

    @property
    def load_seconds(self) -> float:
        return _mean(timing.load_seconds for timing in self.timings) or 0.0

    @property
    def swap_seconds(self) -> float:
        """The seconds for a running engine to take other weights, and 0 until one is timed."""
        return _mean(timing.swap_seconds for timing in self.timings) or 0.0

    def covers(self, generated_tokens: int) -> bool:
        """Tells whether the timings can price so many generated tokens.

        Reading prompts says nothing of how fast a model generates.
        """
        return any(timing.generated_tokens or not generated_tokens for timing in self.timings)

    def seconds(self, prompt_tokens: int, generated_tokens: int) -> float:
        """Prices tokens by the attempts that likewise generated, or did not, if there are any."""
        alike = [t for t in self.timings if bool(t.generated_tokens) == bool(generated_tokens)]
        timings = alike or self.timings
        known = sum(_cost(t.prompt_tokens, t.generated_tokens) for t in timings)
        return _cost(prompt_tokens, generated_tokens) * sum(t.busy_seconds for t in timings) / known


def record_rate(attempt: Attempt, workers: list[WorkerStatus]) -> None:
    """Adds an attempt's timing to its model's rates.

    Of two mergers at once, one's timing may be lost, which costs nothing.
    """
    if not (workers := [worker for worker in workers if worker.prompt_tokens]):
        return
    timing = Timing(
        devices=sorted({worker.device for worker in workers}),
        load_seconds=_mean(worker.load_seconds for worker in workers if not worker.is_warm),
        swap_seconds=_mean(worker.load_seconds for worker in workers if worker.is_warm),
        busy_seconds=sum(worker.busy_seconds for worker in workers),
        prompt_tokens=sum(worker.prompt_tokens for worker in workers),
        generated_tokens=sum(worker.generated_tokens for worker in workers),
    )
    attempts = Rates.of(attempt).attempts | {attempt.date: timing}
    dates = sorted(attempts)
    # A long sweep has one cold start, which its swaps must not push out.
    cold = [date for date in dates if attempts[date].load_seconds is not None]
    kept = {date: attempts[date] for date in cold[-1:] + dates[-ATTEMPTS_KEPT:]}
    Rates(attempts=kept).write(*_place(attempt))


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _cost(prompt_tokens: int, generated_tokens: int) -> int:
    return prompt_tokens + GENERATED_TOKEN_COST * generated_tokens


def _place(attempt: Attempt) -> tuple[Folder, str]:
    """Locates the rates by the size of the weights, so that a new checkpoint has the last one's."""
    config = attempt.model.model_args
    model = attempt.record.pins.weights_bytes or attempt.record.model_hash
    setup = config.BACKEND, config.dtype, config.device, config.gpus_per_replica
    return Folder(attempt.cache_dir) / ".rates", f"{short_hash([model, *setup])}.json"
