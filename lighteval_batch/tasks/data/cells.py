"""What a cell may hold, and the text that it stands for."""

import ast
import json
import math
import re
import unicodedata
import warnings
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, Self

import jinja2

from lighteval_batch.errors import InputError

_ITEM = r"""(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"|-?\d++(?:\.\d*+)?+)"""
_LIST = re.compile(rf"\[\s*+(?:{_ITEM}(?:(?:\s*+,\s*+|\s++){_ITEM})*+)?\s*+\]")  # NumPy: no commas
_DECIMAL = re.compile(r"-?\d+(\.\d+)?")


class TypedFloat(float):
    """A JSON number that prints as it was typed: 1.50, not 1.5."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = str(text)
        return number

    def __str__(self) -> str:
        return self.text


class ListText(str):
    """A table's cell that is spelt like a list. A table cannot say whether it is one."""


class DigitsText(str):
    """A table's cell of one or two digits. As a gold, it may be an index or a choice's text."""


def table_cell(text: str) -> str:
    """Marks a table's cell whose text leaves open what it stands for."""
    if len(text) < 3 and text.isdecimal():
        return DigitsText(text)
    return ListText(text) if is_list_text(text) else text


def without_loss(guesses: list[Any], texts: list[str]) -> list[Any]:
    """Returns a table's column in the type that was guessed for it, unless that loses text."""
    is_text = all(isinstance(guess, str | None) for guess in guesses)
    if is_text or any(re.fullmatch(r"\s*[-+]?0\d+\s*", text) for text in texts):
        return [text or None for text in texts]
    return [
        TypedFloat(text) if isinstance(guess, float) and _DECIMAL.fullmatch(text) else guess
        for guess, text in zip(guesses, texts, strict=True)
    ]


def is_list_text(value: Any) -> bool:
    return isinstance(value, str) and bool(_LIST.fullmatch(value.strip()))


def parse_list(value: Any) -> list[Any]:
    """Reads a list of texts or numbers, as pandas, NumPy or JSON writes it into one cell."""
    if isinstance(value, list):
        return value
    if not is_list_text(value):
        raise InputError(f"A template needs a list, and the cell is {str(value)[:60]!r}.")
    try:
        return json.loads(value, parse_float=TypedFloat)
    except ValueError:
        with warnings.catch_warnings(action="ignore"):  # of escapes such as LaTeX's \sqrt
            return [ast.literal_eval(item) for item in re.findall(_ITEM, value)]


def is_null(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))  # as pandas saves it


def is_blank(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else is_null(value)


def filled[T](value: T) -> T:
    """Returns a cell's value, and refuses a null."""
    if is_null(value):
        raise InputError("A cell that the task uses is null. Fill it in or remove the row.")
    return value


def printable[T](value: T) -> T:
    """Refuses what would be printed in Python's own notation."""
    if isinstance(filled(value), str | jinja2.Undefined) or _is_numbers(value):
        return value
    if callable(value):
        raise InputError("A template gives a function, not a cell. Check its column names.")
    if isinstance(value, Iterable):
        kind = {dict: "a mapping", bytes: "bytes"}.get(type(value), "a list")
        raise InputError(
            f"A template gives {kind} where text is needed. Pick a part, as in "
            "'{{ messages[-1].content }}', or add '| join(\", \")', '| tojson' or, for Python's "
            "notation, '| string'. Several golds or choices must be a list: add '| list'."
        )
    return value


def _is_numbers(value: Any) -> bool:
    """Tells whether it is a number or a list of them, which anyone writes as `[1, 2]`."""
    if isinstance(value, list):
        return all(map(_is_numbers, value))
    return isinstance(value, int | float) and not isinstance(value, bool) and not is_null(value)


def cell_text(value: Any) -> str:
    """Returns a cell as people would write it, and refuses what has no such text."""
    if type(value) is str:
        return value
    if isinstance(printable(value), float) and 1e-10 < abs(value) < 1e-4:
        return format(Decimal(str(value)), "f")  # as people write it, not 5e-05
    return json.dumps(value) if isinstance(value, bool) else str(value)


def labels_of(cell: Any) -> list[str]:
    """Returns the categories that a cell puts its row in: one, or one for each item of a list."""
    items = parse_list(cell) if isinstance(cell, list | ListText) else [cell]
    labels = (" ".join(cell_text(item).split()) for item in items if not is_blank(item))
    return list(dict.fromkeys(unicodedata.normalize("NFC", label) for label in labels)) or [""]
