"""Applies a PEFT adapter to a loaded model, and overwrites it with the next of its kind."""

import os
from pathlib import Path
from typing import Any

import peft
import torch

from lighteval_batch.errors import InputError, describe
from lighteval_batch.models.checkpoints import Checkpoint


class Adapter:
    """An adapter in a model's layers. It is not merged: half precision would round much away."""

    def __init__(self, model: Any, files: Checkpoint) -> None:
        folder = files.local_folder(weights=True)
        self._kind = _, shapes = _kind_of(folder)
        # An adapter that was trained with new tokens brings its own embeddings.
        embeddings = model.get_input_embeddings()
        name = next(name for name, layer in model.named_modules() if layer is embeddings)
        for ending in "weight", "base_layer.weight", "token_adapter.base_layer.weight":
            if shape := shapes.get(f"base_model.model.{name}.{ending}"):
                model.resize_token_embeddings(shape[0], mean_resizing=False)
        try:
            self._wrapper = peft.PeftModel.from_pretrained(
                model, folder, torch_device="cpu", strict_adapter_check="error"
            )
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"The adapter does not fit its base model: {describe(error)[:500]}"
            ) from error
        model.eval()

    def overwrite(self, files: Checkpoint) -> bool:
        """Loads another adapter, if it has the same settings and replaces every tensor."""
        folder = files.local_folder(weights=True)
        if _kind_of(folder) != self._kind:
            return False
        self._wrapper.load_adapter(folder, self._wrapper.active_adapter, torch_device="cpu")
        return True


def _kind_of(folder: Path) -> tuple[peft.PeftConfig, dict[str, torch.Size]]:
    tensors = peft.load_peft_weights(os.fspath(folder), device="cpu")
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    return peft.PeftConfig.from_pretrained(os.fspath(folder)), shapes
