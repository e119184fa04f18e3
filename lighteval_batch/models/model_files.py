"""A model's weights, tokenizer and settings, as far as they can be read without torch."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from lighteval_batch.cache.standards import Standard
from lighteval_batch.config.endpoint_model import EndpointModelConfig
from lighteval_batch.config.models import ModelConfig, TransformersModelConfig
from lighteval_batch.errors import InputError, describe
from lighteval_batch.models.checkpoints import (
    ADAPTER_CONFIG,
    Checkpoint,
    NoCheckpoint,
    is_only_adapter,
    named_files_sha,
    open_base,
    open_checkpoint,
)
from lighteval_batch.models.served_weights import ServedWeights, Serving

DEFAULT_WINDOW = 2048
TEKKEN_FILE = "tekken.json"
_VOCABULARIES = {"tokenizer.json", "tokenizer.model", "vocab.json", TEKKEN_FILE}
_NOT_CAUSAL = re.compile(r"For(MaskedLM|PreTraining|\w+Classification|QuestionAnswering)$")
_LAST_TOKENIZER: dict[object, Any] = {}
_RECURRENT_LAYERS = {"linear_attention", "mamba", "conv", "hybrid", "hybrid_sliding"}
_QUANTIZATION_KEYS = {"quantization_config", "compression_config"}
_SIGNS_OF_RECURRENCE = re.compile(r"conv|mamba|linear_att|hybrid")


@dataclass(frozen=True)
class Pins:
    """The hashes that identify a model's files. A worker checks them against the plan's."""

    weights_sha: str
    tokenizer_sha: str
    weights_bytes: int
    named_files_sha: str = ""
    # A worker may learn this where the planner could not.
    serving: Serving = field(default=Serving(), compare=False)

    def standard(self, config: ModelConfig) -> Standard:
        """Returns what a stored answer of this model must meet."""
        has_defaults = bool(self.serving.kind) and not config.has_tokenizer
        return Standard(config.refusals_are_answers, self.serving.window, has_defaults)


class ModelFiles:
    """The checkpoints that a model's config names, and what can be read from them."""

    def __init__(self, config: ModelConfig, cache_dir: str) -> None:
        self._config, self._cache_dir = config, cache_dir
        self._is_served = isinstance(config, EndpointModelConfig)
        # What model_name names: the weights, or an adapter for them.
        self.named = NoCheckpoint() if self._is_served else self._open_named()
        self.weights = self.named if self._is_served else self._open_weights()
        self.adapter = self._open_adapter()
        self.tokenizer_files = self._open_tokenizer_files()
        # A served model's window and end tokens are read from the files beside its tokenizer.
        self._settings_files = self.tokenizer_files if self._is_served else self.weights

    def _open_named(self) -> Checkpoint:
        config = self._config
        return open_checkpoint(
            config.model_name, config.revision, config.subfolder, self._cache_dir
        )

    def _open_weights(self) -> Checkpoint:
        found, name = self.named, self._config.model_name
        if is_only_adapter(found):
            found, name = open_base(found, name, self._cache_dir), f"The base of {name}"
        if "config.json" not in found.sizes or not found.weight_files:
            raise InputError(
                f"{name} holds no model. It needs a config.json and .safetensors or .bin weights."
            )
        return found

    def _open_adapter(self) -> Checkpoint | None:
        config = self._config
        if self.named is not self.weights:
            if config.adapter:
                raise InputError(f"{config.model_name} is an adapter itself. Leave out lora_path.")
            return self.named
        if not config.adapter:
            # Only transformers applies one that lies beside a whole model's weights.
            is_applied = isinstance(config, TransformersModelConfig)
            return self.named if is_applied and ADAPTER_CONFIG in self.named.sizes else None
        source, revision = config.adapter
        found = open_checkpoint(source, revision, None, self._cache_dir)
        if ADAPTER_CONFIG not in found.sizes:
            raise InputError(f"{source} holds no LoRA adapter. It needs an {ADAPTER_CONFIG}.")
        return found

    def _open_tokenizer_files(self) -> Checkpoint:
        """Finds the tokenizer. An adapter may bring new tokens, or a chat template."""
        if source := self._config.tokenizer:
            return open_checkpoint(source, self._config.tokenizer_revision, None, self._cache_dir)
        return self.named if _VOCABULARIES & self.named.sizes.keys() else self.weights

    def needed(self) -> list[tuple[Checkpoint, bool]]:
        """Returns what a worker reads, and whether it reads the weights of each."""
        adapters = [(self.adapter, True)] if self.adapter else []
        return [(self.weights, True), (self.tokenizer_files, False), *adapters]

    def pins(self) -> Pins:
        size = sum(self.weights.sizes[name] for name in self.weights.weight_files)
        sha = "+".join(files.sha(weights=True) for files, weights in self.needed() if weights)
        sha, serving = self.served.pin() if self._is_served else (sha, Serving())
        tokenizer_sha = self.tokenizer_files.sha(weights=False)
        return Pins(sha, tokenizer_sha, size, self.named_files_sha(), serving)

    def named_files_sha(self) -> str:
        return named_files_sha(self._config, self._cache_dir)

    @property
    def served(self) -> ServedWeights:
        assert isinstance(self._config, EndpointModelConfig)
        return ServedWeights(self._config, self._cache_dir)

    def stored_settings(self) -> dict[str, Any]:
        """Returns config.json as it is written, with the keys of its text part at the top."""
        settings = self._json("config.json")
        return (settings.get("text_config") or {}) | settings

    def stored_dtype(self) -> str | None:
        settings = self.stored_settings()
        return settings.get("dtype") or settings.get("torch_dtype")

    def is_quantized(self) -> bool:
        has_own_file = any("quant" in name for name in self.weights.architecture_digests())
        return has_own_file or bool(self.stored_settings().keys() & _QUANTIZATION_KEYS)

    def has_long_rope(self) -> bool:
        """Tells whether the model uses LongRoPE.

        From the file alone, since a run that is all cached does not import transformers.
        """
        settings = self._json("config.json")
        rope = settings.get("rope_parameters") or settings.get("rope_scaling") or {}
        return "long_factor" in rope

    def layer_kinds(self) -> set[str]:
        """Returns the model's `layer_types`, which a model with only attention may lack.

        transformers is slow to import, so it is asked only about a hybrid whose file has none.
        """
        settings = self.stored_settings()
        kinds = settings.get("layer_types")
        if not kinds and _SIGNS_OF_RECURRENCE.search(str(settings)):
            kinds = getattr(self.architecture, "layer_types", None)
        return set(kinds or ())

    def has_recurrent_layers(self) -> bool:
        return any_is_recurrent(self.layer_kinds())

    @cached_property
    def tokenizer(self) -> Any:
        tokenizer = self._load(self._shared_tokenizer, self.tokenizer_files, "tokenizer")
        # Without tokenizer files, transformers makes an empty tokenizer and says nothing.
        if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
            raise InputError(
                f"{self._config.tokenizer or self._config.model_name} holds no tokenizer. "
                "Name one with tokenizer=… in model_args."
            )
        return tokenizer

    def _shared_tokenizer(self, folder: Path) -> Any:
        """Reads the tokenizer, unless the last one read had the same files, as in a sweep."""
        from transformers import AutoTokenizer  # another class after `torch_hidden`

        settings = self._config.trust_remote_code, self._config.override_chat_template
        key = AutoTokenizer, *self.tokenizer_files.settings_digests().items(), settings
        if (tokenizer := _LAST_TOKENIZER.get(key)) is None:
            _LAST_TOKENIZER.clear()
            tokenizer = _LAST_TOKENIZER[key] = self._read_tokenizer(folder)
        return tokenizer

    def _read_tokenizer(self, folder: Path) -> Any:
        from transformers import AutoTokenizer

        if TEKKEN_FILE in self.tokenizer_files.sizes:
            tokenizer = load_tekken(folder, self._config)
        else:
            is_trusted = self._config.trust_remote_code
            tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=is_trusted)
        # A model that reads images may have its template only where its processor looks.
        if (
            tokenizer.chat_template is None
            and (template_file := folder / "chat_template.json").exists()
        ):
            tokenizer.chat_template = json.loads(template_file.read_bytes())["chat_template"]
        return tokenizer

    @cached_property
    def settings(self) -> Any:
        from transformers import AutoConfig

        read = partial(AutoConfig.from_pretrained, trust_remote_code=self._config.trust_remote_code)
        settings = self._load(read, self._settings_files, "config")
        if settings.is_encoder_decoder:
            raise InputError(
                f"{self._config.model_name} is an encoder-decoder model. "
                "Only causal language models can be evaluated."
            )
        if others := [name for name in settings.architectures or () if _NOT_CAUSAL.search(name)]:
            raise InputError(
                f"{self._config.model_name} is a {others[0]}, which does not predict the next "
                "token. Only causal language models can be evaluated."
            )
        return settings

    @property
    def architecture(self) -> Any:
        return self.settings.get_text_config()

    def forget(self) -> None:
        """Free the tokenizer: a sweep may have hundreds of checkpoints."""
        vars(self).pop("tokenizer", None)

    def positions(self) -> int | None:
        """Returns the window that the model was made for."""
        names = ("n_positions", "max_position_embeddings", "n_ctx")
        return next(filter(None, (getattr(self.architecture, name, None) for name in names)), None)

    def window(self) -> int:
        wanted = self._config.max_length
        if self._is_served and wanted:
            return wanted
        if "config.json" not in self._settings_files.sizes:
            raise InputError(
                f"{self._config.tokenizer} has no config.json to tell the model's window. "
                "Set max_length in model_args."
            )
        positions = self.positions()
        if wanted and wanted > getattr(self.architecture, "n_positions", wanted):
            raise InputError(
                f"max_length is {wanted}, but the model has only {positions} positions."
            )
        return wanted or positions or DEFAULT_WINDOW

    def end_tokens(self) -> set[int]:
        named = (self._json("generation_config.json") or self._json("config.json")).get(
            "eos_token_id"
        )
        tokens = [*(named if isinstance(named, list) else [named]), self.tokenizer.eos_token_id]
        return {token for token in tokens if token is not None}

    def _json(self, name: str) -> dict[str, Any]:
        if name not in self._settings_files.sizes:
            return {}
        try:
            return json.loads(
                (self._settings_files.local_folder(weights=False) / name).read_bytes()
            )
        except ValueError as error:
            raise InputError(f"{name} of {self._config.model_name} is not JSON: {error}") from error

    def _load(self, read: Callable[[Path], Any], checkpoint: Checkpoint, what: str) -> Any:
        folder = checkpoint.local_folder(weights=False)
        try:
            return read(folder)
        except Exception as error:
            raise InputError(
                f"Cannot load the {what} of {self._config.model_name}: {describe(error)}"
            ) from error


