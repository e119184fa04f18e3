"""Builds the requests of one task for one model, each with its final generation settings."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from typing import Any

from lighteval_batch.cache.keys import request_key, request_seed
from lighteval_batch.config.engine_models import SGLangModelConfig
from lighteval_batch.config.generation import MAX_THINKING_TOKENS
from lighteval_batch.config.models import ModelConfig
from lighteval_batch.errors import InputError
from lighteval_batch.models.encoding import Encoder
from lighteval_batch.requests import Decoding, Request
from lighteval_batch.runs.units import PlannedRequest
from lighteval_batch.samples import SamplingMethod
from lighteval_batch.tasks.prompts import UNCONDITIONED, Prompt
from lighteval_batch.tasks.task import Task

logger = logging.getLogger(__name__)


SAMPLES_AT_ONCE = 512
# Plan and merge hold one block at a time. Requests of different blocks are not sorted together.
BLOCK_TOKENS = 16_000_000
REQUEST_OVERHEAD_TOKENS = 200  # take as much memory as a request's own objects
_ONLY_WHEN_SAMPLING = ("top_k", "top_p", "min_p", "seed")


class TaskRequests:
    """Turns one task's samples into requests, and warns of those that do not fit the window."""

    def __init__(self, task: Task, encoder: Encoder, config: ModelConfig) -> None:
        self._task, self._encoder = task, encoder
        self._style = task.style(config, uses_chat=encoder.uses_chat)
        self._cut = self._short = 0  # samples
        self.generation: dict[str, Any] | None = None
        if SamplingMethod.GENERATIVE in task.methods:
            self._decodings = Decodings(task, encoder, config)
            self.generation = self._decodings.settings

    def blocks(self) -> Iterator[list[PlannedRequest]]:
        """Yields the requests in blocks, each with all those of some consecutive samples."""
        methods: list[str] = [*self._task.methods]
        if self._task.needs_unconditioned:
            methods.append(UNCONDITIONED)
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
        for index, (doc, doc_prompts) in enumerate(
            zip(self._task.docs[samples], asked, strict=True)
        ):
            requests = (
                (text, r) for text, several in islice(built, len(doc_prompts)) for r in several
            )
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
        if method != SamplingMethod.GENERATIVE:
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
            self._short += sum(decoding.max_new_tokens < wanted for decoding in firsts if decoding)

    def _warn_of_window(self) -> None:
        name = self._task.name
        if self._cut:
            logger.warning("%s: %d prompts lose their start to fit the window.", name, self._cut)
        if self._short and self.generation:
            message = "%s: %d prompts leave room for fewer than %d new tokens."
            logger.warning(message, name, self._short, self.generation["max_new_tokens"])


def has_users_budget(task: Task, config: ModelConfig) -> bool:
    """Tells whether the manifest sets `max_new_tokens`, which bounds thought and answer as one."""
    return bool(task.entry.max_new_tokens or config.generation_parameters.max_new_tokens)


class Decodings:
    """Makes the final generation settings of each prompt of one task, for one model."""

    def __init__(self, task: Task, encoder: Encoder, config: ModelConfig) -> None:
        self._encoder, self._config = encoder, config
        self.settings = task.generation_settings(
            config.generation_parameters, chat=encoder.uses_chat
        )
        self._is_bounded = has_users_budget(task, config)
        self._is_bounded_by_entry = bool(task.entry.max_new_tokens)
        self._decoding = cache(self._new_decoding)

    def of(self, prompt: str, request: Request, budget: int) -> Decoding:
        """Returns the settings of one prompt.

        `budget` is the task's, as far as the window leaves room for it.
        """
        tags, text = self._encoder.thought_tags, prompt.rstrip()
        is_open = text.endswith((tags or self._config.reasoning_tags)[0])
        thinks = is_open or bool(tags and not text.endswith(tags[1]))
        thinking = self.settings.get("max_thinking_tokens", 0)
        if self._is_bounded or not self.settings["max_new_tokens"]:
            return self._decoding(budget, 0, thinking, is_open)
        if not (thinking := thinking or MAX_THINKING_TOKENS * thinks):
            return self._decoding(budget, 0, 0, is_open)
        total = min(budget + thinking, self._encoder.room_after(request) or budget + thinking)
        return self._decoding(total, budget, thinking, is_open)

    def _new_decoding(self, total: int, answer: int, thinking: int, is_open: bool) -> Decoding:
        settings: dict[str, Any] = self.settings | {
            "max_new_tokens": total,
            "max_answer_tokens": answer,
            "max_thinking_tokens": thinking,
            "stop": tuple(sorted(set(self.settings["stop"]))),
            "top_k": max(self.settings.get("top_k", 0), 0),
            "thinking": is_open,
            "adds_first_space": self._encoder.adds_first_space and not self._encoder.uses_chat,
            "has_own_markers": self._encoder.thought_tags
            not in (None, self._config.reasoning_tags),
            "penalizes_prompt": isinstance(self._config, SGLangModelConfig)
            and self.settings.get("repetition_penalty", 1) != 1,
        }
        unused = "num_samples", *(() if settings["temperature"] else _ONLY_WHEN_SAMPLING)
        decoding = Decoding(**{key: value for key, value in settings.items() if key not in unused})
        if self._config.has_tokenizer or thinking or not total:
            return decoding
        # A task's own budget leaves room for a thought, so an entry's needs another key.
        # The model's is in the model hash.
        if self._is_bounded_by_entry:
            return replace(decoding, max_answer_tokens=total)
        return replace(decoding, may_think=not self._is_bounded)
