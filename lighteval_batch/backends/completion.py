"""Decides when a generation ends, and what its text is. Shared by all backends."""

from typing import Any

from lighteval_batch.backends.reasoning import Tags, ends_in_thought, first_stop
from lighteval_batch.config.models import ModelConfig
from lighteval_batch.requests import Answer, Decoding


def text_answer(text: str, decoding: Decoding, tags: Tags, *, ended: bool) -> Answer:
    """`ended` says that the model ended the text, and did not run out of tokens."""
    stop = first_stop(text, decoding.stop, tags, thinking=decoding.thinking)
    stopped = ended or stop is not None
    return Answer([], text=text[:stop], finish_reason="stop" if stopped else "length")


class StopRules:
    def __init__(self, tokenizer: Any, end_tokens: set[int], config: ModelConfig) -> None:
        self._tokenizer, self.tags = tokenizer, config.reasoning_tags
        self.end_tokens = end_tokens
        self._special = {
            token.content: token_id
            for token_id, token in tokenizer.added_tokens_decoder.items()
            if token.special and token.content not in self.tags
        }
        self._hidden = end_tokens.union(
            self._special.values() if config.skip_special_tokens else ()
        )

    def ending(self, decoding: Decoding) -> set[int]:
        """A stop that is a special token may be hidden from the text, where stops are sought."""
        named = {self._special.get(stop) for stop in decoding.stop}
        return self.end_tokens | (self._hidden & named)

    def replay(self, tokens: list[int], decoding: Decoding, *, ended: bool) -> Answer:
        """The answer in a whole generation, which may have run past its end."""
        completion = Completion(self, decoding)
        return next(filter(None, map(completion.add, tokens)), None) or completion.end(ended=ended)

    def decode(self, tokens: list[int]) -> str:
        return self._tokenizer.decode([token for token in tokens if token not in self._hidden])


class Completion:
    """One generation, a token at a time."""

    def __init__(self, rules: StopRules, decoding: Decoding) -> None:
        self._rules, self._decoding = rules, decoding
        self._awaited = decoding.stop  # inside a thought, only its closing tag matters
        self._end_tokens = rules.ending(decoding)
        self.tokens: list[int] = []

    def add(self, token: int) -> Answer | None:
        """The answer, if this token ends the generation. It has no log-probabilities."""
        self.tokens.append(token)
        ended = token in self._end_tokens
        if ended or len(self.tokens) >= self._decoding.max_new_tokens:
            return self.end(ended=ended)
        if not self._sees_awaited():
            return None
        answer, tags = self.end(ended=False), self._rules.tags
        if answer.finish_reason == "stop":
            return answer
        in_thought = ends_in_thought(answer.text, tags, thinking=self._decoding.thinking)
        self._awaited = (tags[1],) if in_thought else self._decoding.stop
        return None

    def end(self, *, ended: bool) -> Answer:
        text = self._rules.decode(self.tokens)
        answer = text_answer(text, self._decoding, self._rules.tags, ended=ended)
        answer.tokens = self.tokens
        return answer

    def _sees_awaited(self) -> bool:
        """Decodes only the tail. A token is at least a byte; the spare ones restore spaces."""
        if not self._awaited:
            return False
        longest = max(len(text.encode()) for text in self._awaited)
        tail = self._rules.decode(self.tokens[-longest - 2 :])
        return any(text in tail for text in self._awaited)
