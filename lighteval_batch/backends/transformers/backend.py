"""Loads a model with transformers and answers requests on the path that suits it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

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
from lighteval_batch.backends.transformers.paths import Path, choose_path
from lighteval_batch.config.models import ModelConfig, TransformersModelConfig
from lighteval_batch.models.completion import StopRules
from lighteval_batch.models.loaded import LoadedCheckpoint
from lighteval_batch.models.model_files import ModelFiles
from lighteval_batch.requests import Request

# Without cuDNN's, which is compiled anew for each shape, and every step has another shape.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class TransformersBackend:
    engine = f"transformers {transformers.__version__}, torch {torch.__version__}"

    def __init__(
        self, model: Any, rules: StopRules, limits: Limits, path: Path | None = None
    ) -> None:
        self._rules, self._model, self._is_idle = rules, model, True
        speed_up_few_rows(model)
        with _inference(model):
            self.path = path or choose_path(model, rules)
            if model.device.type == "cuda":
                fuse_norms(model)
        self.runner = self.path(model, limits)
        self.device = torch.cuda.get_device_name() if model.device.type == "cuda" else "cpu"

    @classmethod
    def load(cls, config: TransformersModelConfig, files: ModelFiles) -> Self:
        if isinstance(files.weights, LoadedCheckpoint):
            model = files.weights.twin()
        elif (model := load_model(config, files)).device.type == "cpu":
            keep_freed_memory()
        rules = StopRules(files.tokenizer, files.end_tokens(), config)
        return cls(model, rules, Limits.default(model.device, config.batch_size))

    def answer(self, requests: Iterator[Request], deliver: Deliver) -> None:
        self._is_idle = False
        with _inference(self._model):
            self.runner.run(branches_of(request, deliver, self._rules) for request in requests)
        self._is_idle = True

    def is_ready_for(self, positions: int | None) -> bool:
        return self._is_idle

    def swap(self, config: ModelConfig, files: ModelFiles) -> bool:
        assert isinstance(config, TransformersModelConfig)
        self.close()
        vars(self).update(vars(self.load(config, files)))
        return True

    def close(self) -> None:
        """Frees the model's memory, also while somebody still refers to this backend."""
        if self._model is None:
            return
        self._model, self._is_idle = None, False
        del self.runner
        gc.collect()
        torch.cuda.empty_cache()


@contextmanager
def _inference(model: Any) -> Iterator[None]:
    # A caller's autocast would put answers of another dtype in the cache.
    no_autocast = torch.autocast(model.device.type, enabled=False)
    with torch.inference_mode(), no_autocast, sdpa_kernel(_KERNELS), fast_products(model):
        yield
