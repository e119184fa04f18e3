"""Turns generated tokens into text. Shared by all backends."""

import re
from functools import cache
from typing import Any

from lighteval_batch.config.models import ModelConfig
from lighteval_batch.models.chat_format import ChatFormat
from lighteval_batch.models.tokenizing import adds_first_space


class Detokenizer:
    """The text of one model's tokens, with its thoughts between the reasoning tags."""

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
        # Part of a character is decoded as U+FFFD.
        endings = {closing[-1], self.tags[1][-1], "\N{REPLACEMENT CHARACTER}"}
        self._may_close = cache(lambda token: not endings.isdisjoint(self._written([token])))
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
