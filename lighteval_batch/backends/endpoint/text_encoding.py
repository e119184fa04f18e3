"""Requests for a server whose tokenizer is unknown. Their tokens are the bytes of their text."""

import json

import numpy as np

from lighteval_batch.config.endpoint_model import EndpointModelConfig
from lighteval_batch.errors import InputError
from lighteval_batch.models.encoding import split_at_whitespace
from lighteval_batch.models.thoughts import Tags
from lighteval_batch.requests import Request, Tokens, Turns


def as_text(tokens: Tokens) -> str:
    return tokens.astype(np.uint8).tobytes().decode()


def as_tokens(text: str) -> Tokens:
    return np.frombuffer(text.encode(), np.uint8).astype(np.int32)


class TextEncoder:
    """The `Encoder` of a server whose tokenizer is unknown."""

    def __init__(self, config: EndpointModelConfig) -> None:
        self.uses_chat = config.api == "chat"
        self.adds_first_space = False
        self.thought_tags: Tags | None = None

    def at_answer(self, prompt: str) -> str:
        return prompt

    def room_after(self, request: Request) -> int | None:
        """Returns None, since the server's window is unknown."""
        return None

    def render_chat(self, conversations: list[Turns], *, continued: bool = False) -> list[str]:
        return [json.dumps(messages, ensure_ascii=False) for messages in conversations]

    def scoring(
        self, prompts: list[str], choices: list[list[str]], *, joint: bool = False
    ) -> list[list[Request]]:
        if self.uses_chat:
            raise InputError(
                "The chat API gives no log-likelihoods. Set api=completions in model_args, with "
                "tokenizer=… to keep the chat template."
            )
        pairs = list(map(split_at_whitespace, prompts, choices))
        if not all(context for context, _ in pairs):
            raise InputError("An empty prompt needs a start token. Set tokenizer=… in model_args.")
        return [[Request(as_tokens(context), [*map(as_tokens, ends)])] for context, ends in pairs]

    def rolling(self, texts: list[str]) -> list[list[Request]]:
        raise InputError(
            "Perplexity needs to cut texts into windows of tokens. "
            "Set api=completions and tokenizer=… in model_args."
        )

    def generation(self, prompts: list[str], wanted: int | None) -> list[tuple[Request, int]]:
        if not (wanted or self.uses_chat):
            raise InputError("Set max_new_tokens: the completions API would stop after 16.")
        return [(Request(as_tokens(prompt)), wanted or 0) for prompt in prompts]
