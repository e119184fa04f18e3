"""The model config of an OpenAI-compatible server."""

import json
import os
import re
from typing import Annotated, Literal, Self, override
from urllib.parse import urlsplit

import xxhash
from pydantic import (
    AliasChoices,
    Field,
    NonNegativeInt,
    PositiveFloat,
    field_validator,
    model_validator,
)

from lighteval_batch.config.fields import Passthrough
from lighteval_batch.config.models import ModelConfig
from lighteval_batch.errors import InputError

_SECRET_PARAMETER = re.compile(r"(auth|code|cred|key|pass|secret|sig|token)[\w-]*=", re.IGNORECASE)


class EndpointModelConfig(ModelConfig):
    BACKEND = "endpoint"
    NOT_IN_MODEL_HASH = ModelConfig.NOT_IN_MODEL_HASH - {"model_name", "revision"} | {
        *("api_key_env", "concurrency", "max_retries", "timeout", "max_tokens_field"),
        *("stream", "check_weights"),
        "score_refusals",  # or turning it on would pay for every other answer again
    }

    model_name: Annotated[str, Field(min_length=1)]
    """The model's name on the server."""
    revision: str = "main"
    """Any label. Change it when the server's model changes and its `/models` does not show that."""
    max_length: Annotated[int, Field(ge=16)] | None = Field(
        None, validation_alias=AliasChoices("max_length", "max_model_length")
    )
    """The server's window in tokens, of which prompts leave 8 spare. It needs `tokenizer`. Also
    `max_model_length`. Default: from the tokenizer's `config.json`."""
    base_url: str
    """Such as `http://localhost:8000/v1`. With `model_name` and `revision`, it identifies the model
    in the cache."""
    api: Literal["chat", "completions"] = "chat"
    """Log-likelihoods need `completions`, on a server that echoes log-probabilities."""
    api_key_env: str | None = None
    """The name of the environment variable that holds the key. No other, such as `OPENAI_API_KEY`,
    is read. Default: no key."""
    concurrency: Annotated[int, Field(ge=1, le=4096)] = Field(
        32, validation_alias=AliasChoices("concurrency", "concurrent_requests")
    )
    """The most requests that one replica has open. Also `concurrent_requests`."""
    max_retries: NonNegativeInt = 6
    """Further tries after a lost connection, a time-out, 408, 409, 429, 5xx or an error inside
    a 200. They follow `Retry-After`, up to the `openai` client's limit of a minute or two."""
    timeout: PositiveFloat = 1800
    """Seconds to wait for one reply, or for the next part of a stream."""
    stream: bool = True
    """Stream generations that may pass 128 tokens, so that a proxy sees no idle connection."""
    check_weights: bool = True
    """Count other weights in the server's `/models` as another model. Turn it off where replicas
    behind one URL keep the same weights at different paths."""
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    """OpenAI's reasoning models need `max_completion_tokens`."""
    score_refusals: bool = False
    """Count a generation that the server filters, or refuses with 400, 403 or 422, as an empty
    answer, if it then accepts a harmless prompt. Without this, cached refusals are asked again."""
    extra_body: Passthrough = {}
    """Added to every request, such as `{reasoning_effort: low}`. A null leaves a field out."""

    @field_validator("base_url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("Write it like http://localhost:8000/v1")
        if parts.path.rstrip("/").endswith("/completions"):
            raise ValueError("End it before /chat/completions or /completions, usually with /v1")
        if _SECRET_PARAMETER.search(parts.query):
            raise ValueError("It holds a secret. Name the key's variable with api_key_env")
        return parts._replace(path=parts.path.rstrip("/")).geturl()

    @field_validator("api_key_env")
    @classmethod
    def _check_is_name(cls, name: str) -> str:
        if not (name.isidentifier() and name.isupper()):
            raise ValueError("Give the name of a variable, such as OPENAI_API_KEY, and not the key")
        return name

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.tp_size != 1 or self.dtype != "auto" or self.subfolder:
            raise ValueError("tp_size, dtype and subfolder are the server's to set")
        if self.tokenizer and self.api == "chat":
            raise ValueError(
                "A chat server tokenizes by itself. Use api=completions, or no tokenizer"
            )
        if self.max_length and not self.tokenizer:
            raise ValueError("max_length needs a tokenizer, to count tokens with")
        if not self.tokenizer and self.override_chat_template not in (None, self.api == "chat"):
            raise ValueError("Without a tokenizer, api decides whether prompts are chats")
        fixed = self.extra_body.keys() & {"model", "messages", "prompt", "n", "stream"}
        if self.extra_body.get("seed") is not None:
            fixed.add("seed")
        if fixed:
            raise ValueError(f"extra_body cannot set {min(fixed)!r}")
        return self

    @property
    @override
    def gpus_per_replica(self) -> int:
        return 0

    @property
    @override
    def is_sweep(self) -> bool:
        return False

    @property
    @override
    def asks_for_chat(self) -> bool:
        return self.api == "chat" or super().asks_for_chat

    @property
    @override
    def has_tokenizer(self) -> bool:
        return self.tokenizer is not None

    @property
    @override
    def refusals_are_answers(self) -> bool:
        return self.score_refusals

    @override
    def is_greedy(self, temperature: float) -> bool:
        return self.extra_body.get("temperature", temperature) == 0  # a null is the server's own

    @override
    def weights_id(self, sha: str) -> str:
        served = [self.base_url, self.model_name, self.revision, sha]
        return xxhash.xxh3_64_hexdigest(json.dumps(served).encode())

    def api_key(self) -> str | None:
        """Returns the key in the variable that `api_key_env` names, or None if it names none."""
        if not self.api_key_env:
            return None
        key = os.environ.get(self.api_key_env, "").strip()
        if not key or not (key.isascii() and key.isprintable()):
            raise InputError(
                f"The variable {self.api_key_env}, named by api_key_env, holds no key."
            )
        return key
