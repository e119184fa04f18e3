"""Finds out whether a server's chat template opens a thought.

Without a reasoning parser such a thought comes with no opening tag, so one that is cut off has no
tag at all, and looks like an answer.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

from lighteval_batch.backends.endpoint.server import RefusalError, Server
from lighteval_batch.config.endpoint_model import EndpointModelConfig
from lighteval_batch.errors import InputError

GREETING = [{"role": "user", "content": "Hello"}]
_SHOW_THEIR_PROMPTS = "vllm", "sglang"


class OpenThoughts:
    """Asks once, when the first reply needs it. `greet` gives the model's reply to `GREETING`."""

    def __init__(
        self,
        server: Server,
        config: EndpointModelConfig,
        kind: str,
        greet: Callable[[], Awaitable[str]],
    ) -> None:
        self._server, self._config, self._kind, self._greet = server, config, kind, greet
        self._asking = asyncio.Lock()
        self._are_open: bool | None = None

    async def are_open(self) -> bool:
        async with self._asking:
            if self._are_open is None:
                self._are_open = await self._ask()
            return self._are_open

    async def _ask(self) -> bool:
        opening, closing = self._config.reasoning_tags
        if self._kind in _SHOW_THEIR_PROMPTS:
            with contextlib.suppress(InputError, RefusalError):  # a proxy may pass only /v1
                return (await self._prompt()).rstrip().endswith(opening)
        with contextlib.suppress(RefusalError):
            thought, closed, _ = (await self._greet()).partition(closing)
            return bool(closed) and opening not in thought
        return False

    async def _prompt(self) -> str:
        """As the server renders it, which costs nothing."""
        url = urlsplit(self._server.url)
        root = url._replace(path=url.path.removesuffix("/v1")).geturl()
        body: dict[str, Any] = {"messages": GREETING}
        body["chat_template_kwargs"] = self._config.chat_template_kwargs or None
        tokens = (await self._server.post(f"{root}/tokenize", body))["tokens"]
        body = {"tokens": tokens, "skip_special_tokens": False}
        reply = await self._server.post(f"{root}/detokenize", body)
        return reply.get("prompt") or reply["text"]
