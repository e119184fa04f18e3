"""Finds the number, formula or letter that a text gives as its answer, and compares two."""

import re
import time
from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from string import ascii_uppercase
from typing import Any

_FINAL = r"#### *+(?!\*\*\d+\.\*\*)\**-?\$?-?\d[\d,.]*"
_QUESTION = r"[#* ]{0,6}(?:(?:Q|Question|Problem)(?: \d+)?\**:|\[Question\])"
_CONCLUDED = r"(?i:answer)\**(?: is:?|:)[ *$(]{1,6}(?:-?\d[\d,.]*|[A-Z])|\\boxed\{[^\n]{1,200}\}"
_OBJECTION = r"[#* ]*Problem\**:(?![^?]*(?:\?|Solution:|Answer:))"
# A finished answer, after which the model has made up a question of its own.
_RUN_ON = re.compile(
    rf"{_FINAL}\**(?:%| [a-z]+)?"
    rf"(?= *\r?\n[^?#]*\?[^#]*{_FINAL}|(?: *\r?\n\s*+|(?<![.*]) ++){_QUESTION})"
    rf"|(?:{_CONCLUDED})[*$).]*+(?= *\r?\n\s*+(?!{_OBJECTION}){_QUESTION})"
)
# A number that math-verify overlooks: in Markdown, after a typeset minus, or as -$6 or \$6.
_DRESSED_NUMBER = re.compile(
    r"(?<!\S)(?P<mark>[*_`]{0,3})(?P<minus>[-\u2212\u2013])?(?:\\?\$)?"
    r"(?P<digits>\d+(?:[,.]\d+)*)(?P=mark)(?=[.,!]?\s*$|[.!]\s| *\r?\n)"
)
_STATED = re.compile(r"(?is:.*)(?:(?i:answer)\**(?: is\b:?|\s?:)|####)\**\s*(.+)")
_WRAPPED = re.compile(
    r"""\*\*([^*]+)\*\*|["'](.+)["']|\\(?:boxed|text|textbf)\{(.+)\}|\$([^$]+)\$"""
)


@dataclass(frozen=True)
class ExprExtractionConfig:
    """A number or plain arithmetic. An anchor is a phrase such as "the answer is"."""

    try_extract_without_anchor: bool = True


@dataclass(frozen=True)
class LatexExtractionConfig:
    try_extract_without_anchor: bool = True
    boxed_match_priority: int = 55  # the lowest wins; "the final answer is" has 50


@dataclass(frozen=True)
class IndicesExtractionConfig:
    """The label of one of the sample's choices."""

    prefix_for_extraction: str | tuple[str, ...] = "NativeLetters"  # Letters, Numbers, or labels
    try_extract_without_anchor: bool = False

    def labels(self, count: int) -> tuple[str, ...]:
        prefix = self.prefix_for_extraction
        if prefix == "Numbers":
            return tuple(str(number + 1) for number in range(count))
        return tuple(ascii_uppercase if isinstance(prefix, str) else prefix)[:count]


ExtractionTarget = ExprExtractionConfig | LatexExtractionConfig | IndicesExtractionConfig


@dataclass(frozen=True, eq=False)  # hashed by identity, which a matrix allows
class Found:
    values: tuple[Any, ...] = ()  # the parsed answer, then the text that it was parsed from
    timed_out: bool = False

    @property
    def written(self) -> str | None:
        # Printing the parsed expression could take for ever.
        return self.values[-1] if self.values and isinstance(self.values[-1], str) else None


@lru_cache(maxsize=1024)  # every metric of a sample reads the same answers
def find_maths(
    text: str, targets: tuple[ExtractionTarget, ...], fallback: str, mode: str, seconds: int
) -> Found:
    import math_verify

    configs = [
        getattr(math_verify, kind.__name__)(**vars(target))
        for kind in (LatexExtractionConfig, ExprExtractionConfig)
        for target in targets
        if isinstance(target, kind)
    ]
    start = time.monotonic()
    values = math_verify.parse(text, configs, fallback, mode, seconds)
    return Found(timed_out=True) if _is_late(start, seconds) else Found(tuple(values))


def find_label(text: str, labels: tuple[str, ...], *, anywhere: bool) -> Found:
    """The last label in the surest kind of place that has one."""
    for place in _places(labels)[: None if anywhere else -2]:
        if found := place.findall(text):
            return Found((found[-1],))
    return Found()


def without_run_on(text: str) -> str:
    run_on = _RUN_ON.search(text)
    return text[: run_on.end()] if run_on else text


def with_plain_numbers(text: str) -> str:
    """Only those that end a sentence, which leaves formulas as they are."""
    return _DRESSED_NUMBER.sub(lambda found: "-" * bool(found["minus"]) + found["digits"], text)


def find_statement(text: str) -> str:
    """The rest of the line after the last "answer is", else the whole text, undecorated."""
    stated = _STATED.match(text)
    text = (stated[1] if stated else text).strip().removesuffix(".")
    while wrapped := _WRAPPED.fullmatch(text):
        text = next(filter(None, wrapped.groups())).strip().removesuffix(".")
    return text


@lru_cache(maxsize=1024)
def equal(gold: Found, answer: Found, decimals: int, seconds: int) -> bool | None:
    from math_verify import verify

    if gold is answer:
        return True
    for pair in product(gold.values, answer.values):
        start = time.monotonic()
        if verify(*pair, decimals, timeout_seconds=seconds):
            return True
        if _is_late(start, seconds):
            return None
    return False


def _is_late(start: float, seconds: int) -> bool:
    """math-verify reports a time-out as it does a miss."""
    return 0 < seconds <= time.monotonic() - start


def canonical(value: Any, decimals: int) -> Hashable:
    if getattr(value, "is_Integer", False):
        return int(value)
    if getattr(value, "is_number", False):
        return round(float(value.doit()), decimals)
    return str(value)


@lru_cache
def _places(labels: tuple[str, ...]) -> list[re.Pattern[str]]:
    label = f"({'|'.join(map(re.escape, sorted(labels, key=len, reverse=True)))})"
    label = rf"(?!I(?:'| (?!is |because |and )[a-z])){label}"  # not the pronoun
    end = r"(?:[.,:;! ]|\s:|$)"
    alone = rf"(?:\*\*)?(?:\((?=\w+\))|(?!\w+\))){label}\)?(?:\*\*)?{end}"
    # Elsewhere than at a clause's end, a quoted or typeset capital is a title or a variable.
    last = r"""(?:[\[`"]|\\\()(?=\W*(?:\\\w+\{)?\w[^\w\s]* *(?:[.,;!\r\n]|$))"""
    opening = rf"(?:[$(*_]|{last}|\\(?:boxed|text|textbf|mathbf|mathrm)\{{)*"
    decorated = rf"""{opening}{label}(?=[\s$)*}}\]`".,:;!?\u3002]|\\\)|_+(?![\w{{])|$)"""
    sources = [
        rf"(?i:final answer is):?\s*\(?{label}\)?\.?\s?I hope",
        rf"(?i:final answer).{{0,100}}?\sis:?\s*{decorated}",
        rf"(?i:answer)\s?:(?:\**\s+(?=\W{{0,6}}\w[*$).]*(?:\n|$))|.{{0,50}}? )??{decorated}",
        rf"(?i:answer).{{0,50}}? {decorated}",
        rf"\\boxed\{{{decorated}",
        rf"^\s*{label}\)",
        f"^{alone}",
        rf"\n{alone}",
        f" {alone}",
        f"(?<![A-Za-z0-9]){label}(?![A-Za-z0-9])",
    ]
    return [re.compile(source) for source in sources]
