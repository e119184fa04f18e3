"""What an engine would refuse only after a job has waited for its GPUs."""

from lighteval_batch.backends.model_files import ModelFiles
from lighteval_batch.config.engine_models import EngineModelConfig
from lighteval_batch.errors import InputError

_MAY_STRETCH_WINDOW = {"hf_overrides", "json_model_override_args"}


def check_fit(config: EngineModelConfig, files: ModelFiles) -> None:
    if config.tp_size > 1:
        _check_heads(config, files)
    if config.max_length and not config.engine_arguments.keys() & _MAY_STRETCH_WINDOW:
        rope = getattr(files.architecture, "rope_parameters", None) or {}
        own = files.positions() or config.max_length
        if config.max_length > own * (rope.get("factor") or 1):
            raise InputError(
                f"max_length is {config.max_length}, but {config.model_name} has only {own} "
                "positions."
            )


def _check_heads(config: EngineModelConfig, files: ModelFiles) -> None:
    """Key and value heads are either divided among the GPUs or copied evenly."""
    if not (heads := getattr(files.architecture, "num_attention_heads", None)):
        return
    shared = getattr(files.architecture, "num_key_value_heads", None) or heads
    sizes = [n for n in range(1, heads + 1) if not heads % n and not (shared % n and n % shared)]
    if config.tp_size not in sizes:
        raise InputError(
            f"tp_size={config.tp_size} does not divide the {heads} attention heads and {shared} "
            f"key-value heads of {config.model_name}. Use one of {sizes}, "
            "and dp_size for more GPUs."
        )
