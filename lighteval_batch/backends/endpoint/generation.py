"""Asks a server for one generation, through the chat or the completions API."""

import asyncio
import contextlib
import json
import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from lighteval_batch.backends.endpoint.server import RefusalError, RequestFailedError, Server
from lighteval_batch.backends.endpoint.text_encoding import as_text
from lighteval_batch.cache.notes import CUT_BY_WINDOW, FITTED, ROOMY, model_note
from lighteval_batch.config.endpoint_model import EndpointModelConfig
from lighteval_batch.config.generation import MAX_THINKING_TOKENS
from lighteval_batch.errors import InputError
from lighteval_batch.models.completion import StopRules, text_answer
from lighteval_batch.models.served_weights import Serving
from lighteval_batch.models.thoughts import ends_in_thought, holds_tag, split_thoughts
from lighteval_batch.requests import Answer, Decoding, Tokens, Turns

logger = logging.getLogger(__name__)

MAX_STOPS = 4  # OpenAI's limit. The rest are applied to the reply.
LONGEST_UNSTREAMED = 128  # tokens. Even a slow server ends these before a proxy loses patience.
GREETING_TOKENS = 4096  # room for a thought about a greeting
HOSTED_SEEDS = 2**31  # some providers take only a signed 32-bit integer
_ENDINGS = "stop", "eos", "eos_token", "end_turn", "stop_sequence", "tool_calls"
# Settings that only some servers know, and the value at which each does nothing.
_OPTIONAL = {"top_k": 0, "min_p": 0, "repetition_penalty": 1, "min_tokens": 0}
_OPTIONAL |= {"top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}

type Reply = dict[str, Any]
SHORT_PROMPT = 256  # the first guess at a length that the server does not name
SMALLEST = 16  # if this is refused too, the fault is the prompt's or a setting's
_ABOUT_LENGTH = re.compile(r"token|context (length|size|window)", re.IGNORECASE)
_LIMIT = re.compile(
    r"(?:at most|(?:context length|limit) (?:is|of)|equal to|_len=|<=| >|\[1,)[ `]*(\d[\d,]*)\b"
)
_PROMPT = re.compile(
    r"(?<!at least )\b(\d+) (?:`?inputs?`? tokens|tokens from the input|in the messages|in your p)"
)
GREETING = [{"role": "user", "content": "Hello"}]
_SHOW_THEIR_PROMPTS = "vllm", "sglang"


class Generator:
    """Turns a prompt and its settings into a call to the server, and the reply into an answer."""

    def __init__(
        self, server: Server, config: EndpointModelConfig, rules: StopRules | None, serving: Serving
    ) -> None:
        self._server, self._config, self._rules = server, config, rules
        self._tags, self._budgets = config.reasoning_tags, Budgets()
        self._serving = serving
        self._thoughts = OpenThoughts(server, config, serving.kind, self._greeting)

    async def generate(self, context: Tokens, decoding: Decoding) -> Answer:
        """Asks for a generation, and again with more room if a thought turns out to be cut off.

        A model's tokenizer tells whether it thinks. Without one, only its reply does.
        """
        generate = partial(self._budgets.fitted, partial(self._generate, context))
        answer = await generate(decoding)
        is_cut = answer.finish_reason == "length" and not answer.engine.endswith(FITTED)
        if decoding.may_think and is_cut and self._has_thought(answer.text):
            roomy = decoding.max_new_tokens + MAX_THINKING_TOKENS
            answer = await generate(replace(decoding, max_new_tokens=roomy))
            answer.engine = ROOMY + answer.engine
        is_up_to_server = answer.engine.endswith(FITTED) or not decoding.max_new_tokens
        if answer.finish_reason == "length" and is_up_to_server and self._serving.window:
            answer.engine = f"{CUT_BY_WINDOW}{self._serving.window}{answer.engine}"
        return answer

    def _has_thought(self, text: str) -> bool:
        """Tells whether a reply shows a thought. In a chat, no text or the start of a tag does."""
        is_start = self._config.api == "chat" and self._tags[0].startswith(text.strip())
        return is_start or holds_tag(text, self._tags)

    async def _generate(self, context: Tokens, decoding: Decoding) -> Answer:
        if self._config.api == "chat":
            return await self._chat(context, decoding)
        # The server's stop strings save tokens, but it cannot tell a thought from an answer.
        stops = [] if decoding.thinking else list(decoding.stop[:MAX_STOPS])
        answer = await self._complete(context, decoding, stops)
        final, thoughts = split_thoughts(answer.text, self._tags, thinking=False)
        unanswered = thoughts is not None and not final.strip()
        too_soon = unanswered or ends_in_thought(answer.text, self._tags, thinking=False)
        if stops and answer.finish_reason == "stop" and too_soon:
            return await self._complete(context, decoding, [])
        return answer

    async def _chat(self, context: Tokens, decoding: Decoding) -> Answer:
        reply = await self._chat_reply(json.loads(as_text(context)), decoding)
        text, ended = self._chat_text(reply)
        is_unclear = not ended and text.strip() and not holds_tag(text, self._tags)
        if is_unclear and await self._thoughts.are_open():
            text = self._tags[0] + text
        return _with_notes(text_answer(text, decoding, self._tags, ended=ended), reply)

    async def _greeting(self) -> str:
        async def greet(decoding: Decoding) -> Answer:
            return Answer([], text=self._chat_text(await self._chat_reply(GREETING, decoding))[0])

        return (await self._budgets.fitted(greet, Decoding(GREETING_TOKENS))).text

    async def _chat_reply(self, turns: Turns, decoding: Decoding) -> Reply:
        body = self._settings(decoding) | {"messages": turns}
        if decoding.max_new_tokens:
            body[self._config.max_tokens_field] = decoding.max_new_tokens
        if self._config.chat_template_kwargs:
            body["chat_template_kwargs"] = self._config.chat_template_kwargs
        return await self._ask("/chat/completions", body, decoding)

    def _chat_text(self, reply: Reply) -> tuple[str, bool]:
        """Returns a reply's text, any thought between the tags, and whether the model ended it."""
        choice = reply["choices"][0]
        message = choice["message"]
        content = message.get("content")
        text = _text_of(content, "text")
        thoughts = message.get("reasoning_content") or message.get("reasoning")
        thoughts = thoughts or _text_of(content, "thinking")
        if not text and (refusal := message.get("refusal") or _text_of(content, "refusal")):
            raise RefusalError(f"The model refused: {refusal[:200]!r}")
        ended = _ended(choice, text)
        if text is None and not (thoughts or message.get("tool_calls")):
            _check_is_empty_answer(choice)
        text = text or ""
        spent = (reply.get("usage") or {}).get("completion_tokens_details") or {}
        if thoughts or (not ended and spent.get("reasoning_tokens")):
            text = (
                self._tags[0] + (thoughts or "") + (self._tags[1] + text if text or ended else "")
            )
        return text, ended

    async def _complete(self, context: Tokens, decoding: Decoding, stops: list[str]) -> Answer:
        body = self._settings(decoding) | {"max_tokens": decoding.max_new_tokens}
        body |= {"stop": stops} if stops else {}
        if self._rules:
            body |= {"prompt": context.tolist(), "return_token_ids": True}
            body |= {"skip_special_tokens": False} if decoding.has_own_markers else {}
        else:
            body["prompt"] = as_text(context)
        reply = await self._ask("/completions", body, decoding)
        return _with_notes(self._completion_answer(reply, decoding), reply)

    def _completion_answer(self, reply: Reply, decoding: Decoding) -> Answer:
        choice = reply["choices"][0]
        ended = _ended(choice, choice["text"])
        if self._rules and (tokens := choice.get("token_ids")):
            return self._rules.replay(tokens, decoding, ended=ended)
        if choice["text"] is None:
            _check_is_empty_answer(choice)
        text = choice["text"] or ""
        if self._rules and (decoding.max_thinking_tokens or decoding.has_own_markers):
            return self._rules.replay(self._rules.text.encode(text), decoding, ended=ended)
        return text_answer(text, decoding, self._tags, ended=ended)

    async def _ask(self, path: str, body: dict[str, Any], decoding: Decoding) -> Reply:
        is_short = 0 < decoding.max_new_tokens <= LONGEST_UNSTREAMED
        is_streamed = self._config.stream and not is_short
        reply = await (self._server.streamed if is_streamed else self._server.post)(path, body)
        if is_streamed and _is_silent(reply["choices"][0]):
            reply = await self._server.post(path, body)
        return reply

    def _settings(self, decoding: Decoding) -> dict[str, Any]:
        """Returns the sampling settings for the body of a call.

        One's own server is told every setting. A provider may refuse even an idle one.
        """
        is_own = self._rules or self._serving.kind
        least = min(decoding.min_new_tokens, decoding.max_new_tokens or decoding.min_new_tokens)
        values = {key: getattr(decoding, key, least) for key in _OPTIONAL}
        chosen = {k: value for k, value in values.items() if is_own or value != _OPTIONAL[k]}
        if chosen.get("top_k") == 0:
            chosen["top_k"] = -1
        if decoding.temperature:
            chosen["seed"] = decoding.seed if self._rules else decoding.seed % HOSTED_SEEDS
        return chosen | {"temperature": decoding.temperature}


def _is_silent(choice: dict[str, Any]) -> bool:
    """Tells whether a stream stopped with nothing in it, as a lost or an empty answer does."""
    message = {key: value for key, value in (choice.get("message") or {}).items() if key != "role"}
    parts = (
        *message.values(),
        *map(choice.get, ["text", "token_ids", "matched_stop", "stop_reason"]),
    )
    return choice.get("finish_reason") == "stop" and not any(parts)


def _text_of(content: str | list[dict[str, Any]] | None, kind: str) -> str | None:
    """Joins the text of the blocks of one kind, if there are any. A string is one block of text."""
    if isinstance(content, str):
        return content if kind == "text" else None
    blocks = [block for block in content or [] if block["type"] == kind]
    texts = [text for block in blocks if (text := _text_of(block[kind], "text")) is not None]
    return "".join(texts) if texts else None


def _check_is_empty_answer(choice: dict[str, Any]) -> None:
    """Raises for a null text, unless the reply shows that the model wrote nothing to see.

    Hidden thoughts can use up the budget. SGLang sends null for "", and names what ended it.
    """
    if choice["finish_reason"] != "length" and choice.get("matched_stop") is None:
        raise RequestFailedError("The server's reply has no content, no thought and no refusal.")


def _with_notes(answer: Answer, reply: Reply) -> Answer:
    """Adds what a reply says of its model and of the tokens that it took."""

    def count(*path: str) -> int | None:
        value: Any = reply.get("usage")
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value if type(value) is int and 0 <= value < 2**31 else None

    prompt, generated = count("prompt_tokens"), count("completion_tokens")
    thought = count("completion_tokens_details", "reasoning_tokens") or count("reasoning_tokens")
    if prompt and generated is not None:  # some leave thoughts out of all but the total
        unlisted = max((count("total_tokens") or 0) - prompt - generated, 0)
        generated, thought = generated + unlisted, thought or unlisted
    return replace(
        answer,
        engine=model_note(reply),
        billed_prompt=prompt or None,  # a server that does not count says 0
        billed_generated=generated if prompt else generated or None,
        thought_tokens=thought or answer.thought_tokens,
    )


def _ended(choice: dict[str, Any], text: str | None) -> bool:
    reason = choice.get("finish_reason")
    if reason in ("content_filter", "refusal"):
        raise RefusalError("The server's content filter ended the generation")
    if reason not in ("length", *_ENDINGS) and (reason or not text):
        raise RequestFailedError(f"The server ended the generation with {reason!r}.")
    return reason != "length"


class Budgets:
    """Fits a token budget to a server that refuses it. A refused request costs nothing."""

    def __init__(self) -> None:
        self._limit: int | None = None  # that the server has named for any prompt
        self._has_warned = False

    async def fitted(
        self, generate: Callable[[Decoding], Awaitable[Answer]], decoding: Decoding
    ) -> Answer:
        wanted = decoding.max_new_tokens
        budget = min(wanted, self._limit or wanted)
        while True:
            try:
                if budget == wanted:
                    return await generate(decoding)
                answer = await generate(replace(decoding, max_new_tokens=budget))
                break
            except RefusalError as error:
                if not (budget := self._smaller(budget, error.said)):
                    raise
        if not self._has_warned:
            self._has_warned = True
            logger.warning("The server has no room for %d tokens, so it gets %d.", wanted, budget)
        answer.engine += FITTED
        return answer

    def _smaller(self, budget: int, said: str) -> int:
        """Returns the budget that a refusal leaves room for, at worst half, or 0 if none helps."""
        if budget <= SMALLEST or not _ABOUT_LENGTH.search(said):
            return 0
        limit, prompt = _number(_LIMIT, said), _number(_PROMPT, said)
        if SMALLEST <= limit < budget:
            self._limit = limit
        if limit and (room := limit - prompt) < budget:
            return max(room, 0)
        gap = max(2 * (limit - budget), SHORT_PROMPT)
        return max(limit - gap, budget // 2, SMALLEST)


def _number(pattern: re.Pattern[str], text: str) -> int:
    found = pattern.search(text)
    return int(found[1].replace(",", "")) if found else 0


class OpenThoughts:
    """Finds out whether a server's chat template opens a thought.

    Without a reasoning parser such a thought comes with no opening tag, so one that is cut off has
    no tag at all, and looks like an answer. It asks once, when the first reply needs it. `greet`
    gives the model's reply to `GREETING`.
    """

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
        """Returns a prompt as the server renders it, which costs nothing."""
        url = urlsplit(self._server.url)
        root = url._replace(path=url.path.removesuffix("/v1")).geturl()
        body: dict[str, Any] = {"messages": GREETING}
        body["chat_template_kwargs"] = self._config.chat_template_kwargs or None
        tokens = (await self._server.post(f"{root}/tokenize", body))["tokens"]
        body = {"tokens": tokens, "skip_special_tokens": False}
        reply = await self._server.post(f"{root}/detokenize", body)
        return reply.get("prompt") or reply["text"]
