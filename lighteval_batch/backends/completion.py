"""Decides when a generation ends, and what its text is. Shared by all backends."""

import re
from functools import cache
from typing import Any

from lighteval_batch.backends.chat_format import ChatFormat
from lighteval_batch.backends.reasoning import Tags, ends_in_thought, first_stop
from lighteval_batch.backends.tokenizing import adds_first_space
from lighteval_batch.config.models import ModelConfig
from lighteval_batch.requests import Answer, Decoding

# So many tokens of white space, or of a tag's start, may come before a thought or an answer.
_LONGEST_PAUSE = 64


def text_answer(text: str, decoding: Decoding, tags: Tags, *, ended: bool) -> Answer:
    """`ended` says that the model ended the text, and did not run out of tokens."""
    stop = first_stop(text, decoding.stop, tags, thinking=decoding.thinking)
    stopped = ended or stop is not None
    return Answer([], text=text[:stop], finish_reason="stop" if stopped else "length")


class StopRules:
    """What ends one model's generations, and how their tokens become text."""

    def __init__(self, tokenizer: Any, end_tokens: set[int], config: ModelConfig) -> None:
        self._tokenizer, self.tags = tokenizer, config.reasoning_tags
        self.end_tokens = end_tokens
        chat = ChatFormat(tokenizer, config)
        # After a word, a generation's first space is not dropped. In a chat it is the template's.
        self._word = self.encode("a") if adds_first_space(tokenizer) and not chat.is_used else []
        # Whatever marks a model's thoughts, its text gets `tags`, which merge knows.
        opening, closing = chat.thoughts.tags if chat.thoughts else self.tags
        self._markers = {closing: self.tags[1], opening: self.tags[0]}
        if (lead := chat.lead.strip()) and opening not in lead and not lead.startswith(closing):
            self._markers[lead] = ""
        # Part of a character is decoded as U+FFFD.
        endings = {closing[-1], self.tags[1][-1], "\N{REPLACEMENT CHARACTER}"}
        self._may_close = cache(lambda token: not endings.isdisjoint(self._written([token])))
        self._longest_marker = max(len(marker.encode()) for marker in self._markers)
        self._special = {
            token.content: token_id
            for token_id, token in tokenizer.added_tokens_decoder.items()
            if token.special and token.content not in self.tags
        }
        skipped = self._special if config.skip_special_tokens else {}
        # These are hidden only where they are no part of a marker.
        parts = [text for text in skipped if any(text in marker for marker in self._markers)]
        self._markers = dict.fromkeys(parts, "") | self._markers
        longest_first = sorted(self._markers, key=len, reverse=True)
        self._marker = re.compile("|".join(map(re.escape, longest_first)))
        self._skipped = set(skipped.values())
        self._hidden = end_tokens | (self._skipped - {skipped[text] for text in parts})

    def ending(self, decoding: Decoding) -> set[int]:
        """A stop that is a special token may be hidden from the text, where stops are sought."""
        named = {self._special.get(stop) for stop in decoding.stop}
        return self.end_tokens | (self._skipped & named)

    def replay(self, tokens: list[int], decoding: Decoding, *, ended: bool) -> Answer:
        """The answer in a whole generation, which may have run past its end."""
        completion = Completion(self, decoding)
        return next(filter(None, map(completion.add, tokens)), None) or completion.end(ended=ended)

    def decode(self, tokens: list[int]) -> str:
        return self._marker.sub(lambda found: self._markers[found[0]], self._written(tokens))

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def closes_thought(self, tokens: list[int]) -> bool:
        """Whether the last token ends a closing tag. Few can, so few cost a decoding."""
        if not self._may_close(tokens[-1]):
            return False
        return self.tags[1] in self.decode(tokens[-self._longest_marker - 2 :])

    def may_start_marker(self, tokens: list[int]) -> bool:
        """Whether these are only white space, or the start of a marker."""
        text = self._written(tokens).lstrip()
        return any(marker.startswith(text) and marker != text for marker in self._markers)

    def _written(self, tokens: list[int]) -> str:
        shown = [token for token in tokens if token not in self._hidden]
        return self._tokenizer.decode(self._word + shown)[bool(self._word) :]


class _Budgets:
    """Counts a generation's first thought and its answer apart. What lies between them is free."""

    def __init__(self, rules: StopRules, decoding: Decoding) -> None:
        self._rules, self._decoding = rules, decoding
        self._is_thinking, self._start = decoding.thinking, 0
        self._answer_start: int | None = None

    def is_spent(self, tokens: list[int]) -> bool:
        """Call after each token."""
        rules, decoding = self._rules, self._decoding
        if self._is_thinking:
            if not rules.closes_thought(tokens):
                return len(tokens) >= decoding.max_thinking_tokens
            self._is_thinking, self._start = False, len(tokens)
        elif self._answer_start is None:
            self._read_start(tokens)
        if self._answer_start is None or not decoding.max_answer_tokens:
            return False
        return len(tokens) - self._answer_start >= decoding.max_answer_tokens

    def _read_start(self, tokens: list[int]) -> None:
        rules, new = self._rules, tokens[self._start :]
        text = rules.decode(new).lstrip()
        if not self._start and text.startswith(rules.tags[0]):
            self._is_thinking = True
        elif len(new) > _LONGEST_PAUSE or (text and not rules.may_start_marker(new)):
            self._answer_start = len(tokens) - 1


class Completion:
    """One generation, a token at a time."""

    def __init__(self, rules: StopRules, decoding: Decoding) -> None:
        self._rules, self._decoding = rules, decoding
        self._awaits_closing = False  # inside a thought, no stop string matters
        self._end_tokens = rules.ending(decoding)
        self._budgets = _Budgets(rules, decoding) if decoding.max_thinking_tokens else None
        self.tokens: list[int] = []

    def add(self, token: int) -> Answer | None:
        """The answer, if this token ends the generation. It has no log-probabilities."""
        self.tokens.append(token)
        ended = token in self._end_tokens
        if ended or len(self.tokens) >= self._decoding.max_new_tokens:
            return self.end(ended=ended)
        if self._budgets and self._budgets.is_spent(self.tokens):
            return self.end(ended=False)
        closes = self._rules.closes_thought
        if not (closes(self.tokens) if self._awaits_closing else self._sees_stop()):
            return None
        answer, tags = self.end(ended=False), self._rules.tags
        if answer.finish_reason == "stop":
            return answer
        self._awaits_closing = ends_in_thought(answer.text, tags, thinking=self._decoding.thinking)
        return None

    def end(self, *, ended: bool) -> Answer:
        text = self._rules.decode(self.tokens)
        answer = text_answer(text, self._decoding, self._rules.tags, ended=ended)
        answer.tokens = self.tokens
        return answer

    def _sees_stop(self) -> bool:
        """Decodes only the tail. A token is at least a byte; the spare ones restore spaces."""
        if not (stops := self._decoding.stop):
            return False
        longest = max(len(stop.encode()) for stop in stops)
        tail = self._rules.decode(self.tokens[-longest - 2 :])
        return any(stop in tail for stop in stops)
