"""The ids that a tokenizer gives for whole texts, by the quickest way known to give the same."""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from lighteval_batch.requests import Tokens, common_prefix

_ENCODING_METHODS = "__call__", "_encode_plus", "_convert_encoding"
_UP_TO_LAST_WORD_END = re.compile(r".*[A-Za-z](?= )", re.DOTALL)
# Llama 3's and Qwen 2's. As in GPT-2's, which ByteLevel has built in, no match holds a letter and
# then a space, none looks behind, and only whitespace looks ahead.
_WORD_PATTERNS = [
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
    + digits
    + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    for digits in (r"\p{N}{1,3}", r"\p{N}")
]
_WORD_SPLITS = [
    {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    for pattern in _WORD_PATTERNS
]


class BatchTokenizer:
    """Tokenizes many texts at once, and their common start only once where that is safe."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._rust: Any = tokenizer.backend_tokenizer if _only_wraps_rust(tokenizer) else None
        self.shares_prefixes = self._rust is not None and _cuts_after_words(self._rust)

    def encode(self, texts: Sequence[str], *, special: bool) -> list[Tokens]:
        if self._rust is None or len(texts) == 1:
            return self._by_transformers(texts, special)
        # This also takes the truncation and padding of tokenizer.json off the Rust tokenizer.
        [first] = self._by_transformers(texts[:1], special)
        common = common_prefix(texts)
        if self.shares_prefixes and (prefix := _UP_TO_LAST_WORD_END.match(common)):
            encoded = self._with_prefix_once(prefix[0], texts, special)
            if np.array_equal(encoded[0], first):  # a post-processor may do more than add tokens
                return encoded
        return [first, *self._by_rust(texts[1:], special)]

    def tail(self, text: str) -> str:
        """Returns as much of a text's end as may change the tokens of what follows it."""
        start = _UP_TO_LAST_WORD_END.match(text) if self.shares_prefixes else None
        return text[start.end() :] if start else text

    def _with_prefix_once(self, prefix: str, texts: Sequence[str], special: bool) -> list[Tokens]:
        [shared] = self._by_rust([prefix], special=False)
        rests = self._by_rust([text[len(prefix) :] for text in texts], special)
        added = self._rust.encode("a", add_special_tokens=special).special_tokens_mask
        start = added.index(0) if 0 in added else 0
        return [np.concatenate([rest[:start], shared, rest[start:]]) for rest in rests]

    def _by_rust(self, texts: Sequence[str], special: bool) -> list[Tokens]:
        """Tokenizes without the tokens' offsets, which take a third of the time."""
        encoded = self._rust.encode_batch_fast(texts, add_special_tokens=special)
        return [np.array(encoding.ids, np.int32) for encoding in encoded]

    def _by_transformers(self, texts: Sequence[str], special: bool) -> list[Tokens]:
        encoded = self._tokenizer(
            list(texts), add_special_tokens=special, return_attention_mask=False, verbose=False
        )
        return [np.array(ids, np.int32) for ids in encoded["input_ids"]]


def adds_first_space(tokenizer: Any) -> bool:
    """Tells whether a tokenizer puts a space before a text, and drops it when decoding."""
    tokens = tokenizer.encode("a b", add_special_tokens=False)
    whole, rest = tokenizer.decode(tokens), tokenizer.decode(tokens[1:])
    return whole == "a b" and rest == "b"


def _only_wraps_rust(tokenizer: Any) -> bool:
    """Tells whether a tokenizer's class leaves texts and ids as the Rust tokenizer has them."""
    methods = (getattr(type(tokenizer), name, None) for name in _ENCODING_METHODS)
    return hasattr(tokenizer, "backend_tokenizer") and all(
        method and method.__module__.startswith("transformers.tokenization_utils_")
        for method in methods
    )


def _cuts_after_words(rust: Any) -> bool:
    """Tells whether every step cuts between a letter and a space, and treats each side alone."""
    try:
        normalizers = _steps(rust.normalizer, "normalizers")
        *splits, last = _steps(rust.pre_tokenizer, "pretokenizers")
    except Exception:  # there is no pre-tokenizer, or a step is written in Python
        return False
    return (
        normalizers in ([], [{"type": "NFC"}])
        and last["type"] == "ByteLevel"
        and not last["add_prefix_space"]
        and all(step["type"] == "Digits" or step in _WORD_SPLITS for step in splits)
        and (last["use_regex"] or any(step in _WORD_SPLITS for step in splits))
        and not any(
            token.rstrip or token.single_word or re.search("[^ ] ", token.content)
            for token in rust.get_added_tokens_decoder().values()
        )
    )


def _steps(component: Any, sequence_key: str) -> list[dict[str, Any]]:
    if component is None:
        return []
    state = json.loads(component.__getstate__())
    return state.get(sequence_key, [state])
