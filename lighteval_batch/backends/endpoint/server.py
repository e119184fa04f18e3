"""The connection to a server: its replies and streams, and which errors fail one request or all."""

import asyncio
import contextlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import openai
import tenacity

from lighteval_batch.config.endpoint_model import EndpointModelConfig
from lighteval_batch.config.parsing.text import public_url
from lighteval_batch.errors import EvaluationError, InputError, describe

MAX_FAILURES_IN_A_ROW = 32
CONNECT_SECONDS = 20
FIRST_RETRY_SECONDS = 0.5
_KEY_ADVICE = "Check api_key_env and what its key may use."
_SETTINGS_ADVICE = "Check the model's settings and the account."
_ENDS_WORK = {
    401: "Check api_key_env and its key.",
    402: "Check the account's credit.",
    404: "Check model_name, api, and that base_url ends as the server's does, usually in /v1.",
}
_REFUSING = 400, 403, 422
_ABOUT_STREAMING = re.compile(r"\bstream|include_usage", re.IGNORECASE)
_EVENT = re.compile(rb"^data:", re.MULTILINE)
_Chunks = openai.AsyncStream[Any]
_NO_CREDIT = re.compile(r"credit.{0,20}too low|insufficient.(balance|credit|funds|quota)", re.I)
_JOINED = "content", "reasoning_content", "reasoning", "refusal", "tool_calls"


class RequestFailedError(Exception):
    """One request has no answer, and the others go on."""


class RefusalError(RequestFailedError):
    """The server would refuse the same request again. `advice` is for when it refuses all."""

    def __init__(self, reason: str, advice: str = _SETTINGS_ADVICE, said: str = "") -> None:
        super().__init__(reason)
        self.advice = advice
        self.said = said  # the server's own words, if it refused before it generated


class _ErrorInReplyError(Exception):
    """A server that has already sent its 200 reports a failure in the body, or breaks off."""

    def __init__(self, error: object) -> None:
        super().__init__(f"Error in a reply of status 200: {error}")
        code = str(error.get("code")) if isinstance(error, dict) else ""
        self.status = int(code) if re.fullmatch("[45][0-9][0-9]", code) else 500


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, _ErrorInReplyError) and error.status not in (*_ENDS_WORK, *_REFUSING)


def _error_in(reply: Any) -> object:
    match reply:
        case {"error": error} if error:
            return error
        case {"choices": [{"error": error}, *_]} if error:
            return error
        case {"object": "error"}:
            return reply
    return None


