"""The least time for a workload: its operations, at the device's matrix-multiply rate."""

import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from lighteval_batch.requests import Request, shared_length
from lighteval_batch.runs.costs import TokenCount


def seconds(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def multiply_rate(device: str, dtype: torch.dtype) -> float:
    side = 1024 if device == "cpu" else 8192
    square = torch.randn(side, side, device=device, dtype=dtype)
    return 2 * side**3 / min(seconds(torch.mm, square, square.T) for _ in range(10))


def least_operations(model: Any, requests: list[Request], generated_tokens: int) -> int:
    """Each distinct token through the weights and attention, and the output layer where scored.

    A recurrent layer counts with its weights only.
    """
    positions, scored = _distinct_positions(requests, generated_tokens), generated_tokens
    for request in requests:
        if request.continuations:
            (own := TokenCount()).add(request)
            scored += own.total - len(request.context) + 1
    head = model.get_output_embeddings().weight.numel()
    body = model.base_model.num_parameters(exclude_embeddings=True)
    if experts := getattr(model.config, "num_local_experts", None):
        weights = sum(own.numel() for name, own in model.named_parameters() if "experts" in name)
        body -= weights * (experts - model.config.num_experts_per_tok) // experts
    attention = _attention_products(model.config.get_text_config(), positions)
    return 2 * (len(positions) * body + attention + scored * head)


def _distinct_positions(requests: list[Request], generated_tokens: int) -> np.ndarray:
    """The position of each token that must be read. Generations are taken as equally long."""
    # The last token of a choice or of a generation is never read.
    prompts = [request.context for request in requests if request.decoding]
    texts = [np.concatenate([r.context, c[:-1]]) for r in requests for c in r.continuations]
    ordered = sorted(prompts + texts, key=np.ndarray.tolist)
    spans = [
        np.arange(shared_length(previous, text), len(text))
        for previous, text in pairwise([np.empty(0, np.int32), *ordered])
    ]
    for index, prompt in enumerate(prompts):
        length = (generated_tokens + index) // len(prompts)
        spans.append(len(prompt) + np.arange(length - 1))
    return np.concatenate(spans)


def _attention_products(config: Any, positions: np.ndarray) -> int:
    """Each head weighs every key that a token sees, and then adds up as many values."""
    window = getattr(config, "sliding_window", None)
    only_kind = "sliding_attention" if window else "full_attention"
    kinds = getattr(config, "layer_types", None) or [only_kind] * config.num_hidden_layers
    seen = positions + 1
    keys = kinds.count("full_attention") * seen.sum()
    keys += kinds.count("sliding_attention") * seen.clip(max=window).sum()
    heads = config.num_attention_heads
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    return 2 * heads * head_size * int(keys)
