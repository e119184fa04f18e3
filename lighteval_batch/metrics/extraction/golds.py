"""Reads a gold's answer and tells its kind, with no parser, so that planning can read every row."""

import re
from dataclasses import dataclass
from functools import lru_cache
from string import ascii_uppercase

from lighteval_batch.metrics.extraction.final_answer import FinalMaths, final_maths, undressed
from lighteval_batch.metrics.extraction.maths import without_exponents

_OPPOSITES = ("yes", "no"), ("true", "false"), ("valid", "invalid")
_LETTER = re.compile(r"([A-Z])\)?|\(([A-Z])\)")
_DIGITS = r"(?:(?:\d{1,3}(?:,\d{3})+|\d+)(?:[./]\d+)?|\.\d+)"
_NUMBER = re.compile(rf"-?\$?{_DIGITS}(?:%|\^\\circ|\.)?")
_QUANTITY = re.compile(rf"(-?{_DIGITS}) [a-z]+")
_SOLUTION = re.compile(r"\n|####|\\boxed|\\fbox|(?i:\banswer\b)")
_NOT_WORDS = re.compile(r"\\(?:text\w*|math\w+|mbox|begin|end)\{[^}]*\}|\\[a-zA-Z]+|\w+(?=\()")
_WORD = re.compile(r"(?<![\d^_])[^\W\d_]{3}|\b[^\W\d_]{2} [\w\\]|^[^\W\d_]{2}$|^[A-Z]:\\")


@dataclass(frozen=True)
class Label:
    """A gold that is one of a few labels: a choice's letter, or a word such as yes."""

    text: str
    among: tuple[str, ...]


type Gold = Label | FinalMaths | str  # a plain text is a few words


@lru_cache(maxsize=1024)
def read_gold(gold: str) -> Gold | None:
    """A worked solution holds its answer as a reply does. Any other gold is one as a whole."""
    gold = gold.strip()
    if not _SOLUTION.search(gold):
        answer = _whole(gold)
        if not (isinstance(answer, str) and _is_sentence_with_a_number(gold)):
            return answer
    found = final_maths(gold)
    return _whole(found.text) if found and found.is_expression else found


def is_readable(gold: str) -> bool:
    """No model repeats a sentence exactly, and which of its numbers is meant is unknown."""
    if isinstance(answer := read_gold(gold), str):
        return len(answer.split()) <= (3 if re.search(r"\d", answer) else 12)
    return answer is not None


def is_maths_or_letter(gold: str) -> bool:
    """Whether it surely is. `1,2,3` and `a-b` may be plain text."""
    gold = gold.strip()
    if _LETTER.fullmatch(gold) or _NUMBER.fullmatch(without_exponents(gold)):
        return True
    is_marked = re.search(r"\\[a-z]{2}|#### *-?\$?\d", gold)
    return bool(is_marked) and isinstance(read_gold(gold), FinalMaths | Label)


def _whole(answer: str) -> Gold:
    text = undressed(answer)
    if letter := _LETTER.fullmatch(text):
        return Label(letter[1] or letter[2], tuple(ascii_uppercase))
    for labels in _OPPOSITES:
        if text.lower() in labels:
            return Label(text.lower(), labels)
    if quantity := _QUANTITY.fullmatch(text):
        text = quantity[1]
    # A word would parse too, as a product that equals each of its anagrams.
    is_formula = re.search(r"\w", text) and not _WORD.search(_NOT_WORDS.sub(r"\\", text))
    if is_formula or re.fullmatch(r"\$[^$\\]+\$", answer):
        return FinalMaths(re.sub(r"\\?\$", "", text), is_expression=True)
    return text


def _is_sentence_with_a_number(text: str) -> bool:
    return len(text.split()) > 3 and len(re.findall(_DIGITS, text)) == 1
