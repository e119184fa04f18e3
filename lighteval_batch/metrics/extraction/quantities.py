"""How a number may be written besides its digits: in words, in a base, or with a unit."""

import re

_SMALL = """
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen
"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {word: value for value, word in enumerate(_SMALL.split())}
_VALUES |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_UNITS_DIGIT = "|".join(_SMALL.split()[1:10])
NUMBER_WORD = (
    rf"(?i:(?:{'|'.join(_TENS.split())})(?:[- ](?:{_UNITS_DIGIT}))?|{'|'.join(_SMALL.split())})\b"
)

_IN_A_BASE = re.compile(r"\(?(-?[\dA-F.]{2,}|\d)\)?_\{?(?:\\text\w*\{ ?)?(\d\d?|[a-z]+)\}*")
# A number or a closed form, then what may be its unit.
_MEASURE = re.compile(
    r"(?P<number>-?(?:[\d.,/{}^ ]|(?<=\{)-|\\(?:[dt]?frac|sqrt|pi|times))+?)"
    r"(?: (?P<apart>[A-Zmgsh](?:\^\{?[23]\}?)?|[a-z]+/[a-z]+(?:\^\{?\d\}?)?)"
    r"|(?P<attached>[mgshL](?:/[sh])?(?:\^\{?[23]\}?)?)| ?\^\\circ [CF]|\u00a2)"
)


def number_in(words: str) -> int:
    """Returns the value of a match of `NUMBER_WORD`."""
    return sum(_VALUES[word] for word in words.casefold().replace("-", " ").split())


def digits_and_base(expression: str) -> tuple[str, int | None]:
    """Splits `52_6` into its digits and its base. Anything else is whole, and has no base."""
    if found := _IN_A_BASE.fullmatch(expression):
        base = int(found[2]) if found[2].isdecimal() else _VALUES.get(found[2], 0)
        # In a smaller base a letter is no digit, so it is a variable with an index.
        if base > 10 or (base > 1 and not found[1].isupper()):
            return found[1], base
    return expression, None


def without_unit(expression: str, gold: str, question: str) -> str:
    """Drops a number's unit.

    `2m` is two metres, unless the gold or the question has a variable m.
    """
    if not (found := _MEASURE.fullmatch(expression)):
        return expression
    if len((unit := found["apart"] or found["attached"] or "").partition("^")[0]) != 1:
        return found["number"]
    letter = unit[0]
    is_asked_about = re.search(rf"(?<![\w'\u2019\\/.])(?<!\d ){letter}(?![\w'\u2019/])", question)
    is_measured = not is_asked_about and re.search(rf"\d ?{letter}", question)
    is_in_gold = re.search(rf"[\d}}]{letter}\b", gold) and not is_measured
    return expression if is_in_gold or (found["attached"] and is_asked_about) else found["number"]
