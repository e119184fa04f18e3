"""What a model's config calls for: its encoder and its backend."""

import importlib.util
import sys

from lighteval_batch.backends.endpoint.text_encoding import TextEncoder
from lighteval_batch.backends.engines.hybrids import caches_prefixes
from lighteval_batch.backends.protocol import Backend
from lighteval_batch.backends.transformers.architectures import depends_on_length
from lighteval_batch.config.endpoint_model import EndpointModelConfig
from lighteval_batch.config.engine_models import EngineModelConfig
from lighteval_batch.config.models import ModelConfig, TransformersModelConfig
from lighteval_batch.errors import InputError
from lighteval_batch.models.encoding import Encoder, PromptEncoder
from lighteval_batch.models.model_files import ModelFiles

# vLLM and SGLang refuse a prompt that reaches into the last positions of their window.
SERVER_POSITIONS = 8
_MODULES = {"transformers": "torch", "endpoint": "openai"}
# As in the markers of their extras.
NEWEST_PYTHONS = {"vllm": (3, 14), "sglang": (3, 13)}


def encoder_for(config: ModelConfig, files: ModelFiles) -> Encoder:
    if not isinstance(config, EndpointModelConfig):
        return PromptEncoder(files.tokenizer, files.window(), config)
    if config.has_tokenizer:
        return PromptEncoder(files.tokenizer, files.window() - SERVER_POSITIONS, config)
    return TextEncoder(config)


def shares_prefixes(config: ModelConfig, files: ModelFiles) -> bool:
    """Tells whether the backend reads shared tokens once. What a server does cannot be known."""
    if not isinstance(config, TransformersModelConfig):
        return isinstance(config, EngineModelConfig) and caches_prefixes(config)
    is_remote_code = config.trust_remote_code and hasattr(files.settings, "auto_map")
    return not is_remote_code and not depends_on_length(files.settings)


def check_ready(config: ModelConfig) -> None:
    """Raises unless this machine has the library and the key that the backend needs."""
    if importlib.util.find_spec(_MODULES.get(config.BACKEND, config.BACKEND)) is None:
        raise InputError(
            f"The {config.BACKEND} backend is not installed. {_how_to_install(config.BACKEND)}"
        )
    if isinstance(config, EndpointModelConfig):
        config.api_key()


def _how_to_install(backend: str) -> str:
    install = f"Install lighteval-batch with the extra [{backend}]"
    current, newest = sys.version_info[:2], NEWEST_PYTHONS.get(backend)
    if newest is None or current <= newest:
        return f"{install}."
    return (
        f"It needs Python {newest[0]}.{newest[1]} or older, and this is {current[0]}.{current[1]}. "
        f"{install} on such a Python."
    )


def load_backend(config: ModelConfig, files: ModelFiles, positions: int | None = None) -> Backend:
    """Starts the backend that a model's config names.

    `positions` is the most that any of its requests takes, where that is known.
    """
    check_ready(config)
    if isinstance(config, EngineModelConfig):
        from lighteval_batch.backends.engines.backend import EngineBackend

        return EngineBackend.load(config, files, positions)
    if isinstance(config, EndpointModelConfig):
        from lighteval_batch.backends.endpoint.backend import EndpointBackend

        return EndpointBackend(config, files)
    assert isinstance(config, TransformersModelConfig)
    from lighteval_batch.backends.transformers.backend import TransformersBackend

    return TransformersBackend.load(config, files)
