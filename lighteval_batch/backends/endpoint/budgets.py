"""Fits a token budget to a server that refuses it. A refused request costs nothing."""

import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace

from lighteval_batch.backends.endpoint.server import RefusalError
from lighteval_batch.cache.notes import FITTED
from lighteval_batch.requests import Answer, Decoding

logger = logging.getLogger(__name__)

SHORT_PROMPT = 256  # the first guess at a length that the server does not name
SMALLEST = 16  # if this is refused too, the fault is the prompt's or a setting's
_ABOUT_LENGTH = re.compile(r"token|context (length|size|window)", re.IGNORECASE)
_LIMIT = re.compile(
    r"(?:at most|(?:context length|limit) (?:is|of)|equal to|_len=|<=| >|\[1,)[ `]*(\d[\d,]*)\b"
)
_PROMPT = re.compile(
    r"(?<!at least )\b(\d+) (?:`?inputs?`? tokens|tokens from the input|in the messages|in your p)"
)


class Budgets:
    def __init__(self) -> None:
        self._limit: int | None = None  # that the server has named for any prompt
        self._has_warned = False

    async def fitted(
        self, generate: Callable[[Decoding], Awaitable[Answer]], decoding: Decoding
    ) -> Answer:
        wanted = decoding.max_new_tokens
        budget = min(wanted, self._limit or wanted)
        while True:
            try:
                if budget == wanted:
                    return await generate(decoding)
                answer = await generate(replace(decoding, max_new_tokens=budget))
                break
            except RefusalError as error:
                if not (budget := self._smaller(budget, error.said)):
                    raise
        if not self._has_warned:
            self._has_warned = True
            logger.warning("The server has no room for %d tokens, so it gets %d.", wanted, budget)
        answer.engine += FITTED
        return answer

    def _smaller(self, budget: int, said: str) -> int:
        """What the server's reason leaves room for, at worst half. 0 if nothing would help."""
        if budget <= SMALLEST or not _ABOUT_LENGTH.search(said):
            return 0
        limit, prompt = _number(_LIMIT, said), _number(_PROMPT, said)
        if SMALLEST <= limit < budget:
            self._limit = limit
        if limit and (room := limit - prompt) < budget:
            return max(room, 0)
        gap = max(2 * (limit - budget), SHORT_PROMPT)
        return max(limit - gap, budget // 2, SMALLEST)


def _number(pattern: re.Pattern[str], text: str) -> int:
    found = pattern.search(text)
    return int(found[1].replace(",", "")) if found else 0
