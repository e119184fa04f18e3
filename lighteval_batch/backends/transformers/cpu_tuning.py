"""What makes a model faster on a CPU."""

import ctypes
import platform
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_FEW_ROWS = 192
_PRODUCTS = {
    nn.functional.linear,
    nn.functional.scaled_dot_product_attention,
    torch.addmm,
    torch.matmul,
    Tensor.matmul,
}


def keep_freed_memory() -> None:
    """By default glibc unmaps each layer's activations, and the next layer faults them back in."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 16 * 2**20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)


class _ProductsInFloat32(TorchFunctionMode):
    """Sums in float32 and rounds once, as hardware for half precision does."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func not in _PRODUCTS:
            return func(*args, **kwargs or {})
        wide_args, wide_kwargs = tree_map_only(Tensor, _widened, (args, kwargs or {}))
        return func(*wide_args, **wide_kwargs).to(tree_leaves((args, kwargs))[0].dtype)


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in (torch.bfloat16, torch.float16) else tensor


def fast_products(model: Any) -> AbstractContextManager[object]:
    """Without instructions for half precision, torch multiplies it nine times slower."""
    has_instructions = {
        torch.bfloat16: "_is_mkldnn_bf16_supported",
        torch.float16: "_is_mkldnn_fp16_supported",
    }.get(model.dtype)
    if model.device.type != "cpu" or not (
        has_instructions and torch.backends.mkldnn.is_available()
    ):
        return nullcontext()
    return nullcontext() if getattr(torch.ops.mkldnn, has_instructions)() else _ProductsInFloat32()


class _FewRowsLinear(nn.Linear):
    """With the weights on the left, threads split those, and a few rows go up to twice as fast."""

    def forward(self, input: Tensor) -> Tensor:
        rows = input.reshape(-1, self.in_features)
        if len(rows) > _FEW_ROWS:
            return super().forward(input)
        output = (self.weight @ rows.T).T.contiguous().view(*input.shape[:-1], self.out_features)
        return output if self.bias is None else output.add_(self.bias)


def speed_up_few_rows(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Linear and module.weight.is_cpu and module.weight.itemsize == 4:
            module.__class__ = _FewRowsLinear
