"""Which tensors a checkpoint holds, from the headers of its files. It needs no torch."""

import json
from pathlib import Path
from typing import Any

_MAX_HEADER_BYTES = 100_000_000  # the format's limit


def tensor_layout(folder: Path) -> dict[str, Any]:
    """Returns the name, dtype and shape of each tensor in each safetensors file, and any index.

    It is empty if there is no such file, or one is broken.
    """
    try:
        layout = {file.name: _tensors_in(file) for file in folder.glob("*.safetensors")}
        for index in folder.glob("*.safetensors.index.json"):
            layout[index.name] = json.loads(index.read_bytes())["weight_map"]
    except (OSError, ValueError, LookupError, TypeError):
        return {}
    return layout


def _tensors_in(file: Path) -> dict[str, Any]:
    with file.open("rb") as content:
        size = int.from_bytes(content.read(8), "little")
        header = json.loads(content.read(min(size, _MAX_HEADER_BYTES)))
    names = (name for name in header if name != "__metadata__")
    return {name: (header[name]["dtype"], header[name]["shape"]) for name in names}
