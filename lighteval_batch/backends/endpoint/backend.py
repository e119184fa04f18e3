"""Answers requests through a server, a bounded number at a time."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from functools import partial

import openai
from anyio.from_thread import start_blocking_portal

from lighteval_batch.backends.endpoint.generation import Generator
from lighteval_batch.backends.endpoint.scoring import score
from lighteval_batch.backends.endpoint.server import RefusalError, RequestFailedError, Server
from lighteval_batch.backends.endpoint.text_encoding import as_text, as_tokens
from lighteval_batch.backends.protocol import Deliver, Delivery
from lighteval_batch.cache.keys import request_key
from lighteval_batch.cache.notes import SERVED_BY
from lighteval_batch.config.endpoint_model import EndpointModelConfig
from lighteval_batch.config.parsing.text import public_url
from lighteval_batch.errors import EvaluationError, InputError, describe
from lighteval_batch.models.completion import StopRules
from lighteval_batch.models.model_files import ModelFiles
from lighteval_batch.models.served_weights import listed_weights
from lighteval_batch.requests import Answer, Request

WATCH_SECONDS = 1
HARMLESS = "Hello"


class RefusalCheck:
    """Tells a refused prompt from a server that refuses everything, as for a setting or a bill."""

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
        """Raises unless the server accepts a harmless prompt.

        Only a probe sent after the refusal counts: credit can run out at any moment.
        """
        self._refusals += 1
        number, probe = self._refusals, self._harmless(request)
        kind = request_key(
            replace(probe, decoding=probe.decoding and replace(probe.decoding, seed=0))
        )
        async with self._probing:
            if self._cleared.get(kind, 0) >= number:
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
        """Returns a harmless request with the same settings and, in a chat, the same roles."""
        if self._config.api == "chat":
            turns = [turn | {"content": HARMLESS} for turn in json.loads(as_text(request.context))]
            return Request(as_tokens(json.dumps(turns)), decoding=request.decoding)
        if self._config.has_tokenizer:
            context = choice = request.context[:1]
        else:
            context, choice = as_tokens(HARMLESS), as_tokens(f" {HARMLESS}")
        return Request(context, [] if request.decoding else [choice], request.decoding)


class EndpointBackend:
    """The backend for a server with OpenAI's API."""

    def __init__(self, config: EndpointModelConfig, files: ModelFiles) -> None:
        self._config, self.device = config, public_url(config.base_url)
        self._weights = files.served.latest()  # the worker has just asked
        self.engine = f"endpoint, openai {openai.__version__}"
        self._serving = files.served.serving()
        self.engine += SERVED_BY + self._serving.kind if self._serving.kind else ""
        self.engine += f"; weights {self._weights}" if self._weights else ""
        self._held: list[
            tuple[Delivery, Answer]
        ] = []  # until the server has named its weights again
        self._is_swapped = False
        self._rules = None
        if config.has_tokenizer:
            self._rules = StopRules(files.tokenizer, files.end_tokens(), config)

    def answer(self, requests: Iterator[Request], deliver: Deliver) -> None:
        deliveries = (Delivery(request, deliver) for request in requests)
        try:
            if _is_in_event_loop():
                with start_blocking_portal() as other_thread:
                    other_thread.call(self._answer_all, deliveries)
            else:
                asyncio.run(self._answer_all(deliveries))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    def close(self) -> None:
        """Does nothing, since connections last only as long as `answer`."""

    async def _answer_all(self, deliveries: Iterator[Delivery]) -> None:
        server = Server(self._config)
        generator = Generator(server, self._config, self._rules, self._serving)
        check = RefusalCheck(partial(self._ask, server, generator), self._config)
        try:
            async with asyncio.TaskGroup() as tasks:
                lanes = [
                    self._answer_in_turn(check, deliveries) for _ in range(self._config.concurrency)
                ]
                running = set(map(tasks.create_task, lanes))
                while running:
                    _, running = await asyncio.wait(running, timeout=WATCH_SECONDS)
                    await self._deliver_if_unchanged()
        finally:
            self._deliver(len(self._held))  # what was paid for before an error or a signal
            await server.close()

    async def _deliver_if_unchanged(self) -> None:
        """Delivers the held answers, or raises if the server now names other weights.

        Requests outlast a server's restart, and it may come back with another model.
        """
        if not (count := len(self._held)):
            return
        listed = await asyncio.to_thread(listed_weights, self._config)
        if listed not in ("", self._weights):
            self._is_swapped = True
            raise EvaluationError(
                f"{self.device} now has {listed}, and not {self._weights}. "
                "Run again to evaluate it as another model."
            )
        self._deliver(count)

    def _deliver(self, count: int) -> None:
        ready, self._held = self._held[:count], self._held[count:]
        if not self._is_swapped:
            for delivery, answer in ready:
                delivery.finish(answer)

    async def _answer_in_turn(self, check: RefusalCheck, deliveries: Iterator[Delivery]) -> None:
        for delivery in deliveries:
            try:
                answer = await check.answer(delivery.request)
            except RequestFailedError as error:
                delivery.fail(str(error))
                continue
            answer.engine = self.engine + answer.engine
            if self._weights:
                self._held.append((delivery, answer))
            else:
                delivery.finish(answer)

    async def _ask(self, server: Server, generator: Generator, request: Request) -> Answer:
        try:
            if request.decoding:
                return await generator.generate(request.context, request.decoding)
            return await score(server, request, as_tokens=self._config.has_tokenizer)
        except (LookupError, TypeError, AttributeError) as error:
            message = f"The reply of {server.url} is not in OpenAI's format: {describe(error)}"
            raise RequestFailedError(message) from None


def _is_in_event_loop() -> bool:
    """Tells whether this thread already runs a loop, as it does in a notebook."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
