"""Parses mathematical answers with math-verify and compares two, in limited processor time."""

import re
import signal
import unicodedata
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import product
from typing import Any

from lighteval_batch.metrics.extraction.final_answer import FinalMaths
from lighteval_batch.metrics.extraction.quantities import digits_and_base, without_unit

# math-verify's own limit counts the time on the clock, which a busy machine uses up.
_NEVER = 10**6
# A decimal may be rounded, but not by more than this share of the number.
RELATIVE_TOLERANCE = 1e-4
_TINY, _DIGITS = 0.01, 60

_EXPONENT = re.compile(r"(?<![\w.])(?:\d+(?:\.\d+)?|\.\d+)[eE][-+]?\d{1,3}(?!\w)")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(?:(?:,|,\\!|\{,\}|\\,| )\d{3})+(?:\.\d+)?")
# Forms that math-verify overlooks or misreads, and what it reads rightly in their place.
_RESPELT = [
    (re.compile(r"(?<![\w)])\u2013(?=\$?\d)"), "-"),
    (re.compile(r"(?:\\\$|(?<=-)\$|[€£¥₹])(?=\d)"), ""),
    (re.compile(r"(?<=[\u3000-\u9fff])(?=-?\d)|(?<=\d)(?=[\u3000-\u9fff])"), " "),
    (re.compile(r"(?i)answer"), "reply"),  # it ranks what follows this word above all later maths
]
_SYMBOLS = {
    "\N{DEGREE SIGN}": r"^\circ ",
    "\N{INFINITY}": r"\infty ",
    "\N{MIDDLE DOT}": r"\cdot ",
    "\N{LESS-THAN OR EQUAL TO}": r"\le ",
    "\N{GREATER-THAN OR EQUAL TO}": r"\ge ",
    "\N{ELEMENT OF}": r"\in ",
    "\N{UNION}": r"\cup ",
}
_RESPELT_IN_EXPRESSIONS: list[tuple[re.Pattern[str], Any]] = [
    (re.compile(r"(?:\s|~|\\[,;!])+"), " "),
    (re.compile(r"\\[Bb]igg?[lr]?(?![a-z])|(?<=\\\\)\[\d+(?:pt|mm|em)\]"), ""),
    (re.compile(r"\\(?:text)?color\{\w+\}"), ""),
    (re.compile(r"\\mathrm\{([ie])\}"), r"\1"),
    (re.compile(r"(?<=\w)\*\*(?=\w)"), "^"),
    (re.compile(r"(?<![\\a-z])inf(?:inity)?\b"), r"\\infty"),
    (re.compile(r"(?<=[)\]]) U (?=[(\[])"), r" \\cup "),
    (re.compile("[\u2070\u00b9\u00b2\u00b3\u2074-\u207b]+"), lambda up: f"^{{{_plain(up[0])}}}"),
    (re.compile("[\u2080-\u2089]+"), lambda down: f"_{{{_plain(down[0])}}}"),
    (re.compile("[\u00bc-\u00be\u2150-\u215e]"), lambda part: _as_fraction(part[0])),
    (re.compile("|".join(_SYMBOLS)), lambda symbol: _SYMBOLS[symbol[0]]),
    (re.compile(r"(\d+)\.(\d*)\\overline\{(\d+)\}"), lambda found: _repeating(*found.groups())),
    (re.compile(r"^0+(?=\d)"), ""),
    (re.compile(r"^(-?\d+) (\d+)/(\d+)$"), r"\1\\frac{\2}{\3}"),
    (re.compile(r"(?:\u221a|(?<!\\)sqrt)(?:\(([^()]*)\)|(\d+|\w))"), r"\\sqrt{\1\2}"),
    (re.compile(r"\u03c0|(?<![\\a-z])pi\b"), r"\\pi "),
    (re.compile(r"\u00d7|(?<=\d) x (?=\d)"), r"\\times "),
    (re.compile(r"\^(-\d+)"), r"^{\1}"),
    (re.compile(r"(?<=\d)(?:st|nd|rd|th)$"), ""),
]
# math-verify would drop it as a unit.
_LAST_LETTER = re.compile(r"(?<![\\a-zA-Z/])([a-z])$")


@dataclass(frozen=True)
class ExprExtractionConfig:
    """Asks for a number or plain arithmetic. An anchor is a commitment, such as "the answer is"."""

    try_extract_without_anchor: bool = True


@dataclass(frozen=True)
class LatexExtractionConfig:
    """Asks for a formula between LaTeX's delimiters."""

    try_extract_without_anchor: bool = True
    boxed_match_priority: int = 55  # without effect: the last commitment wins


type MathsTarget = ExprExtractionConfig | LatexExtractionConfig


@dataclass(frozen=True, eq=False)  # hashed by identity, which a matrix allows
class Found:
    """An answer as it was read: the parsed value, if any, then the text that it came from."""

    values: tuple[Any, ...] = ()
    timed_out: bool = False
    base: int | None = None  # of a numeral that names one; the values are then its digits

    @property
    def written(self) -> str | None:
        # Printing the parsed expression could take for ever.
        if not (self.values and isinstance(text := self.values[-1], str)):
            return None
        return f"{text}_{{{self.base}}}" if self.base else text


class _OutOfTime(BaseException):
    """Ends a parse or comparison.

    It is no `Exception`, which math-verify would call a wrong answer.
    """


@contextmanager
def _processor_limit(seconds: float) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise _OutOfTime

    previous = signal.signal(signal.SIGPROF, expire)
    signal.setitimer(signal.ITIMER_PROF, seconds, 0.1)  # again, if a library swallows it
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


