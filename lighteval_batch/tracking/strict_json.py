"""JSON that every parser reads: NaN is null, and NumPy values and other objects are plain."""

from typing import Any

import numpy as np
import pydantic_core


def strict_json(value: Any, indent: int | None = None) -> bytes:
    return pydantic_core.to_json(
        value, indent=indent, inf_nan_mode="null", bytes_mode="base64", fallback=_plain
    )


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
