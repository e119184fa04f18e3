"""How large a step may be, and what happens when it does not fit in memory."""

import sys
from dataclasses import dataclass, replace
from typing import Self

import torch

MIN_STEP_TOKENS = 16


@dataclass(frozen=True)
class Limits:
    step_tokens: int  # prompt tokens in one forward pass
    block_tokens: int  # tokens that attend together to one selection of keys
    rows: int  # generations at once
    row_bytes: int  # memory for their keys and values; shared prefixes get a quarter more
    padding_pairs: int = sys.maxsize  # attention work that costs as much as one more call
    least_spared_tokens: int = 256  # copies of keys that a prefix must spare to be kept apart
    pass_tokens: int = 32  # prompt tokens that cost as much as one more forward pass
    cached_tokens: int = 65_536  # in a batch of a model's own cache

    @classmethod
    def default(cls, device: torch.device, batch_size: int | None) -> Self:
        if device.type == "cpu":
            return cls(2048, 64, batch_size or 32, 1_300_000_000, padding_pairs=3000)
        free, _ = torch.cuda.mem_get_info(device)
        return cls(
            8192, 1024, batch_size or 512, free * 3 // 5, pass_tokens=2048, cached_tokens=2**19
        )

    @property
    def is_smallest(self) -> bool:
        """Then a step holds one request, which is to blame if memory still runs out."""
        return self.step_tokens <= MIN_STEP_TOKENS and self.rows == 1

    def halved(self) -> Self:
        return replace(
            self,
            step_tokens=max(self.step_tokens // 2, MIN_STEP_TOKENS),
            rows=max(self.rows // 2, 1),
            row_bytes=self.row_bytes // 2,
            cached_tokens=self.cached_tokens // 2,
        )
