"""Finds the number, formula or letter that a text gives as its answer."""

import re
from dataclasses import dataclass
from functools import lru_cache
from string import ascii_uppercase
from typing import Any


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
    from math_verify.errors import TimeoutException

    configs = [
        getattr(math_verify, kind.__name__)(**vars(target))
        for kind in (LatexExtractionConfig, ExprExtractionConfig)
        for target in targets
        if isinstance(target, kind)
    ]
    try:
        return Found(tuple(math_verify.parse(text, configs, fallback, mode, seconds, True)))
    except TimeoutException:
        return Found(timed_out=True)
    except Exception as error:  # sympy raises anything on malformed input
        if "threaded environment" in str(error):
            raise
        return Found()


def find_label(text: str, labels: tuple[str, ...], *, anywhere: bool) -> Found:
    """The last label in the surest kind of place that has one."""
    for place in _places(labels)[: None if anywhere else -2]:
        if found := place.findall(text):
            return Found((found[-1],))
    return Found()


@lru_cache(maxsize=1024)
def find_any_letter(text: str, seconds: int) -> Found:
    """For a sample that does not list its choices, so that any capital may be one."""
    from math_verify import StringExtractionConfig, parse

    bare = re.sub(r"(?:[$(*]|\\boxed\{)+([A-Z])[$)*}]+", r" \1 ", text).strip()
    letters = StringExtractionConfig(tuple(ascii_uppercase), lowercase=False)
    return Found(tuple(parse(bare, [letters], parsing_timeout=seconds)))


@lru_cache
def _places(labels: tuple[str, ...]) -> list[re.Pattern[str]]:
    label = f"({'|'.join(map(re.escape, sorted(labels, key=len, reverse=True)))})"
    end = r"(?:[.,: ]|\s:|$)"
    alone = rf"(?:\*\*)?(?:\((?=\w+\))|(?!\w+\))){label}\)?(?:\*\*)?{end}"
    decorated = rf"(?:[$(*]|\\(?:boxed|text|textbf)\{{)*{label}(?![^\s$)*}}.,:])"
    sources = [
        rf"(?i:final answer is):?\s*\(?{label}\)?\.?\s?I hope",
        rf"(?i:final answer).{{0,100}}?\sis:?\s*{decorated}",
        rf"(?i:answer)\s?:(?:.{{0,50}}? )??{decorated}",
        rf"(?i:answer).{{0,50}}? {decorated}",
        f"^{alone}",
        rf"\n{alone}",
        f" {alone}",
        label,
    ]
    return [re.compile(source) for source in sources]
