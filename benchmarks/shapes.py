"""Models with real architectures and random weights."""

from dataclasses import dataclass
from typing import Any

import torch
import transformers

END = 0  # the end token, as in SmolLM2


@dataclass(frozen=True)
class Shape:
    """A model's architecture and sizes, and the share of each GPU workload that it gets."""

    model_type: str
    sizes: dict[str, Any]
    share: float = 1


def random_model(shape: Shape, device: str, dtype: torch.dtype) -> Any:
    config = transformers.AutoConfig.for_model(
        shape.model_type, **shape.sizes, max_position_embeddings=8192, eos_token_id=END
    )
    torch.manual_seed(0)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
