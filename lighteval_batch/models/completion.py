"""Turns generated tokens into text, and decides when a generation ends, for all backends."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from typing import Any

from lighteval_batch.config.models import ModelConfig
from lighteval_batch.models.chat_format import ChatFormat
from lighteval_batch.models.thoughts import Tags, answer_spans, ends_in_thought, first_stop
from lighteval_batch.models.tokenizing import adds_first_space
from lighteval_batch.requests import Answer, Decoding

# So many tokens of white space, or of a tag's start, may come before a thought or an answer.
_LONGEST_PAUSE = 64


class Detokenizer:
    """Turns one model's tokens into text, with its thoughts between the reasoning tags."""

    def __init__(self, tokenizer: Any, end_tokens: set[int], config: ModelConfig) -> None:
        self._tokenizer, self.tags = tokenizer, config.reasoning_tags
        chat = ChatFormat(tokenizer, config)
        # After a word, a generation's first space is not dropped. In a chat it is the template's.
        self._word = self.encode("a") if adds_first_space(tokenizer) and not chat.is_used else []
        # Whatever marks a model's thoughts, its text gets `tags`, which merge knows.
        opening, closing = chat.thoughts.tags if chat.thoughts else self.tags
        self._markers = {closing: self.tags[1], opening: self.tags[0]}
        if (lead := chat.lead.strip()) and opening not in lead and not lead.startswith(closing):
            self._markers[lead] = ""
        if chat.thoughts and chat.thoughts.after_answer:
            self._markers[chat.thoughts.after_answer] = ""
        self._written_alone = cache(lambda token: self._written([token]))
        # Part of a character is decoded as U+FFFD.
        marker_endings = (marker[-1] for marker in (*self._markers, *self.tags))
        self._unsure_endings = {*marker_endings, "\N{REPLACEMENT CHARACTER}"}
        self._longest_marker = max(len(marker.encode()) for marker in self._markers)
        special = {
            token.content: token_id
            for token_id, token in tokenizer.added_tokens_decoder.items()
            if token.special and token.content not in self.tags
        }
        skipped = special if config.skip_special_tokens else {}
        # These are hidden only where they are no part of a marker.
        parts = [text for text in skipped if any(text in marker for marker in self._markers)]
        self._markers = dict.fromkeys(parts, "") | self._markers
        longest_first = sorted(self._markers, key=len, reverse=True)
        self._marker = re.compile("|".join(map(re.escape, longest_first)))
        self.skipped = skipped  # the special tokens that are left out, by their text
        self._hidden = end_tokens | (set(skipped.values()) - {skipped[text] for text in parts})

    def decode(self, tokens: list[int]) -> str:
        return self._marker.sub(lambda found: self._markers[found[0]], self._written(tokens))

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def may_complete(self, token: int, texts: Sequence[str] = ()) -> bool:
        """Tells whether a token can end a marker or one of the texts.

        Few can, so few cost a decoding.
        """
        written = " " + self._written_alone(token)  # alone, a token may lose its first space
        is_unsure = not self._unsure_endings.isdisjoint(written)
        return is_unsure or any(text[-1:] in written for text in texts)

    def closes_thought(self, tokens: list[int]) -> bool:
        """Tells whether the last token ends a closing tag."""
        if not self.may_complete(tokens[-1]):
            return False
        return self.tags[1] in self.decode(tokens[-self._longest_marker - 2 :])

    def thought_tokens(self, tokens: list[int], text: str, *, thinking: bool) -> int:
        """Counts the tokens of a generation's thoughts, with their markers."""
        spans = answer_spans(text, self.tags, thinking=thinking)
        if spans == [(0, len(text))]:
            return 0
        # Few tokens can close a thought, so finding the one that does takes few decodings.
        closers = [count for count, token in enumerate(tokens, 1) if self.may_complete(token)]

        def reaching(position: int, counts: Sequence[int]) -> int:
            if not position:
                return 0
            start = text[:position]
            at = bisect_left(counts, True, key=lambda n: self.decode(tokens[:n]).startswith(start))
            return counts[at] if at < len(counts) else len(tokens)

        return len(tokens) - sum(
            (len(tokens) if end == len(text) else reaching(end, range(len(tokens))))
            - reaching(start, closers)
            for start, end in spans
        )

    def may_start_marker(self, tokens: list[int]) -> bool:
        """Tells whether these are only white space, or the start of a marker."""
        text = self._written(tokens).lstrip()
        return any(marker.startswith(text) and marker != text for marker in self._markers)

    def _written(self, tokens: list[int]) -> str:
        shown = [token for token in tokens if token not in self._hidden]
        return self._tokenizer.decode(self._word + shown)[bool(self._word) :]


def text_answer(text: str, decoding: Decoding, tags: Tags, *, ended: bool) -> Answer:
    """Cuts a text at its first stop string. `ended` says that it did not run out of tokens."""
    stop = first_stop(text, decoding.stop, tags, thinking=decoding.thinking)
    stopped = ended or stop is not None
    return Answer([], text=text[:stop], finish_reason="stop" if stopped else "length")


class StopRules:
    """What ends one model's generations."""

    def __init__(self, tokenizer: Any, end_tokens: set[int], config: ModelConfig) -> None:
        self.end_tokens, self.text = end_tokens, Detokenizer(tokenizer, end_tokens, config)

    def ending(self, decoding: Decoding) -> set[int]:
        """Returns the tokens that end a generation with these settings.

        A stop that is a special token may be hidden from the text, where stops are sought.
        """
        skipped = self.text.skipped
        return self.end_tokens | {skipped[stop] for stop in decoding.stop if stop in skipped}

    def replay(self, tokens: list[int], decoding: Decoding, *, ended: bool) -> Answer:
        """Returns the answer in a whole generation, which may have run past its end."""
        completion = Completion(self, decoding)
        return next(filter(None, map(completion.add, tokens)), None) or completion.end(ended=ended)


class _Budgets:
    """Counts a generation's first thought and its answer apart. What lies between them is free."""

    def __init__(self, reader: Detokenizer, decoding: Decoding) -> None:
        self._reader, self._decoding = reader, decoding
        self._is_thinking, self._start = decoding.thinking, 0
        self._answer_start: int | None = None

    def is_spent(self, tokens: list[int]) -> bool:
        """Tells whether the thought or the answer has used its budget. Call it after each token."""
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
    """Follows one generation, a token at a time, until it ends."""

    def __init__(self, rules: StopRules, decoding: Decoding) -> None:
        self._text, self._decoding = rules.text, decoding
        self._awaits_closing = False  # inside a thought, no stop string matters
        self._end_tokens = rules.ending(decoding)
        self._budgets = _Budgets(rules.text, decoding) if decoding.max_thinking_tokens else None
        self.tokens: list[int] = []

    def add(self, token: int) -> Answer | None:
        """Returns the answer, without log-probabilities, if this token ends the generation."""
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
        answer.thought_tokens = self._text.thought_tokens(
            self.tokens, answer.text, thinking=self._decoding.thinking
        )
        return answer

    def _sees_stop(self) -> bool:
        """Tells whether the last tokens hold a stop string.

        Decodes only the tail. A token is at least a byte; the spare ones restore spaces.
        """
        stops = self._decoding.stop
        if not stops or not self._text.may_complete(self.tokens[-1], stops):
            return False
        longest = max(len(stop.encode()) for stop in stops)
        tail = self._text.decode(self.tokens[-longest - 2 :])
        return any(stop in tail for stop in stops)
