"""Hashes that name models and requests. A key changes exactly when the request does."""

import json
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import lru_cache
from typing import Any

import xxhash

from lighteval_batch.requests import Decoding, Request, Tokens


def short_hash(value: Any) -> str:
    """Hashes anything that JSON can hold, whatever the order of its keys."""
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())


def request_key(request: Request) -> str:
    return _finished(_tokens_digest(request), request.decoding)


def keys_with(request: Request, decodings: Iterable[Decoding]) -> list[str]:
    """Returns the keys that the request would have with each of these settings."""
    digest = _tokens_digest(request)
    return [_finished(digest.copy(), decoding) for decoding in decodings]


def _tokens_digest(request: Request) -> xxhash.xxh3_128:
    pieces = [request.context, *request.continuations]
    digest = xxhash.xxh3_128(repr([len(piece) for piece in pieces]).encode())
    for piece in pieces:
        digest.update(_as_bytes(piece))
    return digest


def _finished(digest: xxhash.xxh3_128, decoding: Decoding | None) -> str:
    if decoding:
        digest.update(_settings(replace(decoding, seed=0) if decoding.seed else decoding))
        digest.update(repr(decoding.seed).encode())
    return digest.hexdigest()


def request_seed(context: Tokens, seed: int, repeat: int) -> int:
    """Derives one sample's seed, which fits a signed 64-bit integer, as engines need."""
    return xxhash.xxh3_64_intdigest(_as_bytes(context) + f"{seed},{repeat}".encode()) >> 1


def _as_bytes(tokens: Tokens) -> bytes:
    return tokens.astype("<i4", copy=False).tobytes()


@lru_cache(maxsize=1024)
def _settings(decoding: Decoding) -> bytes:
    """Serializes settings without their defaults, so that a new setting keeps the old keys."""
    defaults = asdict(Decoding(max_new_tokens=0))
    settings = asdict(replace(decoding, may_think=False))
    changed = {key: value for key, value in settings.items() if value != defaults[key]}
    return json.dumps(changed, sort_keys=True).encode()
