"""Sizes the chunks in which recurrent layers read their tokens.

Such a layer pads each row to whole chunks of 64 to 256 tokens, and a choice has only a few. Any
size gives the same result, apart from rounding.
"""

import importlib.util
import inspect
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import nn

_DELTA_RULE_CHUNK = 64
# With these, transformers runs GPU kernels that take only some sizes.
_KERNEL_PACKAGES = "fla", "mamba_ssm", "kernels"

type _Call = tuple[tuple[Any, ...], dict[str, Any]]


@contextmanager
def chunks_fitted(model: Any) -> Iterator[None]:
    """Run the model with chunks that divide each pass's tokens evenly."""
    has_kernels = model.device.type != "cpu" and any(
        map(importlib.util.find_spec, _KERNEL_PACKAGES)
    )
    # Mamba's layers and the delta rule's both call their rates of decay `A_log`.
    layers = [] if has_kernels else [m for m in model.modules() if hasattr(m, "A_log")]
    with ExitStack() as stack:
        for layer in layers:
            if largest := getattr(layer, "chunk_size", None):
                stack.callback(setattr, layer, "chunk_size", largest)
                hook = partial(_fit_chunk_attribute, largest)
            elif "Delta" in type(layer).__name__ and inspect.getfullargspec(layer.forward).varkw:
                hook = partial(_fit_chunk_keyword, _DELTA_RULE_CHUNK)
            else:
                continue
            stack.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))
        yield


def _fit_chunk_attribute(largest: int, layer: Any, args: Any, kwargs: dict[str, Any]) -> _Call:
    layer.chunk_size = _even_chunk(largest, args, kwargs)
    return args, kwargs


def _fit_chunk_keyword(largest: int, _: nn.Module, args: Any, kwargs: dict[str, Any]) -> _Call:
    return args, kwargs | {"chunk_size": _even_chunk(largest, args, kwargs)}


def _even_chunk(largest: int, args: Any, kwargs: dict[str, Any]) -> int:
    tokens = (args[0] if args else kwargs["hidden_states"]).shape[1]
    return math.ceil(tokens / math.ceil(tokens / largest))
