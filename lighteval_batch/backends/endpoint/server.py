"""The connection to a server: which errors fail one request, and which end the work."""

import asyncio
import json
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


class Server:
    def __init__(self, config: EndpointModelConfig) -> None:
        self._config, self._key = config, config.api_key()
        self.url = public_url(config.base_url)
        self._client = openai.AsyncOpenAI(
            base_url=self.url,
            default_query=dict(parse_qsl(urlsplit(config.base_url).query)),
            api_key=self._key or "none",  # never OPENAI_API_KEY unasked: any host would get it
            max_retries=config.max_retries,
            timeout=openai.Timeout(config.timeout, connect=CONNECT_SECONDS),
            http_client=openai.DefaultAioHttpClient(),
        )
        self._slots = asyncio.Semaphore(config.concurrency)
        self._failures_in_a_row = 0

    async def post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        """Not the client's typed methods, which take longer over a request than a fast server."""
        body = {"model": self._config.model_name} | body | self._config.extra_body
        try:
            async with self._slots:
                content = await self._client.post(path, body=body, cast_to=bytes)
        except openai.APIError as error:
            raise self._explained(error) from None
        self._failures_in_a_row = 0
        try:
            return json.loads(content)
        except ValueError:
            raise InputError(f"{self.url} does not answer in JSON. Check base_url.") from None

    async def close(self) -> None:
        await self._client.close()

    def without_key(self, text: str) -> str:
        return (text.replace(self._key, "[key]") if self._key else text)[:500]

    def _explained(self, error: openai.APIError) -> Exception:
        status = getattr(error, "status_code", 0)
        cause = f"{error} {error.__cause__ or ''}" if not status else str(error)
        reason = f"{self.url}: {self.without_key(cause.strip())}"
        if status in _ADVICE:
            return InputError(f"{reason}. {_ADVICE[status]}")
        # Other refusals are about one request, such as its length.
        if not status or status == 429 or status >= 500:
            self._failures_in_a_row += 1
        if self._failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
            return EvaluationError(f"{MAX_FAILURES_IN_A_ROW} requests in a row failed. {reason}")
        return RequestFailedError(reason)
