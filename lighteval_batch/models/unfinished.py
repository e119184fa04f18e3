"""Tells from names and headers that a checkpoint is still being written. No weights are read."""

import json
import re
import zipfile
from collections.abc import Iterator
from typing import IO

from lighteval_batch.errors import InputError, some
from lighteval_batch.models.checkpoints import Checkpoint

_TEMPORARY_ENDING = r"[._-](tmp|temp|part|partial|incomplete|gstmp)"
# A model's file under a temporary name, also those of rsync and `aws s3 cp`.
_TEMPORARY_FILE = re.compile(
    rf"\.?(.+\.(?:safetensors|bin|json))(?:{_TEMPORARY_ENDING}|\.\w{{6}}|\.[0-9A-Fa-f]{{8}})"
)
_NAMELESS_FILE = re.compile(r"\.tmp\w+")  # of safetensors' own writer
_TEMPORARY_FOLDER = re.compile(rf".*{_TEMPORARY_ENDING}|\.?tmp[-_].*")
_SHARD = re.compile(r"(.+)-\d+-of-\d+\.(safetensors|bin)")
_MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit


def check_finished(checkpoint: Checkpoint, folder_name: str = "") -> None:
    if sign := next(_signs(checkpoint, folder_name), None):
        raise InputError(f"It is still being written, or damaged: {sign}.")


def _signs(checkpoint: Checkpoint, folder_name: str) -> Iterator[str]:
    if _TEMPORARY_FOLDER.fullmatch(folder_name):
        yield "its folder has a temporary name"
    # A file in a Hub commit is whole, but the shards may come in several commits.
    is_committed = checkpoint.commit is not None
    if not is_committed:
        for name in sorted(checkpoint.sizes):
            # Beside the file itself, it is a backup.
            is_due = (match := _TEMPORARY_FILE.fullmatch(name)) and match[1] not in checkpoint.sizes
            if is_due or _NAMELESS_FILE.fullmatch(name):
                yield f"{name} is a temporary file"
    yield from _missing_shards(checkpoint)
    for name in [] if is_committed else checkpoint.weight_files:
        with checkpoint.open(name) as file:
            is_whole = _is_whole_bin if name.endswith(".bin") else _is_whole_safetensors
            if not is_whole(file, checkpoint.sizes[name]):
                yield f"{name} is cut short"


def _missing_shards(checkpoint: Checkpoint) -> Iterator[str]:
    weights = checkpoint.weight_files
    index = "pytorch_model.bin" if weights[0].endswith(".bin") else "model.safetensors"
    if index in weights:  # transformers then reads no index
        return
    if (index := f"{index}.index.json") not in checkpoint.sizes:
        if any(map(_SHARD.fullmatch, weights)):
            yield f"{index} is missing"
        return
    try:
        with checkpoint.open(index) as file:
            missing = set(json.load(file)["weight_map"].values()) - checkpoint.sizes.keys()
    except (ValueError, KeyError, TypeError, AttributeError):
        yield f"{index} cannot be read"
        return
    if missing:
        yield f"{index} lists {some(sorted(map(str, missing)))}, which it lacks"


def _is_whole_safetensors(file: IO[bytes], size: int) -> bool:
    length = int.from_bytes(file.read(8), "little")
    if length > min(size - 8, _MAX_HEADER_BYTES):
        return False
    try:
        tensors = json.loads(file.read(length))
        ends = [
            tensor["data_offsets"][1] for name, tensor in tensors.items() if name != "__metadata__"
        ]
        return 8 + length + max(ends, default=0) <= size
    except (ValueError, LookupError, TypeError, AttributeError):
        return False


def _is_whole_bin(file: IO[bytes], size: int) -> bool:
    """Tells by a zip file's directory, which comes last. Pickles before torch 1.6 have none."""
    return file.read(1) == b"\x80" or zipfile.is_zipfile(file)
