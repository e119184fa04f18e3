"""The connection to a server: which errors fail one request, and which end the work."""

import asyncio
import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import openai

from lighteval_batch.config.endpoint_model import EndpointModelConfig
from lighteval_batch.config.text import public_url
from lighteval_batch.errors import EvaluationError, InputError

MAX_FAILURES_IN_A_ROW = 32
CONNECT_SECONDS = 20
_ADVICE = {
    401: "Check api_key_env and its key.",
    403: "Check api_key_env and what its key may use.",
    404: "Check model_name, api, and that base_url ends as the server's does, usually in /v1.",
}


class RequestFailedError(Exception):
    pass


class RefusalError(RequestFailedError):
    """The server would refuse the same request again."""


@contextlib.contextmanager
def _openai_variables_hidden() -> Iterator[None]:
    """The client would send the keys and headers in them to any host."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OPENAI_")}
    try:
        yield
    finally:
        os.environ.update(hidden)


class Server:
    def __init__(self, config: EndpointModelConfig) -> None:
        self._config, self._key = config, config.api_key()
        self.url = public_url(config.base_url)
        with _openai_variables_hidden():
            self._client = openai.AsyncOpenAI(
                base_url=self.url,
                default_query=dict(parse_qsl(urlsplit(config.base_url).query)),
                api_key=self._key or "none",
                max_retries=config.max_retries,
                timeout=openai.Timeout(config.timeout, connect=CONNECT_SECONDS),
                http_client=openai.DefaultAioHttpClient(),
            )
        self._slots = asyncio.Semaphore(config.concurrency)
        self._failures_in_a_row, self._has_answered = 0, False

    async def post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        """Not the client's typed methods, which take longer over a request than a fast server."""
        body = {"model": self._config.model_name} | body | self._config.extra_body
        try:
            async with self._slots:
                content = await self._client.post(path, body=body, cast_to=bytes)
        except openai.APIError as error:
            raise self._explained(error) from None
        try:
            reply = json.loads(content)
        except ValueError:
            if self._has_answered:
                raise RequestFailedError(f"A reply of {self.url} is not JSON.") from None
            raise InputError(f"{self.url} does not answer in JSON. Check base_url.") from None
        self._failures_in_a_row, self._has_answered = 0, True
        return reply

    async def close(self) -> None:
        await self._client.close()

    def _without_key(self, text: str) -> str:
        return (text.replace(self._key, "[key]") if self._key else text)[:500]

    def _explained(self, error: openai.APIError) -> Exception:
        status = getattr(error, "status_code", 0)
        # The client's own text leaves out a reason that is not in OpenAI's format.
        cause = (
            f"Error {status} {error.body or ''}" if status else f"{error} {error.__cause__ or ''}"
        )
        reason = f"{self.url}: {self._without_key(cause.strip())}"
        if status in _ADVICE:
            return InputError(f"{reason}. {_ADVICE[status]}")
        if status == 400:
            return RefusalError(reason)
        if isinstance(error, openai.RateLimitError) and "retry-after" in error.response.headers:
            reason += f" (Retry-After: {error.response.headers['retry-after'][:40]})"
        if not status or status == 429 or status >= 500:
            self._failures_in_a_row += 1
        if self._failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
            return EvaluationError(f"{MAX_FAILURES_IN_A_ROW} requests in a row failed. {reason}")
        return RequestFailedError(reason)
