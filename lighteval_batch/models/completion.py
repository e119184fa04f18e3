"""Decides when a generation ends. Shared by all backends."""

from typing import Any

from lighteval_batch.config.models import ModelConfig
from lighteval_batch.models.detokenizing import Detokenizer
from lighteval_batch.models.thoughts import Tags, ends_in_thought, first_stop
from lighteval_batch.requests import Answer, Decoding

# So many tokens of white space, or of a tag's start, may come before a thought or an answer.
_LONGEST_PAUSE = 64


def text_answer(text: str, decoding: Decoding, tags: Tags, *, ended: bool) -> Answer:
    """`ended` says that the model ended the text, and did not run out of tokens."""
    stop = first_stop(text, decoding.stop, tags, thinking=decoding.thinking)
    stopped = ended or stop is not None
    return Answer([], text=text[:stop], finish_reason="stop" if stopped else "length")


class StopRules:
    """What ends one model's generations."""

    def __init__(self, tokenizer: Any, end_tokens: set[int], config: ModelConfig) -> None:
        self.end_tokens, self.text = end_tokens, Detokenizer(tokenizer, end_tokens, config)

    def ending(self, decoding: Decoding) -> set[int]:
        """A stop that is a special token may be hidden from the text, where stops are sought."""
        skipped = self.text.skipped
        return self.end_tokens | {skipped[stop] for stop in decoding.stop if stop in skipped}

    def replay(self, tokens: list[int], decoding: Decoding, *, ended: bool) -> Answer:
        """The answer in a whole generation, which may have run past its end."""
        completion = Completion(self, decoding)
        return next(filter(None, map(completion.add, tokens)), None) or completion.end(ended=ended)


class _Budgets:
    """Counts a generation's first thought and its answer apart. What lies between them is free."""

    def __init__(self, reader: Detokenizer, decoding: Decoding) -> None:
        self._reader, self._decoding = reader, decoding
        self._is_thinking, self._start = decoding.thinking, 0
        self._answer_start: int | None = None

    def is_spent(self, tokens: list[int]) -> bool:
        """Call after each token."""
        reader, decoding = self._reader, self._decoding
        if self._is_thinking:
            if not reader.closes_thought(tokens):
                return len(tokens) >= decoding.max_thinking_tokens
            self._is_thinking, self._start = False, len(tokens)
        elif self._answer_start is None:
            self._read_start(tokens)
        if self._answer_start is None or not decoding.max_answer_tokens:
            return False
        return len(tokens) - self._answer_start >= decoding.max_answer_tokens

    def _read_start(self, tokens: list[int]) -> None:
        reader, new = self._reader, tokens[self._start :]
        text = reader.decode(new).lstrip()
        if not self._start and text.startswith(reader.tags[0]):
            self._is_thinking = True
        elif len(new) > _LONGEST_PAUSE or (text and not reader.may_start_marker(new)):
            self._answer_start = len(tokens) - 1


class Completion:
    """One generation, a token at a time."""

    def __init__(self, rules: StopRules, decoding: Decoding) -> None:
        self._text, self._decoding = rules.text, decoding
        self._awaits_closing = False  # inside a thought, no stop string matters
        self._end_tokens = rules.ending(decoding)
        self._budgets = _Budgets(rules.text, decoding) if decoding.max_thinking_tokens else None
        self.tokens: list[int] = []

    def add(self, token: int) -> Answer | None:
        """The answer, if this token ends the generation. It has no log-probabilities."""
        self.tokens.append(token)
        ended = token in self._end_tokens
        if ended or len(self.tokens) >= self._decoding.max_new_tokens:
            return self.end(ended=ended)
        if self._budgets and self._budgets.is_spent(self.tokens):
            return self.end(ended=False)
        closes = self._text.closes_thought
        if not (closes(self.tokens) if self._awaits_closing else self._sees_stop()):
            return None
        answer, tags = self.end(ended=False), self._text.tags
        if answer.finish_reason == "stop":
            return answer
        self._awaits_closing = ends_in_thought(answer.text, tags, thinking=self._decoding.thinking)
        return None

    def end(self, *, ended: bool) -> Answer:
        text = self._text.decode(self.tokens)
        answer = text_answer(text, self._decoding, self._text.tags, ended=ended)
        answer.tokens = self.tokens
        return answer

    def _sees_stop(self) -> bool:
        """Decodes only the tail. A token is at least a byte; the spare ones restore spaces."""
        if not (stops := self._decoding.stop):
            return False
        longest = max(len(stop.encode()) for stop in stops)
        tail = self._text.decode(self.tokens[-longest - 2 :])
        return any(stop in tail for stop in stops)
