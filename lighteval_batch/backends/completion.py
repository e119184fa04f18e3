"""Decides when a generation ends, and what its text is. Shared by all backends."""

from typing import Any

from lighteval_batch.backends.reasoning import Tags, first_stop
from lighteval_batch.config.models import ModelConfig
from lighteval_batch.requests import Answer, Decoding


def text_answer(text: str, decoding: Decoding, tags: Tags, *, ended: bool) -> Answer:
    """`ended` says that the model ended the text, and did not run out of tokens."""
    stop = first_stop(text, decoding.stop, tags, thinking=decoding.thinking)
    stopped = ended or stop is not None
    return Answer([], text=text[:stop], finish_reason="stop" if stopped else "length")


class StopRules:
    def __init__(self, tokenizer: Any, end_tokens: set[int], config: ModelConfig) -> None:
        self._tokenizer, self._tags = tokenizer, config.reasoning_tags
        self.end_tokens = end_tokens
        special = {
            token_id
            for token_id, token in tokenizer.added_tokens_decoder.items()
            if token.special and token.content not in self._tags
        }
        self._hidden = end_tokens | (special if config.skip_special_tokens else set())

    def finished(self, tokens: list[int], decoding: Decoding) -> Answer | None:
        """The answer, if the latest token ends the generation. It has no log-probabilities."""
        ended = tokens[-1] in self.end_tokens
        is_full = len(tokens) >= decoding.max_new_tokens
        if not (ended or is_full or self._may_have_stopped(tokens, decoding.stop)):
            return None
        answer = self.answer(tokens, decoding, ended=ended)
        return answer if is_full or answer.finish_reason == "stop" else None

    def replay(self, tokens: list[int], decoding: Decoding, *, ended: bool) -> Answer:
        """The answer in a whole generation, which may have run past its end."""
        so_far: list[int] = []
        for token in tokens:
            so_far.append(token)
            if answer := self.finished(so_far, decoding):
                return answer
        return self.answer(tokens, decoding, ended=ended)

    def answer(self, tokens: list[int], decoding: Decoding, *, ended: bool) -> Answer:
        answer = text_answer(self._decode(tokens), decoding, self._tags, ended=ended)
        answer.tokens = tokens
        return answer

    def _may_have_stopped(self, tokens: list[int], stops: tuple[str, ...]) -> bool:
        """Decodes only the tail. A token is at least a byte; the spare ones restore spaces."""
        if not stops:
            return False
        tail = self._decode(tokens[-max(len(stop.encode()) for stop in stops) - 2 :])
        return any(stop in tail for stop in stops)

    def _decode(self, tokens: list[int]) -> str:
        return self._tokenizer.decode([token for token in tokens if token not in self._hidden])
