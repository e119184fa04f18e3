"""Refuses what a cluster could not run: a shard larger than a node, or unshared storage."""

from pathlib import PurePosixPath

from lighteval_batch.config.executors import KubernetesExecutorConfig
from lighteval_batch.config.manifest import Manifest, ModelEntry
from lighteval_batch.config.parsing.text import is_url
from lighteval_batch.errors import InputError

_PRIVATE_SCHEMES = ("file://", "local://", "memory://")


def check_placement(manifest: Manifest) -> None:
    executor = manifest.executor
    for model in manifest.models_and_judge:
        if per_node := getattr(executor, "gpus_per_node", None):
            _check_fits(model, manifest, per_node)
        if isinstance(executor, KubernetesExecutorConfig):
            places = {
                "output_dir": manifest.output_dir,
                "cache_dir": manifest.cache_dir_of(model),
                "model_name": "" if model.backend == "endpoint" else model.model_args.model_name,
                "lora_path": (model.model_args.adapter or [""])[0],
                "tokenizer": model.model_args.tokenizer or "",
            }
            for key, place in places.items():
                _check_shared(key, place, executor)


def is_mounted(path: str, config: KubernetesExecutorConfig) -> bool:
    """Whether every pod sees the same files there."""
    private = {v.get("name") for v in config.volumes if v.keys() & {"emptyDir", "ephemeral"}}
    return any(
        PurePosixPath(path).is_relative_to(mount.get("mountPath", "-"))
        for mount in config.volume_mounts
        if mount.get("name") not in private
    )


def _check_shared(key: str, place: str, config: KubernetesExecutorConfig) -> None:
    path = place.removeprefix("file://")
    is_private = place.startswith(_PRIVATE_SCHEMES) if is_url(place) else place.startswith("/")
    if is_private and not is_mounted(path, config):
        raise InputError(
            f"{key} is {place}, which pods cannot share. Use an object store's URL, "
            "or a path on a shared volume in executor.volume_mounts."
        )


def _check_fits(model: ModelEntry, manifest: Manifest, per_node: int) -> None:
    config, gpus = model.model_args, manifest.gpus_of(model)
    if gpus <= per_node:
        return
    advice = f"Lower tp_size and executor.gpus to at most {per_node}."
    if config.gpus_per_replica <= per_node < config.gpus_per_shard:
        dp_size = per_node // config.gpus_per_replica
        shards = -(-manifest.shards * config.dp_size // dp_size)
        advice = f"dp_size={dp_size} with shards: {shards} would fit, and give as many replicas."
    raise InputError(
        f"A shard of {model.name} needs {gpus} GPUs, and a node has {per_node}. {advice}"
    )
