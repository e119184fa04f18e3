"""Loads a model with transformers and answers requests on the path that suits it."""

import gc
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel

from lighteval_batch.backends.protocol import Deliver
from lighteval_batch.backends.transformers.branches import branches_of
from lighteval_batch.backends.transformers.cpu_tuning import (
    fast_products,
    keep_freed_memory,
    speed_up_few_rows,
)
from lighteval_batch.backends.transformers.gpu_tuning import fuse_norms
from lighteval_batch.backends.transformers.limits import Limits
from lighteval_batch.backends.transformers.loading import load_model
from lighteval_batch.backends.transformers.paths import Path, choose_path, shows_faults
from lighteval_batch.config.models import ModelConfig, TransformersModelConfig
from lighteval_batch.models.completion import StopRules
from lighteval_batch.models.loaded import LoadedCheckpoint
from lighteval_batch.models.model_files import ModelFiles
from lighteval_batch.requests import Request

if TYPE_CHECKING:  # peft is slow to import, and may be missing
    from lighteval_batch.backends.transformers.adapter import Adapter

# Without cuDNN's, which is compiled anew for each shape, and every step has another shape.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class TransformersBackend:
    engine = f"transformers {transformers.__version__}, torch {torch.__version__}"

    def __init__(
        self, model: Any, rules: StopRules, limits: Limits, path: Path | None = None
    ) -> None:
        self._model: Any = None
        self._adapter: Adapter | None = None
        self._is_path_proven = False  # for other weights too
        self._start(model, rules, limits, path)

    @classmethod
    def load(cls, config: TransformersModelConfig, files: ModelFiles) -> Self:
        model, adapter = _model_of(config, files)
        backend = cls(
            model, _rules_of(config, files), Limits.default(model.device, config.batch_size)
        )
        backend._adapter = adapter
        return backend

    def answer(self, requests: Iterator[Request], deliver: Deliver) -> None:
        self._is_idle = False
        with _inference(self._model):
            self.runner.run(branches_of(request, deliver, self._rules) for request in requests)
        self._is_idle = True

    def is_ready_for(self, positions: int | None) -> bool:
        return self._is_idle

    def swap(self, config: ModelConfig, files: ModelFiles) -> bool:
        """Builds the modules anew, so that nothing is left of the old weights.

        The chosen path stays, and so does the base of an adapter.
        """
        assert isinstance(config, TransformersModelConfig)
        with _inference(self._model):
            self._is_path_proven = self._is_path_proven or shows_faults(self._model, self._rules)
        keeps_base = self._adapter and files.adapter and self._adapter.overwrite(files.adapter)
        kept = (self._model, self._adapter) if keeps_base else None
        self.close()
        model, self._adapter = kept or _model_of(config, files)
        limits = Limits.default(model.device, config.batch_size)
        path = self.path if self._is_path_proven else None
        self._start(model, _rules_of(config, files), limits, path)
        return True

    def close(self) -> None:
        """Frees the model's memory, also while somebody still refers to this backend."""
        if self._model is None:
            return
        parts: weakref.WeakSet[Any] = weakref.WeakSet(self._model.modules())
        self._model, self._adapter, self._is_idle = None, None, False
        del self.runner
        if parts:  # a collection takes a third of a second, and few models have cycles
            gc.collect()
        torch.cuda.empty_cache()

    def _start(
        self, model: Any, rules: StopRules, limits: Limits, path: Path | None = None
    ) -> None:
        speed_up_few_rows(model)
        with _inference(model):
            self.path = path or choose_path(model, rules)
            if model.device.type == "cuda":
                fuse_norms(model)
        self.runner = self.path(model, limits)
        self._rules, self._model, self._is_idle = rules, model, True
        self.device = torch.cuda.get_device_name() if model.device.type == "cuda" else "cpu"


def _model_of(config: TransformersModelConfig, files: ModelFiles) -> "tuple[Any, Adapter | None]":
    if isinstance(files.weights, LoadedCheckpoint):
        return files.weights.twin(), None
    if (model := load_model(config, files)).device.type == "cpu":
        keep_freed_memory()
    if not files.adapter or files.adapter is files.weights:
        return model, None
    from lighteval_batch.backends.transformers.adapter import Adapter

    return model, Adapter(model, files.adapter)


def _rules_of(config: ModelConfig, files: ModelFiles) -> StopRules:
    return StopRules(files.tokenizer, files.end_tokens(), config)


@contextmanager
def _inference(model: Any) -> Iterator[None]:
    # A caller's autocast would put answers of another dtype in the cache.
    no_autocast = torch.autocast(model.device.type, enabled=False)
    with torch.inference_mode(), no_autocast, sdpa_kernel(_KERNELS), fast_products(model):
        yield
