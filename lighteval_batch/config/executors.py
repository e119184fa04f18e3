"""The `executor` of a manifest."""

from typing import Literal

from pydantic import NonNegativeInt

from lighteval_batch.config.fields import Config


class LocalExecutorConfig(Config):
    kind: Literal["local"] = "local"
    """Shards are processes on this machine."""
    gpus: NonNegativeInt | None = None
    """GPUs for one shard. Default: `tp_size` × `dp_size`. 0 runs on CPUs."""