@lru_cache(maxsize=1024)  # every metric of a sample reads the same answers
def parse(
    maths: FinalMaths, targets: tuple[MathsTarget, ...], fallback: str, mode: str, seconds: int
) -> Found:
    """Parses an answer: an expression whole, or in prose the last of the `targets`."""
    import math_verify

    text = without_exponents(maths.text)
    for form, plain in _RESPELT + (_RESPELT_IN_EXPRESSIONS if maths.is_expression else []):
        text = form.sub(plain, text)
    base = None
    if maths.is_expression:
        text, base = digits_and_base(text.strip())
        if base and text.isupper():  # its letters are digits, and no factors
            return Found((text,), base=base)
        text = _LAST_LETTER.sub(r"{\1}", without_unit(text, maths.gold, maths.question).strip())
        if "=" in text and not re.search(r"[(\[{]", text):  # then no comma parts a list
            text = re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", text)
        number = re.sub(r"[^-\d.]", "", text) if _GROUPED.fullmatch(text) else text
        text, targets = f"${number}$", (LatexExtractionConfig(),)
    configs = [
        getattr(math_verify, kind.__name__)()
        for kind in (LatexExtractionConfig, ExprExtractionConfig)
        if any(isinstance(target, kind) for target in targets)
    ]
    try:
        with _processor_limit(seconds):
            values = math_verify.parse(text, configs, fallback, mode, _NEVER)
            # 40% also answers a gold of 40, which the math-verify that lighteval pins denies.
            if percentage := re.fullmatch(r"\$(-?[\d.]+) ?\\?%\$", text):
                values[1:1] = math_verify.parse(percentage[1], parsing_timeout=_NEVER)[:1]
            return Found(tuple(values), base=base)
    except _OutOfTime:
        return Found(timed_out=True)


def _plain(raised: str) -> str:
    return unicodedata.normalize("NFKC", raised).replace("\N{MINUS SIGN}", "-")


def _as_fraction(character: str) -> str:
    return r"\frac{{{}}}{{{}}}".format(*_plain(character).split("\N{FRACTION SLASH}"))


def _repeating(whole: str, once: str, period: str) -> str:
    """Writes a decimal whose last digits repeat for ever, as a fraction."""
    numerator = int(whole + once + period) - int(whole + once)
    return rf"\frac{{{numerator}}}{{{'9' * len(period)}{'0' * len(once)}}}"


def without_exponents(text: str) -> str:
    """Writes out a number such as 5e-05, which math-verify reads as 5."""
    return _EXPONENT.sub(lambda number: format(Decimal(number[0]), "f"), text)


@lru_cache(maxsize=1024)
def equal(gold: Found, answer: Found, decimals: int, seconds: int) -> bool | None:
    """Returns whether an answer has the gold's value, or None if time ran out."""
    if gold is answer:
        return True
    if not answer.values or (gold.base and answer.base and gold.base != answer.base):
        return False
    try:
        with _processor_limit(seconds):
            return any(_same(*pair, decimals) for pair in product(gold.values, answer.values))
    except _OutOfTime:
        return None


def _same(gold: Any, answer: Any, decimals: int) -> bool:
    if isinstance(gold, str) or isinstance(answer, str):
        return isinstance(gold, str) and isinstance(answer, str) and gold == answer != ""
    from math_verify import verify
    from sympy import Interval, Union

    is_same = verify(gold, answer, decimals, timeout_seconds=_NEVER)
    if not is_same and isinstance(gold, Interval | Union):
        # It compares an inequality with intervals only this way round.
        is_same = verify(answer, gold, decimals, timeout_seconds=_NEVER)
    with suppress(Exception):  # sympy raises all kinds of errors for what it cannot evaluate
        if is_same:
            return _has_the_tiny_numbers(gold, answer)
        return bool(_differ_by_float_error(gold, answer))
    return is_same


def _has_the_tiny_numbers(gold: Any, answer: Any) -> bool:
    """Tells whether the answer has each of the gold's tiny numbers.

    math-verify rounds to a number of decimals, so to it all tiny numbers are equal.
    """
    given = list(_numbers(answer))
    tiny = (number for number in _numbers(gold) if abs(number) < _TINY)
    return not given or all(
        any(abs(other - number) <= RELATIVE_TOLERANCE * abs(number) for other in given)
        for number in tiny
    )


def _differ_by_float_error(*values: Any) -> bool:
    """Tells whether two numbers differ only by a float's rounding.

    6.022 times a large power of ten is no whole number as a float.
    """
    from sympy import Float

    if not all(getattr(value, "is_number", False) for value in values):
        return False
    if not any(value.has(Float) for value in values):
        return False
    first, second = (value.evalf(_DIGITS) for value in values)
    return first.is_Float and second.is_Float and abs(first - second) < 1e-14 * abs(first)


def _numbers(value: Any) -> Iterator[Any]:
    """Yields the values of the largest parts of an expression that are finite numbers."""
    if getattr(value, "is_number", False):
        if (number := value.doit().evalf(_DIGITS)).is_finite and abs(number).is_Number:
            yield number
    else:
        for part in value if getattr(value, "is_Matrix", False) else getattr(value, "args", ()):
            yield from _numbers(part)


def canonical(answer: Found, decimals: int, seconds: int) -> Hashable:
    """Returns a value that is the same for every spelling of a number, to count votes by."""
    value = answer.values[0]
    try:
        with _processor_limit(seconds):
            if not getattr(value, "is_number", False):
                return str(value)
            if (number := value.doit()).is_Integer:
                return int(number)
            size = float(number)
            return round(size, decimals) if abs(size) >= _TINY else float(f"{size:.4e}")
    except (Exception, _OutOfTime):
        return answer.written
