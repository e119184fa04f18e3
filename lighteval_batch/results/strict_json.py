"""JSON that every parser reads: NaN is null, and NumPy values and other objects are plain."""

from functools import partial
from typing import Any

import numpy as np
import pydantic_core

_to_json = partial(pydantic_core.to_json, inf_nan_mode="null", bytes_mode="base64")


def strict_json(value: Any, indent: int | None = None) -> bytes:
    """Returns any value as UTF-8 JSON. What has no JSON type becomes its text."""
    try:
        return _to_json(value, indent=indent, fallback=_plain)
    except pydantic_core.PydanticSerializationError:
        return _to_json(escaped(value), indent=indent, fallback=_plain)


def escaped(value: Any) -> Any:
    """Escapes halves of surrogate pairs, which are no UTF-8. Decoding a model's JSON gives some."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {escaped(key): escaped(item) for key, item in value.items()}
    return tuple(map(escaped, value)) if isinstance(value, list | tuple) else value


def _plain(value: Any) -> Any:
    if isinstance(value, np.floating):
        return float(value)  # a long double's tolist() is itself
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
