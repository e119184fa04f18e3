"""The files that a model's settings name, such as a quantization's scales or a draft model."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lighteval_batch.cache.keys import short_hash
from lighteval_batch.config.models import ModelConfig
from lighteval_batch.errors import InputError
from lighteval_batch.models.checkpoints import LocalCheckpoint, digests_in, remembered_digest

_FILE_PATH = re.compile(r"\.{0,2}/.*\.(jsonl?|ya?ml|jinja|py|safetensors|gguf|bin|pth?|np[yz])")


def named_files_sha(config: ModelConfig, cache_dir: str) -> str:
    """Of their content, or empty. A folder counts if it holds a model: others may be written to."""
    found, digests = {}, digests_in(cache_dir)
    for text in _texts(config.passed_on()):
        if os.path.isfile(text):
            found[text] = remembered_digest(Path(text), digests)
        elif text and os.path.isfile(os.path.join(text, "config.json")):
            found[text] = LocalCheckpoint(Path(text), digests).sha(weights=True)
        elif _FILE_PATH.fullmatch(text):
            raise InputError(
                f"Cannot find {text}, which model_args names. Its content identifies the model, "
                "so planning and every worker must see it."
            )
    return short_hash(found) if found else ""


def _texts(value: Any) -> Iterator[str]:
    """At any depth. An engine also takes a mapping as JSON text."""
    if isinstance(value, str) and value.startswith("{"):
        with contextlib.suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value
