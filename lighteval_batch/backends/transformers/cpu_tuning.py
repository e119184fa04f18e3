"""What makes a model faster on a CPU."""

import ctypes
import platform

import torch
from torch import Tensor, nn

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """By default glibc unmaps each layer's activations, and the next layer faults them back in."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 16 * 2**20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)


class PackedLinear(nn.Module):
    """Weights in oneDNN's layout, which multiplies a few rows up to twice as fast."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight, 16)
        self.bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self.bias, "none", [], "")


def prepack_linear_layers(model: nn.Module) -> None:
    if not torch.backends.mkldnn.is_available():
        return
    for name in [name for name, module in model.named_modules() if type(module) is nn.Linear]:
        linear = model.get_submodule(name)
        assert isinstance(linear, nn.Linear)
        if linear.weight.is_cpu and linear.weight.dtype == torch.float32:
            model.set_submodule(name, PackedLinear(linear))
            if _GLIBC:
                _GLIBC.malloc_trim(0)  # or the old weights' memory stays with the loader's threads
