"""Fixes what a model entry leaves open: its checkpoints, revisions, device and dtype."""

import re
from dataclasses import dataclass
from functools import cached_property

from lighteval_batch.backends.engines.fit import longest_short
from lighteval_batch.cache.keys import short_hash
from lighteval_batch.cache.standards import Standard
from lighteval_batch.cache.store import model_cache
from lighteval_batch.config.endpoint_model import EndpointModelConfig
from lighteval_batch.config.engine_models import EngineModelConfig
from lighteval_batch.config.manifest import Manifest, ModelEntry
from lighteval_batch.config.models import ModelConfig, is_glob
from lighteval_batch.config.parsing.text import is_url, natural_order
from lighteval_batch.errors import InputError
from lighteval_batch.models.model_files import ModelFiles, Pins
from lighteval_batch.models.unfinished import check_finished
from lighteval_batch.runs.devices import has_gpus, lacks_bfloat16
from lighteval_batch.storage.folder import Folder


@dataclass(frozen=True)
class PinnedModel:
    """A model entry with nothing left open, and the files that it stands for."""

    entry: ModelEntry
    files: ModelFiles
    pins: Pins
    cache_dir: str

    @cached_property
    def model_hash(self) -> str:
        identity = self.entry.backend, self.pins.weights_sha, self.pins.tokenizer_sha
        extras = *self._fixes(), *filter(None, [self.pins.named_files_sha])
        return short_hash([*identity, self.entry.model_args.answer_settings(), *extras])

    def _fixes(self) -> list[str]:
        """Names the fixes that keep its answers apart from an earlier release's wrong ones."""
        config = self.entry.model_args
        short = isinstance(config, EngineModelConfig) and longest_short(config, self.files)
        return ["rotary factors by length"] if short and self.files.window() > short else []

    @property
    def standard(self) -> Standard:
        return self.pins.standard(self.entry.model_args)

    @cached_property
    def cache(self) -> Folder:
        return model_cache(self.cache_dir, self.entry.name, self.model_hash)

    @cached_property
    def encoding(self) -> str:
        """The hash of all of the model but its weights, which no request depends on."""
        settings = self.entry.model_args.model_dump(mode="json", exclude={"model_name", "revision"})
        files = self.files.tokenizer_files, self.files.weights
        digests = [checkpoint.settings_digests() for checkpoint in files]
        return short_hash([self.entry.backend, settings, *digests])


@dataclass(frozen=True)
class Candidate:
    """One model that a manifest stands for, before its files are looked at."""

    entry: ModelEntry
    source: ModelEntry  # as the manifest has it
    is_checkpoint: bool  # its results are kept from one run to the next
    priority: int = 0

    @property
    def in_sweep(self) -> bool:
        return self.source.is_sweep

    @property
    def is_from_glob(self) -> bool:
        return self.source.model_args.is_sweep


def candidates_of(manifest: Manifest, *, may_be_none: bool = False) -> list[Candidate]:
    """Returns every model of a manifest. With `may_be_none`, a glob need not match."""
    found = []
    for model in manifest.models:
        entries = expand_glob(model) if model.model_args.is_sweep else model.each_revision()
        if not (entries or may_be_none):
            pattern = model.model_args.model_name.rstrip("/")
            raise InputError(f"No folder matches {pattern}. Check the path.")
        is_checkpoint = model.is_sweep or (model.step is not None and len(manifest.models) > 1)
        found += [Candidate(entry, model, is_checkpoint) for entry in entries]
    return found


def expand_glob(model: ModelEntry) -> list[ModelEntry]:
    """Returns one entry for each folder that matches, step-2 before step-10."""
    pattern = model.model_args.model_name.rstrip("/")
    folder = Folder(pattern)
    filesystem, path = folder.fs, folder.path
    matches = folder.matching_folders()
    fixed_part = _before_wildcard(path)
    entries = []
    for match in sorted(matches, key=natural_order):
        found = match.removeprefix(fixed_part)
        name = _before_wildcard(model.name) if is_glob(model.name) else f"{model.name}/"
        source = filesystem.unstrip_protocol(match) if is_url(pattern) else match
        config = model.model_args.model_copy(update={"model_name": source})
        entries.append(model.model_copy(update={"model_args": config, "name": name + found}))
    return entries


def _before_wildcard(pattern: str) -> str:
    """Returns the leading folders that hold no wildcard."""
    return re.sub(r"[^/]*[*?].*", "", pattern, flags=re.DOTALL)


def pin_model(model: ModelEntry, manifest: Manifest, *, in_sweep: bool = False) -> PinnedModel:
    config = model.model_args
    files = ModelFiles(config, manifest.cache_dir_of(model))
    if in_sweep:  # before the weights are read for their digest
        folder_name = "" if files.named.commit else config.model_name.rpartition("/")[2]
        check_finished(files.named, folder_name)
    device = _device(model, manifest)
    fixed = {"device": device}
    if config.tokenizer:
        fixed["tokenizer_revision"] = files.tokenizer_files.commit or config.tokenizer_revision
    if config.adapter and files.adapter and files.adapter.commit:
        fixed["lora_revision"] = files.adapter.commit
    if not isinstance(config, EndpointModelConfig):
        fixed["revision"] = files.named.commit or config.revision
        if config.dtype == "auto":
            # Many CPUs have no instructions for half precision, and run it ten times slower.
            fixed["dtype"] = _gpu_dtype(config, files, manifest) if device == "cuda" else "float32"
    entry = model.model_copy(update={"model_args": config.model_copy(update=fixed)})
    return PinnedModel(entry, files, files.pins(), manifest.cache_dir_of(model))


def _gpu_dtype(config: ModelConfig, files: ModelFiles, manifest: Manifest) -> str:
    """Returns what the dtype `auto` means on this run's GPUs.

    Without bfloat16, the engine knows which models bear float16. A cluster's GPUs are unseen.
    """
    is_local_engine = isinstance(config, EngineModelConfig) and manifest.executor.kind == "local"
    dtype = config.gpu_dtype(files.stored_dtype())
    return "auto" if dtype == "bfloat16" and is_local_engine and lacks_bfloat16() else dtype


def _device(model: ModelEntry, manifest: Manifest) -> str:
    config, executor = model.model_args, manifest.for_model(model).executor
    if config.device == "cpu" or executor.gpus == 0 or not config.gpus_per_shard:
        return "cpu"
    if executor.gpus and executor.gpus < config.gpus_per_shard:
        raise InputError(
            f"executor.gpus is {executor.gpus}, but {model.name} needs {config.gpus_per_shard} "
            "(tp_size × dp_size, times any pp_size)."
        )
    if executor.kind != "local" or executor.gpus or has_gpus():
        return "cuda"
    if config.device == "cuda":
        raise InputError(
            f"{model.name} has device=cuda, but no GPU is visible. Set device=auto to use the CPU "
            "then, or executor.gpus to plan here for a machine that has GPUs."
        )
    return "cpu"
