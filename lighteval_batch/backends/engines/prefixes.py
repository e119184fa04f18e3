"""Finds the call that puts a new call's prefix in the engine's cache.

Calls that an engine starts together each compute what they share, so a call waits for that one.
"""

from lighteval_batch.backends.engines.calls import Call
from lighteval_batch.requests import shared_length

# Computing fewer tokens twice is cheaper than waiting for them.
MIN_TOKENS_TO_WAIT_FOR = 4


class PrefixOwners:
    def __init__(self) -> None:
        # Along the latest call's tokens: where each stretch starts, and who computes it.
        self._path: list[tuple[int, Call]] = []

    def leader_of(self, call: Call) -> Call | None:
        """Calls come in an order in which neighbours share the most. Sets `new_tokens`."""
        shared = 0
        if self._path:
            shared = shared_length(self._path[-1][1].tokens, call.tokens[: call.reusable])
        while self._path and self._path[-1][0] >= shared:
            self._path.pop()
        worth_it = (
            c for start, c in reversed(self._path) if shared - start >= MIN_TOKENS_TO_WAIT_FOR
        )
        leader = next(worth_it, None)
        self._path.append((shared, call))
        call.new_tokens = len(call.tokens) - shared
        return None if leader is None or leader.is_read else leader
