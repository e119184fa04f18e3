"""Linear layers in oneDNN's layout, which multiplies a few rows up to twice as fast on a CPU."""

import torch
from torch import Tensor, nn


class PackedLinear(nn.Module):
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
