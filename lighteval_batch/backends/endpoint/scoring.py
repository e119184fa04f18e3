"""Log-likelihoods from the log-probabilities that the completions API echoes."""

import asyncio
from dataclasses import dataclass
from typing import Any

import numpy as np

from lighteval_batch.backends.endpoint.server import RequestFailedError, Server
from lighteval_batch.backends.endpoint.text_encoding import as_text
from lighteval_batch.cache.notes import model_note
from lighteval_batch.errors import InputError
from lighteval_batch.requests import Answer, Request, Tokens, common_prefix


@dataclass(frozen=True)
class _Echo:
    """What a server echoes of a prompt, with an entry for each token."""

    tokens: list[str]
    logprobs: list[float | None]
    alternatives: list[dict[str, float] | None]
    note: str  # of the whole reply


async def score(server: Server, request: Request, *, as_tokens: bool) -> Answer:
    async def echo(*pieces: Tokens) -> _Echo:
        prompt = np.concatenate(pieces)
        return await _echo(server, prompt.tolist() if as_tokens else as_text(prompt))

    calls = [echo(request.context, choice) for choice in request.continuations]
    # Only the server knows where its tokens of the context end, so it is asked for those too.
    echoes = await asyncio.gather(*calls, *([] if as_tokens else [echo(request.context)]))
    answer = Answer([], engine=echoes[0].note)
    for choice, whole in zip(request.continuations, echoes, strict=False):
        # A token that spans the join is scored with the choice.
        both = [echoes[-1].tokens, whole.tokens]
        start = len(request.context if as_tokens else common_prefix(both))
        if as_tokens and len(whole.tokens) != start + len(choice):
            raise RequestFailedError("The server echoed another number of tokens than it was sent.")
        logprobs = [value for value in whole.logprobs[start:] if value is not None]
        if not logprobs or len(logprobs) != len(whole.tokens) - start:
            raise RequestFailedError("The server gave no log-probability for a choice's token.")
        best = [max((top or {}).values(), default=np.inf) for top in whole.alternatives[start:]]
        answer.logprobs.append(logprobs)
        answer.greedy.append(
            all(logprob >= top for logprob, top in zip(logprobs, best, strict=True))
        )
    return answer


async def _echo(server: Server, prompt: str | list[int]) -> _Echo:
    body = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "echo": True, "logprobs": 1}
    reply = await server.post("/completions", body)
    echoed: dict[str, Any] = reply["choices"][0].get("logprobs") or {}
    generated = (reply.get("usage") or {}).get("completion_tokens", 1)
    length = len(echoed.get("token_logprobs") or []) - generated
    if length <= 0:
        raise InputError(
            f"{server.url} does not echo the log-probabilities of a prompt, so it can run only "
            "tasks that generate."
        )
    alternatives = echoed.get("top_logprobs") or [None] * length
    items = echoed["tokens"][:length], echoed["token_logprobs"][:length], alternatives[:length]
    return _Echo(*items, model_note(reply))
