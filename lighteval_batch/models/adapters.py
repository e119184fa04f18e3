"""What a PEFT adapter's files say, read without peft."""

import json
import os

from lighteval_batch.errors import InputError
from lighteval_batch.models.checkpoints import Checkpoint, open_checkpoint

ADAPTER_CONFIG = "adapter_config.json"
# These act in the forward of PEFT's wrapper, on whole sequences, and not in the model's layers.
_WRAPPER_SETTINGS = "num_virtual_tokens", "alora_invocation_tokens", "xlora_depth", "n_skills"


def is_only_adapter(checkpoint: Checkpoint) -> bool:
    kinds = {name.partition(".")[0] for name in checkpoint.weight_files}
    return ADAPTER_CONFIG in checkpoint.sizes and kinds == {"adapter_model"}


def open_base(adapter: Checkpoint, name: str, cache_dir: str) -> Checkpoint:
    """The model that the adapter called `name` was trained on."""
    try:
        with adapter.open(ADAPTER_CONFIG) as file:
            settings = json.load(file)
    except ValueError as error:
        raise InputError(f"{ADAPTER_CONFIG} of {name} is not JSON: {error}") from error
    if key := next(filter(settings.get, _WRAPPER_SETTINGS), None):
        raise InputError(f"{name} is an adapter with {key}, a kind that cannot be evaluated.")
    where = f"base_model_name_or_path in its {ADAPTER_CONFIG}"
    if not (base := settings.get("base_model_name_or_path")):
        raise InputError(f"{name} is an adapter that names no base model. Set {where}.")
    source = os.path.abspath(base) if os.path.isdir(base) else base
    try:
        return open_checkpoint(source, settings.get("revision") or "main", None, cache_dir)
    except InputError as error:
        raise InputError(f"{name} is an adapter for {base} ({where}). {error}") from error
