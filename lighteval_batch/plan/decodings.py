"""Turns a task's generation settings into each prompt's final ones, with a budget for thoughts."""

from dataclasses import replace
from functools import cache
from typing import Any

from lighteval_batch.config.engine_models import SGLangModelConfig
from lighteval_batch.config.generation import MAX_THINKING_TOKENS
from lighteval_batch.config.models import ModelConfig
from lighteval_batch.models.encoding import Encoder
from lighteval_batch.requests import Decoding, Request
from lighteval_batch.tasks.task import Task

_ONLY_WHEN_SAMPLING = ("top_k", "top_p", "min_p", "seed")


def has_users_budget(task: Task, config: ModelConfig) -> bool:
    """Whether the manifest sets `max_new_tokens`, which then bounds thought and answer together."""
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
        """`budget` is the task's, as far as the window leaves room for it."""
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
