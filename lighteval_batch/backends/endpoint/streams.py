"""Puts the chunks of a stream together as the reply that the server would have sent whole."""

from collections import defaultdict
from typing import Any

_JOINED = "content", "reasoning_content", "reasoning", "refusal", "tool_calls"


class StreamedReply:
    """Not the openai library's accumulator, which builds models for each chunk, and only chats."""

    def __init__(self) -> None:
        self._reply: dict[str, Any] = {}
        self._choice: dict[str, Any] = {}
        self._pieces: defaultdict[str, list[Any]] = defaultdict(list)

    @property
    def is_finished(self) -> bool:
        return "finish_reason" in self._choice

    def add(self, chunk: dict[str, Any]) -> None:
        self._reply |= {key: chunk[key] for key in ("model", "usage") if chunk.get(key)}
        for choice in chunk.get("choices") or ():
            if choice.get("finish_reason"):
                self._choice = self._choice or choice
            for part, keys in (choice, ("text", "token_ids")), (choice.get("delta") or {}, _JOINED):
                for key in keys:
                    if part.get(key) is not None:
                        self._pieces[key].append(part[key])

    def whole(self) -> dict[str, Any]:
        joined = {key: _joined(pieces) for key, pieces in self._pieces.items()}
        completion = {key: joined.pop(key, None) for key in ("text", "token_ids")}
        return self._reply | {"choices": [self._choice | completion | {"message": joined}]}


def _joined(pieces: list[Any]) -> str | list[Any]:
    """Content may change between text and lists of blocks within one stream."""
    if all(isinstance(piece, str) for piece in pieces):
        # A server may cut a surrogate pair in two.
        return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    lists = ([{"type": "text", "text": own}] if isinstance(own, str) else own for own in pieces)
    return [item for own in lists for item in own]
