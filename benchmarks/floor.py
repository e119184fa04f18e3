"""The least time for a workload: its operations, at the device's matrix-multiply rate."""

import time
from collections.abc import Callable
from typing import Any

import torch

from lighteval_batch.requests import Request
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
    """Each distinct token through the weights, the output layer only where it is scored."""
    read, scored = TokenCount(), 0
    for request in requests:
        read.add(request)
        if request.continuations:
            (own := TokenCount()).add(request)
            scored += own.total - len(request.context) + 1
    head = model.get_output_embeddings().weight.numel()
    body = model.base_model.num_parameters(exclude_embeddings=True)
    if experts := getattr(model.config, "num_local_experts", None):
        weights = sum(own.numel() for name, own in model.named_parameters() if "experts" in name)
        body -= weights * (experts - model.config.num_experts_per_tok) // experts
    # A generation's last token is never read.
    tokens = read.total + generated_tokens - sum(bool(r.decoding) for r in requests)
    return 2 * (tokens * body + (scored + generated_tokens) * head)
