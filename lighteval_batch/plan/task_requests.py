"""Builds the requests of one task for one model."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from lighteval_batch.cache.keys import request_key, request_seed
from lighteval_batch.config.models import ModelConfig
from lighteval_batch.errors import InputError
from lighteval_batch.models.encoding import Encoder
from lighteval_batch.plan.decodings import Decodings
from lighteval_batch.requests import Request
from lighteval_batch.runs.units import PlannedRequest
from lighteval_batch.samples import SamplingMethod
from lighteval_batch.tasks.prompts import UNCONDITIONED, Prompt
from lighteval_batch.tasks.task import Task

logger = logging.getLogger(__name__)

SAMPLES_AT_ONCE = 512
# Plan and merge hold one block at a time. Requests of different blocks are not sorted together.
BLOCK_TOKENS = 16_000_000
REQUEST_OVERHEAD_TOKENS = 200  # take as much memory as a request's own objects


class TaskRequests:
    def __init__(self, task: Task, encoder: Encoder, config: ModelConfig) -> None:
        self._task, self._encoder = task, encoder
        self._style = task.style(config, uses_chat=encoder.uses_chat)
        self._cut = self._short = 0  # samples
        self.generation: dict[str, Any] | None = None
        if SamplingMethod.GENERATIVE in task.methods:
            self._decodings = Decodings(task, encoder, config)
            self.generation = self._decodings.settings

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
        samples = slice(start, start + SAMPLES_AT_ONCE)
        asked = self._task.prompts(samples, method, self._style)
        if not (prompts := list(chain(*asked))):
            return
        texts = self._texts(prompts, method)
        built = zip(texts, self._requests(texts, prompts, method), strict=True)
        for index, (doc, own) in enumerate(zip(self._task.docs[samples], asked, strict=True)):
            requests = ((text, r) for text, several in islice(built, len(own)) for r in several)
            for order, (text, request) in enumerate(requests):
                labels = start + index, doc.id, str(method), order, None if order else text
                yield PlannedRequest(request_key(request), *labels, request)

    def _texts(self, prompts: list[Prompt], method: str) -> list[str]:
        texts: list[Any] = [prompt.content for prompt in prompts]
        for continued in False, True:
            chats = [
                index
                for index, prompt in enumerate(prompts)
                if prompt.continued == continued and not isinstance(prompt.content, str)
            ]
            if chats:
                rendered = self._encoder.render_chat([texts[i] for i in chats], continued=continued)
                is_scored = method != SamplingMethod.GENERATIVE and not continued
                for index, text in zip(chats, rendered, strict=True):
                    texts[index] = self._encoder.at_answer(text) if is_scored else text
        return texts

    def _requests(
        self, texts: list[str], prompts: list[Prompt], method: str
    ) -> list[list[Request]]:
        if method == SamplingMethod.PERPLEXITY:
            return self._encoder.rolling(texts)
        if method in (SamplingMethod.LOGPROBS, UNCONDITIONED):
            choices = [list(prompt.choices) for prompt in prompts]
            return self._encoder.scoring(texts, choices, joint=self._task.tokenizes_jointly)
        assert self.generation
        fitted = self._encoder.generation(texts, self.generation["max_new_tokens"])
        return [
            self._repeats(request, budget, prompt, self.generation)
            for (request, budget), prompt in zip(fitted, texts, strict=True)
        ]

    def _repeats(
        self, request: Request, budget: int, prompt: str, settings: dict[str, Any]
    ) -> list[Request]:
        decoding = self._decodings.of(prompt, request, budget)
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
