"""Loads a model with transformers and answers requests on the path that suits it."""

from collections.abc import Iterator
from typing import Any, Self

import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel

from lighteval_batch.backends.completion import StopRules
from lighteval_batch.backends.job import Deliver
from lighteval_batch.backends.loaded import LoadedCheckpoint
from lighteval_batch.backends.model_files import ModelFiles
from lighteval_batch.backends.transformers.architectures import supports_tree
from lighteval_batch.backends.transformers.cpu_tuning import (
    fast_products,
    keep_freed_memory,
    speed_up_few_rows,
)
from lighteval_batch.backends.transformers.jobs import branches_of
from lighteval_batch.backends.transformers.limits import Limits
from lighteval_batch.backends.transformers.plain_runner import PlainRunner
from lighteval_batch.backends.transformers.tree_runner import TreeRunner
from lighteval_batch.config.models import TransformersModelConfig
from lighteval_batch.errors import EvaluationError, some
from lighteval_batch.requests import Request

# Without cuDNN's, which is compiled anew for each shape, and every step has another shape.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class TransformersBackend:
    engine = f"transformers {transformers.__version__}, torch {torch.__version__}"

    def __init__(self, model: Any, rules: StopRules, limits: Limits) -> None:
        self._rules, self._model = rules, model
        speed_up_few_rows(model)
        self.runner = (TreeRunner if supports_tree(model) else PlainRunner)(model, limits)
        self.device = torch.cuda.get_device_name() if model.device.type == "cuda" else "cpu"

    @classmethod
    def load(cls, config: TransformersModelConfig, files: ModelFiles) -> Self:
        if isinstance(files.weights, LoadedCheckpoint):
            model = files.weights.twin()
        elif (model := _load_model(config, files)).device.type == "cpu":
            keep_freed_memory()
        rules = StopRules(files.tokenizer, files.end_tokens(), config)
        return cls(model, rules, Limits.default(model.device, config.batch_size))

    def answer(self, requests: Iterator[Request], deliver: Deliver) -> None:
        # A caller's autocast would put answers of another dtype in the cache.
        own_dtype = torch.autocast(self._model.device.type, enabled=False)
        with torch.inference_mode(), own_dtype, sdpa_kernel(_KERNELS), fast_products(self._model):
            self.runner.run(branches_of(request, deliver, self._rules) for request in requests)

    def close(self) -> None:
        """It runs in this process."""


def _load_model(config: TransformersModelConfig, files: ModelFiles) -> Any:
    transformers.logging.disable_progress_bar()
    fixed: dict[str, Any] = {"dtype": config.dtype, "trust_remote_code": config.trust_remote_code}
    options = _placement(config) | config.model_loading_kwargs | fixed
    if memory := options.get("max_memory"):  # a manifest's keys are text, and a GPU's is a number
        options["max_memory"] = {int(k) if str(k).isdigit() else k: v for k, v in memory.items()}
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        files.weights.local_folder(weights=True),
        output_loading_info=True,
        **options,
    )
    if missing := sorted(report["missing_keys"]):
        raise EvaluationError(
            f"The checkpoint lacks weights that {type(model).__name__} needs, and they would be "
            f"random: {some(missing)}."
        )
    return model.eval()


def _placement(config: TransformersModelConfig) -> dict[str, Any]:
    if config.device == "cpu":
        return {}
    if torch.cuda.device_count() < config.tp_size:
        raise EvaluationError(
            f"The model needs {config.tp_size} GPUs, and torch {torch.__version__} sees "
            f"{torch.cuda.device_count()}. To run without, set device=cpu in model_args."
        )
    if config.tp_size == 1:
        return {"device_map": "cuda"}
    memory = {gpu: torch.cuda.mem_get_info(gpu)[0] for gpu in range(config.tp_size)}
    return {"device_map": "balanced", "max_memory": memory}