def any_is_recurrent(layer_kinds: Iterable[str]) -> bool:
    """Tells whether some layers keep a state in place of each token's keys and values."""
    return not _RECURRENT_LAYERS.isdisjoint(layer_kinds)


@contextlib.contextmanager
def torch_hidden(configs: Iterable[ModelConfig]) -> Iterator[None]:
    """Load tokenizers without torch, which transformers imports whenever it is installed."""
    may_need_it = any(config.trust_remote_code for config in configs)
    if may_need_it or {"torch", "transformers"} & sys.modules.keys():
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


def load_tekken(folder: Path, config: ModelConfig) -> Any:
    """Reads Mistral's own tokenizer file as a tokenizer like any other.

    With mistral_common installed, transformers would give a class that has no chat template and
    does not read special tokens in a text.
    """
    from transformers import AutoTokenizer
    from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer

    if (folder / "tokenizer.json").exists():
        # Early ones were published with another pattern for words than their tekken.json has.
        return AutoTokenizer.from_pretrained(
            folder,
            mistral_format=False,
            fix_mistral_regex=True,
            trust_remote_code=config.trust_remote_code,
        )
    tokenizer = convert_tekken_tokenizer(str(folder / TEKKEN_FILE))
    if tokenizer.chat_template is None and config.override_chat_template is not False:
        raise ValueError(
            f"Only mistral-common knows the chat format of a {TEKKEN_FILE}. Install it, or set "
            "override_chat_template=false in model_args for plain prompts."
        )
    tokenizer.add_bos_token = True
    return tokenizer
