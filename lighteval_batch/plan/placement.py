"""The places that a manifest reads and writes, and the check that a cluster can run it."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from lighteval_batch.config.executors import KubernetesExecutorConfig
from lighteval_batch.config.manifest import Manifest, ModelEntry
from lighteval_batch.config.outputs import SERVICES, Target
from lighteval_batch.config.parsing.text import is_url
from lighteval_batch.errors import InputError

_PRIVATE_SCHEMES = ("file://", "local://", "memory://")


@dataclass(frozen=True)
class Place:
    """A path, URL or Hub id that a run reads or writes."""

    key: str  # the setting that names it
    location: str
    folder: str  # the location itself, or the folder around a file or a glob
    is_written: bool = False
    is_for_shards: bool = False  # and not only for whoever plans and merges

    @property
    def is_on_disk(self) -> bool:
        return os.path.isabs(self.folder) and not is_url(self.folder)


def places_of(manifest: Manifest) -> Iterator[Place]:
    """Yields every place that the manifest names, for mounting, creating or checking it."""
    output = manifest.output_dir
    yield Place("output_dir", output, output, is_written=True, is_for_shards=True)
    for model in manifest.models_and_judge:
        cache, config = manifest.cache_dir_of(model), model.model_args
        yield Place("cache_dir", cache, cache, is_written=True, is_for_shards=True)
        if model.backend != "endpoint":
            around_glob = re.sub(r"/[^/]*[*?].*", "", config.model_name)
            yield Place("model_name", config.model_name, around_glob, is_for_shards=True)
        if config.adapter:
            yield Place("lora_path", config.adapter[0], config.adapter[0], is_for_shards=True)
        if config.tokenizer:
            yield Place("tokenizer", config.tokenizer, config.tokenizer, is_for_shards=True)
    if manifest.datasets_dir:
        yield Place("datasets_dir", manifest.datasets_dir, manifest.datasets_dir)
    for location in manifest.custom_tasks:
        yield Place("custom_tasks", location, os.path.dirname(location))
    for kind, location in map(Target.parse, manifest.exports):
        if kind not in SERVICES:
            yield Place("exports", location, os.path.dirname(location), is_written=True)
    if manifest.baseline:
        yield Place("baseline", manifest.baseline.output_dir, manifest.baseline.output_dir)


def check_placement(manifest: Manifest) -> None:
    """Refuses a shard that is larger than a node, and storage that pods cannot share."""
    for model in manifest.models_and_judge:
        own = manifest.for_model(model).model_copy(update={"models": [model], "judge": None})
        if per_node := getattr(own.executor, "gpus_per_node", None):
            _check_fits(model, manifest.gpus_of(model), own.shards, per_node)
        if isinstance(own.executor, KubernetesExecutorConfig):
            for place in places_of(own):
                if place.is_for_shards:
                    _check_shared(place.key, place.location, own.executor)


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


def _check_fits(model: ModelEntry, gpus: int, shards: int, per_node: int) -> None:
    config = model.model_args
    if gpus <= per_node:
        return
    advice = f"Lower tp_size and executor.gpus to at most {per_node}."
    if config.gpus_per_replica <= per_node < config.gpus_per_shard:
        dp_size = per_node // config.gpus_per_replica
        needed = -(-shards * config.dp_size // dp_size)
        advice = f"dp_size={dp_size} with shards: {needed} would fit, and give as many replicas."
    raise InputError(
        f"A shard of {model.name} needs {gpus} GPUs, and a node has {per_node}. {advice}"
    )
