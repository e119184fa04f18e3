"""What every backend offers."""

from collections.abc import Iterator
from typing import Protocol

from lighteval_batch.backends.job import Deliver
from lighteval_batch.requests import Request


class Backend(Protocol):
    engine: str  # name and version
    device: str

    def answer(self, requests: Iterator[Request], deliver: Deliver) -> None:
        """Deliver each request once, as it finishes. Take the next only when there is room.

        Neighbouring requests share the longest prefixes.
        """

    def close(self) -> None:
        """End every process and connection that the backend started."""
