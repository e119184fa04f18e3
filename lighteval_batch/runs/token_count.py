"""How many tokens a model computes for requests that it is given in order."""

import math
from itertools import pairwise

import numpy as np

from lighteval_batch.requests import Request, common_prefix, shared_length

CHARACTERS_PER_TOKEN = 4


def generated_tokens(tokens: list[int], text: str) -> int:
    """Guessed from the text where a server gives no tokens."""
    return len(tokens) or math.ceil(len(text) / CHARACTERS_PER_TOKEN)


class TokenCount:
    def __init__(self, *, is_shared: bool = True) -> None:
        """Without sharing, each choice is read with its whole context."""
        self.total, self._is_shared = 0, is_shared
        self._previous = np.empty(0, np.int32)

    def add(self, request: Request) -> None:
        context = request.context
        # A choice's last token is scored and never read.
        endings = sorted({tuple(choice[:-1].tolist()) for choice in request.continuations}) or [()]
        self.total += sum(map(len, endings))
        if self._is_shared:
            self.total += len(context) - shared_length(self._previous, context)
            self.total -= sum(len(common_prefix(pair)) for pair in pairwise(endings))
        else:
            self.total += len(endings) * len(context)
        self._previous = context
