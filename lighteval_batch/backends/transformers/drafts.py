"""Guesses a generation's next tokens from what followed the same tokens before.

The model checks a draft in the pass that it would make anyway. A wrong one changes no answer.
"""

from array import array

from lighteval_batch.requests import Tokens

MATCHED_TOKENS = 3
MIN_DRAFT, MAX_DRAFT = 2, 12


class Drafter:
    def __init__(self, context: Tokens) -> None:
        self._history = array("i", context.tobytes())
        self._length = MIN_DRAFT

    def extend(self, tokens: list[int]) -> None:
        """Drafts grow for as long as they are accepted."""
        self._history.extend(tokens)
        self._length = min(max(2 * (len(tokens) - 1), MIN_DRAFT), MAX_DRAFT)

    def draft(self, limit: int) -> list[int]:
        history, size = self._history.tobytes(), self._history.itemsize
        match = history.rfind(history[-MATCHED_TOKENS * size :], 0, -size)
        if match < 0 or match % size:
            return []
        return self._history[match // size + MATCHED_TOKENS :][: min(self._length, limit)].tolist()
