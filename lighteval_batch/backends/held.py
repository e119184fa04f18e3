"""Keeps one backend running from model to model, and gives it each next one's weights."""

import logging
from pathlib import PurePath

from lighteval_batch.backends.protocol import Backend, LocalBackend
from lighteval_batch.backends.selection import load_backend
from lighteval_batch.cache.keys import short_hash
from lighteval_batch.config.endpoint_model import EndpointModelConfig
from lighteval_batch.config.models import ModelConfig
from lighteval_batch.errors import describe
from lighteval_batch.models.loaded import LoadedCheckpoint
from lighteval_batch.models.model_files import ModelFiles

logger = logging.getLogger(__name__)

_LOCATIONS = {
    *("model_name", "revision", "subfolder", "tokenizer", "tokenizer_revision", "cache_dir"),
    *("lora_path", "lora_revision"),
}


def engine_key(config: ModelConfig, files: ModelFiles) -> str:
    """Returns a hash that is equal for the models that one running engine can serve.

    It is empty for an endpoint and for a model in memory, which share nothing.
    """
    if isinstance(config, EndpointModelConfig) or isinstance(files.weights, LoadedCheckpoint):
        return ""
    return short_hash(
        {
            "backend": config.BACKEND,
            "settings": config.model_dump(mode="json", exclude=_LOCATIONS),
            "architecture": files.weights.architecture_digests(),
            "tokenizer": files.tokenizer_files.tokenizer_digests(),
            "format": PurePath(files.weights.weight_files[0]).suffix,
            "base": files.weights.sha(weights=True) if files.adapter else None,
            "named files": files.named_files_sha(),
        }
    )


def fetch(files: ModelFiles) -> None:
    """Downloads what a backend will read. Another thread may use the same `files` meanwhile."""
    for checkpoint, with_weights in files.needed():
        if checkpoint.sizes:
            checkpoint.local_folder(weights=with_weights)


class HeldBackend:
    """The one backend that a worker keeps running, for whichever model is next."""

    def __init__(self) -> None:
        self._backend: Backend | None = None
        self._files: ModelFiles | None = None  # what was staged from a URL lasts as long as this
        self._key = self._weights_sha = ""

    def serving(self, config: ModelConfig, files: ModelFiles, positions: int | None) -> Backend:
        """Returns a backend that answers as this model. Those returned earlier no longer count.

        `positions` is the most that any of its requests takes, where that is known.
        """
        key = engine_key(config, files)
        sha = files.pins().weights_sha if key else ""
        is_suitable = self._suits(key, files, positions)
        if self._backend and is_suitable and sha == self._weights_sha:
            return self._backend
        if not (self._backend and is_suitable and self._swapped(config, files)):
            self.close()
            self._backend = load_backend(config, files, positions)
        self._files, self._key, self._weights_sha = files, key, sha
        return self._backend

    def is_like(self, config: ModelConfig, files: ModelFiles) -> bool:
        """Tells whether a model has the engine key of the one that it serves."""
        return engine_key(config, files) == self._key

    def close(self) -> None:
        """Ends the backend, if there is one, and frees its memory."""
        backend, self._backend = self._backend, None
        try:
            if backend:
                backend.close()
        finally:
            self._files = None

    def _suits(self, key: str, files: ModelFiles, positions: int | None) -> bool:
        if not key or not isinstance(self._backend, LocalBackend):
            return files is self._files
        return key == self._key and self._backend.is_ready_for(positions)

    def _swapped(self, config: ModelConfig, files: ModelFiles) -> bool:
        if not isinstance(self._backend, LocalBackend):
            return False
        fetch(files)  # if that fails, the engine is still good for the next model
        # Whatever interrupts a swap, the mixed weights are not to be used again.
        self._key = ""
        try:
            is_swapped = self._backend.swap(config, files)
        except Exception as error:
            logger.warning(
                "%s could not be loaded in place, so its engine starts anew: %s",
                *(config.model_name, describe(error)),
            )
            return False
        how = "is loaded in place" if is_swapped else "needs a new engine"
        logger.info("%s %s.", config.model_name, how)
        return is_swapped
