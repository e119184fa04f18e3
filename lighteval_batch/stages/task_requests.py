"""Builds the requests of one task for one model."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from lighteval_batch.backends.encoding import Encoder
from lighteval_batch.backends.reasoning import opens_thought
from lighteval_batch.cache.keys import request_key, request_seed
from lighteval_batch.config.models import ModelConfig
from lighteval_batch.errors import InputError
from lighteval_batch.requests import Decoding, Request
from lighteval_batch.samples import Doc, SamplingMethod
from lighteval_batch.stages.units import PlannedRequest
from lighteval_batch.tasks.prompts import chat_prompt, plain_prompt
from lighteval_batch.tasks.task import Task

logger = logging.getLogger(__name__)

SAMPLES_AT_ONCE = 512
# Plan and merge hold one block at a time. Requests of different blocks are not sorted together.
BLOCK_TOKENS = 16_000_000
REQUEST_OVERHEAD_TOKENS = 200  # take as much memory as a request's own objects
UNCONDITIONED = "UNCONDITIONED"  # beside the sampling methods: the choices without their question
_ONLY_WHEN_SAMPLING = ("top_k", "top_p", "min_p", "seed")


class TaskRequests:
    def __init__(self, task: Task, encoder: Encoder, config: ModelConfig) -> None:
        self._task, self._encoder, self._config = task, encoder, config
        self._decodings: dict[tuple[int, bool], Decoding] = {}
        self._cut = self._short = 0  # samples
        self.generation: dict[str, Any] | None = None
        if SamplingMethod.GENERATIVE in task.methods:
            self.generation = task.generation_settings(
                config.generation_parameters, chat=encoder.uses_chat
            )

    def blocks(self) -> Iterator[list[PlannedRequest]]:
        """Each holds all requests of some consecutive samples."""
        methods = [*self._task.methods, *[UNCONDITIONED] * self._task.needs_unconditioned]
        block: list[PlannedRequest] = []
        size = 0
        for start in range(0, len(self._task.docs), SAMPLES_AT_ONCE):
            if size >= BLOCK_TOKENS:
                yield block
                block, size = [], 0
            try:
                planned = [item for method in methods for item in self._planned(start, method)]
            except InputError as error:
                raise InputError(f"{self._task.name}: {error}") from error
            self._count_misfits(planned)
            block += planned
            size += sum(item.request.prompt_tokens + REQUEST_OVERHEAD_TOKENS for item in planned)
        self._warn_of_window()
        yield block

    def _planned(self, start: int, method: str) -> Iterator[PlannedRequest]:
        docs = self._task.docs[start : start + SAMPLES_AT_ONCE]
        prompts = self._prompts(docs, method)
        for index, requests in enumerate(self._requests(docs, prompts, method)):
            for order, request in enumerate(requests):
                prompt = None if order else prompts[index]
                labels = start + index, docs[index].id, str(method), order, prompt
                yield PlannedRequest(request_key(request), *labels, request)

    def _prompts(self, docs: list[Doc], method: str) -> list[str]:
        system_prompt = self._config.system_prompt
        if method == SamplingMethod.PERPLEXITY:
            return [doc.query for doc in docs]
        if method == UNCONDITIONED:
            return [doc.unconditioned_query or "" for doc in docs]
        if self._encoder.uses_chat:
            return self._encoder.render_chat([chat_prompt(doc, system_prompt) for doc in docs])
        return [plain_prompt(doc, system_prompt) for doc in docs]

    def _requests(self, docs: list[Doc], prompts: list[str], method: str) -> list[list[Request]]:
        if method == SamplingMethod.PERPLEXITY:
            return self._encoder.rolling(prompts)
        if method in (SamplingMethod.LOGPROBS, UNCONDITIONED):
            return self._encoder.scoring(prompts, [doc.choices or [] for doc in docs])
        assert self.generation
        fitted = self._encoder.generation(prompts, self.generation["max_new_tokens"])
        return [
            self._repeats(request, budget, prompt, self.generation)
            for (request, budget), prompt in zip(fitted, prompts, strict=True)
        ]

    def _repeats(
        self, request: Request, budget: int, prompt: str, settings: dict[str, Any]
    ) -> list[Request]:
        kind = budget, opens_thought(prompt, self._config.reasoning_tags)
        if kind not in self._decodings:
            self._decodings[kind] = _decoding(settings, *kind)
        decoding = self._decodings[kind]
        if not decoding.temperature:
            return [replace(request, decoding=decoding)]
        repeats = range(settings["num_samples"])
        seeds = [request_seed(request.context, settings["seed"], repeat) for repeat in repeats]
        return [replace(request, decoding=replace(decoding, seed=seed)) for seed in seeds]

    def _count_misfits(self, planned: list[PlannedRequest]) -> None:
        self._cut += len({item.sample for item in planned if item.request.truncated})
        if wanted := self.generation and self.generation["max_new_tokens"]:
            firsts = (item.request.decoding for item in planned if not item.order)
            self._short += sum(own.max_new_tokens < wanted for own in firsts if own)

    def _warn_of_window(self) -> None:
        name = self._task.name
        if self._cut:
            logger.warning("%s: %d prompts lose their start to fit the window.", name, self._cut)
        if self._short and self.generation:
            message = "%s: %d prompts leave room for fewer than %d new tokens."
            logger.warning(message, name, self._short, self.generation["max_new_tokens"])


def _decoding(settings: dict[str, Any], budget: int, thinking: bool) -> Decoding:
    settings = settings | {
        "max_new_tokens": budget,
        "stop": tuple(sorted(set(settings["stop"]))),
        "top_k": max(settings.get("top_k", 0), 0),
        "thinking": thinking,
    }
    unused = "num_samples", *(() if settings["temperature"] else _ONLY_WHEN_SAMPLING)
    return Decoding(**{name: value for name, value in settings.items() if name not in unused})
