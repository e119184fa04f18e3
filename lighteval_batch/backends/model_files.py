"""A model's weights, tokenizer and settings, as far as they can be read without torch."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lighteval_batch.backends.checkpoints import Checkpoint, open_checkpoint
from lighteval_batch.config.models import ModelConfig
from lighteval_batch.errors import InputError, describe

DEFAULT_WINDOW = 2048


@dataclass(frozen=True)
class Pins:
    weights_sha: str
    tokenizer_sha: str
    weights_bytes: int


class ModelFiles:
    def __init__(self, config: ModelConfig, cache_dir: str) -> None:
        self._config = config
        self.weights = open_checkpoint(
            config.model_name, config.revision, config.subfolder, cache_dir
        )
        if "config.json" not in self.weights.sizes or not self.weights.weight_files:
            raise InputError(
                f"{config.model_name} holds no model. "
                "It needs a config.json and .safetensors or .bin weights."
            )
        self.tokenizer_files = (
            open_checkpoint(config.tokenizer, config.tokenizer_revision, None, cache_dir)
            if config.tokenizer
            else self.weights
        )

    def pins(self) -> Pins:
        size = sum(self.weights.sizes[name] for name in self.weights.weight_files)
        return Pins(self.weights.sha(weights=True), self.tokenizer_files.sha(weights=False), size)

    def stored_dtype(self) -> str | None:
        settings = self._json("config.json")
        settings = settings.get("text_config", {}) | settings
        return settings.get("dtype") or settings.get("torch_dtype")

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        tokenizer = self._load(AutoTokenizer, self.tokenizer_files, "tokenizer")
        # Without tokenizer files, transformers makes an empty tokenizer and says nothing.
        if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
            raise InputError(
                f"{self._config.tokenizer or self._config.model_name} holds no tokenizer. "
                "Name one with tokenizer=… in model_args."
            )
        return tokenizer

    @cached_property
    def architecture(self) -> Any:
        from transformers import AutoConfig

        settings = self._load(AutoConfig, self.weights, "config")
        if settings.is_encoder_decoder:
            raise InputError(
                f"{self._config.model_name} is an encoder-decoder model. "
                "Only causal language models can be evaluated."
            )
        return settings.get_text_config()

    def forget(self) -> None:
        """Free the tokenizer: a sweep may have hundreds of checkpoints."""
        vars(self).pop("tokenizer", None)

    def window(self) -> int:
        names = ("n_positions", "max_position_embeddings", "n_ctx")
        own = next(filter(None, (getattr(self.architecture, name, None) for name in names)), None)
        wanted = self._config.max_length
        if wanted and wanted > getattr(self.architecture, "n_positions", wanted):
            raise InputError(f"max_length is {wanted}, but the model has only {own} positions.")
        return wanted or own or DEFAULT_WINDOW

    def end_tokens(self) -> set[int]:
        named = (self._json("generation_config.json") or self._json("config.json")).get(
            "eos_token_id"
        )
        tokens = [*(named if isinstance(named, list) else [named]), self.tokenizer.eos_token_id]
        return {token for token in tokens if token is not None}

    def _json(self, name: str) -> dict[str, Any]:
        if name not in self.weights.sizes:
            return {}
        try:
            return json.loads((self.weights.local_folder(weights=False) / name).read_bytes())
        except ValueError as error:
            raise InputError(f"{name} of {self._config.model_name} is not JSON: {error}") from error

    def _load(self, loader: Any, checkpoint: Checkpoint, what: str) -> Any:
        folder = checkpoint.local_folder(weights=False)
        try:
            return loader.from_pretrained(folder, trust_remote_code=self._config.trust_remote_code)
        except Exception as error:
            raise InputError(
                f"Cannot load the {what} of {self._config.model_name}: {describe(error)}"
            ) from error


@contextlib.contextmanager
def torch_hidden() -> Iterator[None]:
    """Load tokenizers without torch, which transformers imports whenever it is installed."""
    if {"torch", "transformers"} & sys.modules.keys():
        yield
        return
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        # This transformers remembers that there is no torch, so later code gets a new one.
        for name in list(sys.modules):
            if name.partition(".")[0] in ("torch", "transformers"):
                del sys.modules[name]
