"""A transformers model that is already in this process's memory, as in a training loop."""

import contextlib
import copy
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, takewhile
from pathlib import Path
from typing import Any, Self, override

import xxhash

from lighteval_batch.config.models import TransformersModelConfig
from lighteval_batch.errors import InputError
from lighteval_batch.models.checkpoints import LOADED, Checkpoint

# Their wrappers pass a model's logits on as they are.
_WRAPPING_LIBRARIES = {"accelerate", "deepspeed", "peft", "torch", "trl"}


@dataclass(frozen=True)
class TransformersModel:
    """A model in memory with its config, which a `Pipeline` can evaluate."""

    model: Any
    config: TransformersModelConfig

    @classmethod
    def from_model(
        cls, model: Any, config: TransformersModelConfig, accelerator: object = None
    ) -> Self:
        return cls(model, config)

    @contextlib.contextmanager
    def offered(self) -> Iterator[dict[str, Any]]:
        """Yields model arguments under which the stages find the weights as they are now."""
        model, config = _unwrapped(self.model), self.config
        source = f"memory://{uuid.uuid4().hex}"
        own_tokenizer = {"tokenizer": config.model_name, "tokenizer_revision": config.revision}
        with tempfile.TemporaryDirectory() as folder:
            LOADED[source] = LoadedCheckpoint(model, Path(folder))
            try:
                yield ({} if config.tokenizer else own_tokenizer) | {
                    "model_name": source,
                    "dtype": model.dtype,
                    "device": model.device.type,
                    "tp_size": 1,
                    "dp_size": 1,
                }
            finally:
                del LOADED[source]


class LoadedCheckpoint(Checkpoint):
    """The checkpoint of a model in memory, identified by its tensors."""

    def __init__(self, model: Any, folder: Path) -> None:
        import torch

        self._model, self._folder = model, folder
        model.config.to_json_file(folder / "config.json")
        model.generation_config.to_json_file(folder / "generation_config.json")
        self.sizes = {file.name: file.stat().st_size for file in folder.iterdir()}
        digest = xxhash.xxh3_64(b"".join(file.read_bytes() for file in sorted(folder.iterdir())))
        for name, tensor in chain(model.named_parameters(), model.named_buffers()):
            digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
            digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
        # An adapter that is switched off or scaled anew changes answers, and no weight.
        states = ("active_adapters", "disable_adapters", "scaling")
        for layer in model.modules():
            if hasattr(layer, "base_layer"):
                digest.update(repr([getattr(layer, name, None) for name in states]).encode())
            if layer._forward_hooks or layer._forward_pre_hooks or _is_patched(layer):
                digest.update(uuid.uuid4().bytes)  # what those do cannot be known
        self._sha = digest.hexdigest()
        self.sizes["model.safetensors"] = sum(tensor.nbytes for tensor in model.parameters())

    def twin(self) -> Any:
        """Copies the modules but not the tensors, so that the trainer's model is left as it is."""
        import torch

        model = self._model
        loose = (v for layer in model.modules() for v in vars(layer).values() if torch.is_tensor(v))
        tensors = chain(model.parameters(), model.buffers(), loose)
        twin = copy.deepcopy(model, {id(tensor): tensor for tensor in tensors})
        if vars(twin).pop("_original_forward", None):
            del twin.forward  # Accelerate's, which turns on mixed precision
        return twin.eval()

    @override
    def _identify(self, names: list[str]) -> str:
        return self._sha

    @override
    def _fetch(self, names: list[str]) -> Path:
        return self._folder


def _is_patched(layer: Any) -> bool:
    return "forward" in vars(layer) and "_original_forward" not in vars(layer)


def _unwrapped(model: Any) -> Any:
    """Returns the model without DistributedDataParallel, torch.compile or PEFT around it."""
    from transformers import PreTrainedModel

    inner = (m for m in getattr(model, "modules", tuple)() if isinstance(m, PreTrainedModel))
    if (found := next(inner, None)) is None or not found.can_generate():
        raise InputError(f"A {type(model).__name__} is no causal language model of transformers.")
    for outer in takewhile(lambda layer: layer is not found, model.modules()):
        if (
            found in outer.modules()
            and type(outer).forward.__module__.partition(".")[0] not in _WRAPPING_LIBRARIES
        ):
            raise InputError(
                f"The forward of {type(outer).__name__} may change the logits, and only the "
                f"{type(found).__name__} inside it can be evaluated. If that is meant, pass that."
            )
    if any(config.is_prompt_learning for config in getattr(model, "peft_config", {}).values()):
        raise InputError("A model with a learned prompt cannot be evaluated.")
    return found
