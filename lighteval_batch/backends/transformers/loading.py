"""Loads a checkpoint as a model that predicts the next token of a text."""

import importlib.util
from typing import Any

import torch
import transformers

from lighteval_batch.config.models import TransformersModelConfig
from lighteval_batch.errors import EvaluationError, InputError, some
from lighteval_batch.models.model_files import ModelFiles


def load_model(config: TransformersModelConfig, files: ModelFiles) -> Any:
    """Returns the model with only such an adapter as lies beside its weights."""
    if files.adapter and not importlib.util.find_spec("peft"):
        raise InputError(
            f"{config.model_name} holds an adapter, and peft is not installed. "
            "Install lighteval-batch with the extra [transformers]."
        )
    transformers.logging.disable_progress_bar()
    fixed: dict[str, Any] = {"dtype": config.dtype, "trust_remote_code": config.trust_remote_code}
    options = _placement(config) | _kernels(config) | config.model_loading_kwargs | fixed
    if memory := options.get("max_memory"):  # a manifest's keys are text, and a GPU's is a number
        options["max_memory"] = {int(k) if str(k).isdigit() else k: v for k, v in memory.items()}
    settings = files.settings
    if hasattr(settings, "thinker_config"):  # of a model that also speaks, the part that writes
        options["config"] = settings = settings.thinker_config
    model, report = _loader(config, settings).from_pretrained(
        files.weights.local_folder(weights=True),
        output_loading_info=True,
        **options,
    )
    if missing := sorted(report["missing_keys"]):
        raise EvaluationError(
            f"The checkpoint lacks weights that {type(model).__name__} needs, and they would be "
            f"random: {some(missing)}."
        )
    _detach_from_files(model)
    return model.eval()


def _detach_from_files(model: Any) -> None:
    """Copies the weights that map their files, and so would change if those are rewritten."""
    for tensor in *model.parameters(), *model.buffers():
        is_plain = tensor.is_cpu and type(tensor) in (torch.nn.Parameter, torch.Tensor)
        if is_plain and not tensor.untyped_storage().resizable():  # torch's own memory is
            tensor.data = tensor.data.clone()


def _loader(config: TransformersModelConfig, settings: Any) -> Any:
    """Most models that also read images or sound have no class for text alone."""
    kind = type(settings)
    remote_classes = getattr(settings, "auto_map", {}) if config.trust_remote_code else {}
    is_causal = (
        "AutoModelForCausalLM" in remote_classes or kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    )
    if not is_causal and kind in transformers.MODEL_FOR_MULTIMODAL_LM_MAPPING:
        return transformers.AutoModelForMultimodalLM
    return transformers.AutoModelForCausalLM


def _kernels(config: TransformersModelConfig) -> dict[str, Any]:
    # One expert at a time stays in the processor's cache, which saves a quarter of the time.
    return {"experts_implementation": "eager"} if config.device == "cpu" else {}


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
