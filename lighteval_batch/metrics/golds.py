"""What kind of thing a gold is, told without a parser so that planning can ask of every row."""

import re
from decimal import Decimal
from functools import lru_cache
from typing import Literal

type Kind = Literal["letter", "number", "solution", "formula", "words"]

LATEX = re.compile(r"\\[a-z]{2}")
_EXPONENT = re.compile(r"(?<![\w.])(?:\d+(?:\.\d+)?|\.\d+)[eE][-+]?\d{1,3}(?!\w)")
_DIGITS = r"(?:(?:\d{1,3}(?:,\d{3})+|\d+)(?:[./]\d+)?|\.\d+)"
_NUMBER = re.compile(rf"-?\$?{_DIGITS}(?:%|\^\\circ|\.)?")
_QUANTITY = re.compile(rf"-?{_DIGITS} [a-z]+")
_SOLUTION = re.compile(r"\n|####|\\boxed|\\fbox|(?i:\banswer\b)")
_NOT_WORDS = re.compile(r"\\(?:text\w*|math\w+|mbox|begin|end)\{[^}]*\}|\\[a-zA-Z]+|\w+(?=\()")


@lru_cache(maxsize=1024)
def kind_of(gold: str) -> Kind:
    """A solution holds its answer somewhere. Any other gold is an answer as a whole."""
    gold = gold.strip()
    if re.fullmatch(r"[A-Z]\)?|\([A-Z]\)", gold):
        return "letter"
    if _NUMBER.fullmatch(without_exponents(gold)):
        return "number"
    if _SOLUTION.search(gold):
        return "solution"
    if _QUANTITY.fullmatch(gold) or is_formula(gold):
        return "formula"
    is_sentence_with_a_number = len(gold.split()) > 3 and len(re.findall(_DIGITS, gold)) == 1
    return "solution" if is_sentence_with_a_number else "words"


def holds_answer(gold: str) -> bool:
    """No model repeats a sentence exactly, and which of its numbers is meant is unknown."""
    if kind_of(gold) == "solution":
        return bool(re.search(r"[\d$\\]", gold))
    return kind_of(gold) != "words" or len(gold.split()) <= (3 if re.search(r"\d", gold) else 12)


def is_extracted(gold: str) -> bool:
    """Whether it is surely maths or a letter. `1,2,3` and `a-b` may be plain text."""
    marked = LATEX.search(gold) or re.search(r"#### *-?\$?\d", gold)
    return kind_of(gold) in ("letter", "number") or (kind_of(gold) != "words" and bool(marked))


def is_formula(text: str) -> bool:
    """A word would parse too, as a product that equals each of its anagrams."""
    if re.fullmatch(r"\$[^$]+\$", text):
        return True
    word = r"(?<![\d^_])[^\W\d_]{3}|\b[^\W\d_]{2} [\w\\]|^[^\W\d_]{2}$|^[A-Z]:\\"
    return bool(text) and not re.search(word, _NOT_WORDS.sub(r"\\", text))


def without_exponents(text: str) -> str:
    """math-verify reads 5e-05 as 5."""
    return _EXPONENT.sub(lambda number: format(Decimal(number[0]), "f"), text)


def leading_zeros(gold: str) -> int:
    """The decimals to add to a comparison, or a tiny gold would be rounded to 0."""
    tiny = re.fullmatch(r"-?0?\.(00+)[1-9]\d*", without_exponents(gold.strip()))
    return len(tiny[1]) if tiny else 0
