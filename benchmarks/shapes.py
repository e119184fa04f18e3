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


_SMALL = {
    "vocab_size": 49_152,  # SmolLM2's
    "hidden_size": 512,
    "num_hidden_layers": 12,
    "num_key_value_heads": 2,
}
_QWEN_3_5 = {
    "intermediate_size": 1792,
    "num_attention_heads": 4,
    "linear_num_key_heads": 8,
    "linear_num_value_heads": 8,
    "tie_word_embeddings": True,
}
_GPT_OSS = {"intermediate_size": 512, "num_attention_heads": 16, "num_local_experts": 16}
# For a CPU, by model type. The sizes of heads, windows and the mix of layers are the real ones.
SMALL_SHAPES = {
    "qwen3_5_text": Shape("qwen3_5_text", _SMALL | _QWEN_3_5),
    "gpt_oss": Shape("gpt_oss", _SMALL | _GPT_OSS),
}
