"""What is done to a text before it is compared."""

import re
import string
from collections.abc import Callable, Sequence
from functools import lru_cache

type Normalizer = Callable[[str], str]

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_SPACE_MARKS = str.maketrans(dict.fromkeys(string.punctuation + "\u2018\u2019\u00b4", " "))
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
# In this order: each works on what the earlier ones leave.
_LATEX_SPELLINGS = {
    "\n": "",
    r"\!": "",
    "\\\\": "\\",
    "tfrac": "frac",
    "dfrac": "frac",
    **dict.fromkeys([r"\left", r"\right", r"^{\circ}", r"^\circ", r"\$", r"\%"], ""),
}


def as_number(text: str) -> str | None:
    try:
        return str(float(text))
    except ValueError:
        return None


def helm_normalizer(text: str) -> str:
    """Lowers the case, drops punctuation and articles, and writes numbers as floats."""
    return _by_word(text, keep_decimals=False)


def drop_normalizer(text: str) -> str:
    """Does what `helm_normalizer` does, but a number keeps its decimal point."""
    return _by_word(text, keep_decimals=True)


def squad_normalizer(text: str) -> str:
    return " ".join(_ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split())


def triviaqa_normalizer(text: str) -> str:
    """Does what `squad_normalizer` does, but punctuation parts words and does not join them."""
    return squad_normalizer(text.translate(_SPACE_MARKS))


def harness_triviaqa_normalizer(text: str) -> str:
    return text.lower().translate(_NO_PUNCTUATION)


def bigbench_normalizer(text: str) -> str:
    """Puts each sentence on a line, for ROUGE-Lsum."""
    return text.replace(" . ", ".\n")


def remove_braces(text: str) -> str:
    return text.removeprefix("{").removesuffix("}")


def remove_braces_and_strip(text: str) -> str:
    return remove_braces(text.strip())


def gsm8k_normalizer(text: str) -> str:
    found = re.search(r"#### (-?[0-9.,]+)", text)
    return found[1].replace(",", "") if found else "[invalid]"


def math_normalizer(text: str) -> str:
    """Returns the last box's content, as the MATH benchmark spells it (Hendrycks et al.)."""
    answer = _last_box(text)
    for old, new in _LATEX_SPELLINGS.items():
        answer = answer.replace(old, new)
    answer = answer.partition(r"\text{ ")[0]  # a unit
    answer = re.sub(r"(^|[ {])\.", r"\g<1>0.", answer)
    answer = re.sub(r"^[^=]{0,2}=(?=[^=]*$)", "", answer)
    answer = re.sub(r"\\sqrt([^{])", r"\\sqrt{\1}", answer).replace(" ", "")
    answer = re.sub(r"\\frac([^{])(?=\{)", r"\\frac{\1}", answer)
    answer = re.sub(r"\\frac([^{])(.)", r"\\frac{\1}{\2}", answer)
    answer = "1/2" if answer == "0.5" else answer
    return re.sub(r"^(0|-?[1-9]\d*)/(0|-?[1-9]\d*)$", r"\\frac{\1}{\2}", answer)


NORMALIZERS: dict[str, Normalizer] = {
    function.__name__: function
    for function in (
        helm_normalizer,
        drop_normalizer,
        harness_triviaqa_normalizer,
        bigbench_normalizer,
        remove_braces,
        remove_braces_and_strip,
        gsm8k_normalizer,
        math_normalizer,
    )
}


def _by_word(text: str, *, keep_decimals: bool) -> str:
    words = text.lower().replace("-", " ").split(" ")
    return " ".join(" ".join([_word(word, keep_decimals) for word in words]).split())


@lru_cache(maxsize=2**16)
def _word(word: str, keep_decimals: bool) -> str:
    if keep_decimals and (number := as_number(word)):
        return number
    bare = word.translate(_NO_PUNCTUATION)
    return as_number(bare) or _ARTICLE.sub(" ", bare)


def _last_box(text: str) -> str:
    _, box, rest = text.rpartition(r"\boxed")
    if box and rest.startswith("{"):
        depth = 0
        for brace in re.finditer("[{}]", rest):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                return rest[1 : brace.start()]
    return ""


def spell(*sentences: Sequence[str]) -> list[str]:
    """Writes each distinct word as one character, since strings are what compares fastest."""
    letters: dict[str, str] = {}
    return [
        "".join([letters.setdefault(word, chr(len(letters))) for word in sentence])
        for sentence in sentences
    ]