@contextlib.contextmanager
def _openai_variables_hidden() -> Iterator[None]:
    """Hides the OPENAI_ variables, whose keys and headers the client would send to any host."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OPENAI_")}
    try:
        yield
    finally:
        os.environ.update(hidden)


class Server:
    """Sends calls to one server, tries them again, and explains their errors."""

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
        # The client tries again by itself after every other passing error.
        self._send_until_answered = tenacity.retry(
            retry=tenacity.retry_if_exception(_may_pass),
            stop=tenacity.stop_after_attempt(config.max_retries + 1),
            wait=tenacity.wait_random_exponential(FIRST_RETRY_SECONDS, max=8),
            reraise=True,
        )(self._send)
        self._slots = asyncio.Semaphore(config.concurrency)
        self._failures_in_a_row, self._has_answered = 0, False
        self._streaming = {"stream": True, "stream_options": {"include_usage": True}}

    async def streamed(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        """Streams the same reply as `post` gives. What a server refuses of that is left out."""
        fields = self._streaming
        while True:
            try:
                reply = await self.post(path, body | fields)
            except RefusalError as error:
                if not (fields and _ABOUT_STREAMING.search(error.said)):
                    raise
                fields = {"stream": True} if "stream_options" in fields else {}
            else:
                self._streaming = min(self._streaming, fields, key=len)
                return reply

    async def post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        body = {"model": self._config.model_name} | body | self._config.extra_body
        # Left out, the completions API's budget would be 16 tokens. As a null it is unlimited.
        kept = "max_tokens" if path == "/completions" else None
        body = {key: value for key, value in body.items() if value is not None or key == kept}
        try:
            async with self._slots:
                return await self._send_until_answered(path, body)
        except _ErrorInReplyError as error:
            raise self._explained(error.status, str(error), body) from None
        except openai.APIStatusError as error:
            # The client's own text leaves out a reason that is not in OpenAI's format.
            cause = f"Error {error.status_code} {error.body or ''}"
            if error.status_code == 429 and (wait := error.response.headers.get("retry-after")):
                cause = f"{self._without_key(cause)[:400].strip()} (Retry-After: {wait[:40]})"
            raise self._explained(error.status_code, cause, body) from None
        except openai.APIError as error:
            raise self._explained(0, f"{error} {error.__cause__ or ''}", body) from None

    async def close(self) -> None:
        await self._client.close()

    async def _send(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        """Posts once. The client's typed methods would take longer than a fast server does."""
        if body.get("stream"):
            reply = await self._read_stream(path, body)
        else:
            reply = self._parsed(await self._client.post(path, body=body, cast_to=bytes))
        if error := _error_in(reply):
            raise _ErrorInReplyError(error)
        self._failures_in_a_row, self._has_answered = 0, True
        return reply

    async def _read_stream(self, path: str, body: dict[str, Any]) -> Any:
        chunks = await self._client.post(
            path, body=body, cast_to=object, stream=True, stream_cls=_Chunks
        )
        response, reply = chunks.response, StreamedReply()
        try:
            if "event-stream" not in response.headers.get("content-type", ""):
                content = await response.aread()
                if not _EVENT.search(content):  # some servers answer whole all the same
                    return self._parsed(content)
            async for chunk in chunks:
                if _error_in(chunk):
                    return chunk
                reply.add(chunk)
        except (RequestFailedError, InputError):
            raise
        except Exception as error:  # the client's releases differ in what a lost connection raises
            raise _ErrorInReplyError(getattr(error, "body", None) or describe(error)) from None
        finally:
            await response.aclose()
        if not reply.is_finished:
            raise _ErrorInReplyError("the stream ended before the generation did")
        return reply.whole()

    def _parsed(self, content: bytes) -> Any:
        try:
            return json.loads(content)
        except ValueError:
            if self._has_answered:
                raise RequestFailedError(f"A reply of {self.url} is not JSON.") from None
            raise InputError(f"{self.url} does not answer in JSON. Check base_url.") from None

    def _without_key(self, text: str) -> str:
        return (text.replace(self._key, "[key]") if self._key else text)[:500]

    def _explained(self, status: int, cause: str, body: dict[str, Any]) -> Exception:
        reason = f"{self.url}: {self._without_key(cause.strip())}"
        if status in _REFUSING and _NO_CREDIT.search(cause):
            status = 402
        if status in _ENDS_WORK:
            return InputError(f"{reason}. {_ENDS_WORK[status]}")
        if status in _REFUSING:
            advice = _KEY_ADVICE if status == 403 else _advice(cause, body)
            return RefusalError(reason, advice, said=cause)
        if not status or status == 429 or status >= 500:
            self._failures_in_a_row += 1
        if self._failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
            return EvaluationError(f"{MAX_FAILURES_IN_A_ROW} requests in a row failed. {reason}")
        return RequestFailedError(reason)


def _advice(cause: str, body: dict[str, Any]) -> str:
    """Advises on the first setting of the request that the server's reason names."""
    settings = body.keys() - {"model", "messages", "prompt", "echo", "logprobs", "stream"}
    words = re.findall(r"\w+", cause.lower().replace("random_seed", "seed"))
    field = next((word for word in words if word in settings), None)
    if not field:
        return _SETTINGS_ADVICE
    if field in ("max_tokens", "max_completion_tokens"):
        return f"It names {field!r}: lower max_new_tokens, or change max_tokens_field."
    return f"It names {field!r}: to leave that out, set extra_body: {{{field}: null}}."


class StreamedReply:
    """Puts the chunks of a stream together as the reply that the server would have sent whole.

    The openai library's accumulator builds models for each chunk, and knows only chats.
    """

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
    """Joins a field's pieces, which may change between text and lists of blocks in one stream."""
    if all(isinstance(piece, str) for piece in pieces):
        # A server may cut a surrogate pair in two.
        return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    lists = (
        [{"type": "text", "text": piece}] if isinstance(piece, str) else piece for piece in pieces
    )
    return [item for items in lists for item in items]
