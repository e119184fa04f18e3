"""Turns prompts into requests that fit the model's window. Shared by all backends."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, Protocol

import numpy as np

from lighteval_batch.config.models import ModelConfig
from lighteval_batch.errors import InputError, describe
from lighteval_batch.models.chat_format import ChatFormat
from lighteval_batch.models.thoughts import Tags
from lighteval_batch.models.tokenizing import BatchTokenizer, adds_first_space
from lighteval_batch.requests import Request, Tokens, Turns

_TAIL_CHARACTERS = 64  # more than any token has


class Encoder(Protocol):
    """Turns one model's prompts into requests. A method gives an entry for each prompt."""

    uses_chat: bool
    adds_first_space: bool
    thought_tags: Tags | None  # None unless the model is known to think

    def at_answer(self, prompt: str) -> str: ...

    def room_after(self, request: Request) -> int | None: ...

    def render_chat(self, conversations: list[Turns], *, continued: bool = False) -> list[str]: ...

    def scoring(
        self, prompts: list[str], choices: list[list[str]], *, joint: bool = False
    ) -> list[list[Request]]: ...

    def rolling(self, texts: list[str]) -> list[list[Request]]: ...

    def generation(self, prompts: list[str], wanted: int | None) -> list[tuple[Request, int]]: ...


def split_at_whitespace(prompt: str, choices: list[str]) -> tuple[str, list[str]]:
    """Moves the white space that ends a prompt to the start of its choices."""
    context = prompt.rstrip()
    return context, [prompt[len(context) :] + choice for choice in choices]


class PromptEncoder:
    """The `Encoder` of a model whose tokenizer is known."""

    def __init__(self, tokenizer: Any, window: int, config: ModelConfig) -> None:
        self._tokenizer, self._window, self._config = tokenizer, window, config
        self._batches = BatchTokenizer(tokenizer)
        self._encode = self._batches.encode
        self._bos, self._eos = tokenizer.bos_token_id, tokenizer.eos_token_id
        if config.override_chat_template and tokenizer.chat_template is None:
            raise InputError("override_chat_template is true, but the tokenizer has no template.")
        self.adds_first_space = adds_first_space(tokenizer)
        self._chat = ChatFormat(tokenizer, config)
        self.uses_chat = self._chat.is_used
        self.thought_tags = self._chat.thoughts.tags if self._chat.thoughts else None

    def at_answer(self, prompt: str) -> str:
        return self._chat.at_answer(prompt)

    def room_after(self, request: Request) -> int | None:
        return self._window - len(request.context)

    def render_chat(self, conversations: list[Turns], *, continued: bool = False) -> list[str]:
        """Renders chats. With `continued`, the model goes on with the last turn."""
        try:
            return self._chat.render(conversations, continued=continued)
        except Exception as error:
            raise InputError(f"The chat template refuses a prompt: {describe(error)}") from error

    def scoring(
        self, prompts: list[str], choices: list[list[str]], *, joint: bool = False
    ) -> list[list[Request]]:
        """Builds the requests that score each prompt's choices.

        Each side is tokenized alone. With `joint`, a choice has its tokens in the whole text.
        """
        texts, endings = zip(*map(split_at_whitespace, prompts, choices), strict=True)
        tails = [self._tail(prompt, joint) for prompt in prompts]
        pairs = [[(tail, end) for end in ends] for tail, ends in zip(tails, endings, strict=True)]
        encoded = self._continuations(set(chain(*pairs)))
        requests = []
        for context, choice_pairs in zip(self._contexts(texts), pairs, strict=True):
            if len(context) > 1 and context[-1] == self._eos:
                context = context[:-1]
            requests.append(self._fit_choices(context, [encoded[pair] for pair in choice_pairs]))
        return requests

    def rolling(self, texts: list[str]) -> list[list[Request]]:
        """Cuts each text into windows to score.

        Each token is scored once. The last window reaches back for a full context.
        """
        requests = []
        for text in self._encode(texts, special=False):
            tokens = np.concatenate([self._start(), text])
            windows = []
            for first in range(1, len(tokens), self._window):
                end = min(first + self._window, len(tokens))
                context = tokens[max(end - self._window - 1, 0) : first]
                windows.append(Request(context, [tokens[first:end]]))
            requests.append(windows)
        return requests

    def generation(self, prompts: list[str], wanted: int | None) -> list[tuple[Request, int]]:
        """Returns each prompt's request, and how many tokens it leaves room to generate."""
        window, fitted = self._window, []
        for context in self._contexts(prompts):
            # A long generation gives way before it takes more than half the window from a prompt.
            room = window // 2
            if wanted and wanted < window:
                room = max(room, window - wanted)
            elif len(context) < window:
                room = len(context)
            request = self._cut(context, room, [])
            fitted.append((request, min(wanted or window, window - len(request.context))))
        return fitted

    def _tail(self, prompt: str, joint: bool) -> str:
        """Returns the end of a prompt that its choices are tokenized after."""
        text = prompt.rstrip()
        if joint:
            return self._batches.tail(text)
        # Alone, a choice gains a space. That is right only where a chat template has left it out.
        is_templates = self.uses_chat and text == prompt
        return text[-_TAIL_CHARACTERS:] if self.adds_first_space and not is_templates else ""

    def _continuations(self, pairs: set[tuple[str, str]]) -> dict[tuple[str, str], Tokens]:
        """Tokenizes each ending after its tail, or alone where a token spans the join."""
        texts = list({text for tail, end in pairs for text in (tail, tail + end, end)})
        tokens = dict(zip(texts, self._encode(texts, special=False), strict=True))
        found = {}
        for tail, end in pairs:
            before, whole = tokens[tail], tokens[tail + end]
            is_cut = not tail or np.array_equal(whole[: len(before)], before)
            found[tail, end] = whole[len(before) :] if is_cut else tokens[end]
        return found

    def _fit_choices(self, context: Tokens, choices: list[Tokens]) -> list[Request]:
        lengths = [len(choice) for choice in choices]
        if not min(lengths):
            raise InputError("A choice has no tokens, so it cannot be scored.")
        if max(lengths) >= self._window:
            raise InputError(
                f"A choice has {max(lengths)} tokens, and the model's window holds {self._window}."
            )
        if len(context) + max(lengths) <= self._window or len(set(lengths)) == 1:
            return [self._cut(context, self._window - max(lengths), choices)]
        return [self._cut(context, self._window - len(choice), [choice]) for choice in choices]

    def _cut(self, context: Tokens, room: int, continuations: list[Tokens]) -> Request:
        """Keep the end of the context, and its start token."""
        dropped = max(len(context) - room, 0)
        if dropped:
            start = int(context[0] == self._bos and room > 1)
            context = np.concatenate([context[:start], context[start + dropped :]])
        return Request(context, continuations, truncated=dropped)

    def _contexts(self, prompts: Sequence[str]) -> list[Tokens]:
        contexts = self._encode(prompts, special=self._config.add_special_tokens)
        for index, tokens in enumerate(contexts):
            if not len(tokens):
                contexts[index] = self._start()
            elif len(tokens) > 1 and tokens[0] == tokens[1] == self._bos:
                contexts[index] = tokens[1:]  # the template and the tokenizer both added it
        return contexts

    def _start(self) -> Tokens:
        token = self._eos if self._bos is None else self._bos
        if token is None:
            raise InputError("The tokenizer has no start or end token to put before a text.")
        return np.array([token], np.int32)
