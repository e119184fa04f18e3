"""How many prompt tokens a model computes for requests that it is given in order."""

from itertools import pairwise
from os.path import commonprefix

import numpy as np

from lighteval_batch.requests import Request, shared_length


class TokenCount:
    def __init__(self) -> None:
        self.distinct = 0  # where what is shared is read once
        self.unshared = 0  # where each choice is read with its whole context
        self._previous = np.empty(0, np.int32)

    def add(self, request: Request) -> None:
        context = request.context
        # A choice's last token is scored and never read.
        endings = sorted({tuple(choice[:-1].tolist()) for choice in request.continuations}) or [()]
        own = sum(map(len, endings))
        self.unshared += len(endings) * len(context) + own
        own -= sum(len(commonprefix(pair)) for pair in pairwise(endings))  # noqa: RUF071
        self.distinct += len(context) - shared_length(self._previous, context) + own
        self._previous = context
