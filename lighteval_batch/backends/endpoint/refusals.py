"""Tells a refused prompt from a server that refuses everything, as for a setting or a bill."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import replace

from lighteval_batch.backends.endpoint.server import RefusalError, RequestFailedError
from lighteval_batch.backends.endpoint.text_encoding import as_text, as_tokens
from lighteval_batch.cache.keys import request_key
from lighteval_batch.config.endpoint_model import EndpointModelConfig
from lighteval_batch.errors import InputError
from lighteval_batch.requests import Answer, Request

HARMLESS = "Hello"


class RefusalCheck:
    def __init__(
        self, ask: Callable[[Request], Awaitable[Answer]], config: EndpointModelConfig
    ) -> None:
        self._ask, self._config = ask, config
        self._probing = asyncio.Lock()
        self._refusals = 0
        # For each kind of probe, how many refusals had come when the last accepted one was sent.
        self._cleared: dict[str, int] = {}

    async def answer(self, request: Request) -> Answer:
        try:
            return await self._ask(request)
        except RefusalError as refusal:
            await self._blame_prompt(request, refusal)
            if not request.decoding:
                raise
            if self._config.score_refusals:
                return Answer([], finish_reason="refusal")
            advice = "To count that as no answer, set score_refusals=true in model_args."
            raise RequestFailedError(f"{refusal}. {advice}") from None

    async def _blame_prompt(self, request: Request, refusal: RefusalError) -> None:
        """Only a probe sent after the refusal counts: credit can run out at any moment."""
        self._refusals += 1
        own, probe = self._refusals, self._harmless(request)
        kind = request_key(
            replace(probe, decoding=probe.decoding and replace(probe.decoding, seed=0))
        )
        async with self._probing:
            if self._cleared.get(kind, 0) >= own:
                return
            covered = self._refusals
            try:
                await self._ask(probe)
            except RefusalError as error:
                message = f"{error}. It also refuses a harmless prompt. {error.advice}"
                raise InputError(message) from None
            except RequestFailedError as error:
                message = f"{refusal}. A harmless prompt then failed too: {error}"
                raise RequestFailedError(message) from None
            self._cleared[kind] = covered

    def _harmless(self, request: Request) -> Request:
        """With the same settings and, in a chat, the same roles."""
        if self._config.api == "chat":
            turns = [turn | {"content": HARMLESS} for turn in json.loads(as_text(request.context))]
            return Request(as_tokens(json.dumps(turns)), decoding=request.decoding)
        if self._config.has_tokenizer:
            context = choice = request.context[:1]
        else:
            context, choice = as_tokens(HARMLESS), as_tokens(f" {HARMLESS}")
        return Request(context, [] if request.decoding else [choice], request.decoding)
