"""Reads a row's golds and finds the choices that they name."""

import re
from typing import Any

from lighteval_batch.errors import InputError
from lighteval_batch.samples import as_list
from lighteval_batch.tasks.custom.row_templates import NO_GOLD, RowTemplate
from lighteval_batch.tasks.data.cells import (
    DigitsText,
    ListText,
    cell_text,
    filled,
    is_blank,
    is_list_text,
    parse_list,
)
from lighteval_batch.tasks.task_config import Row

type Options = list[str | None]  # None for an empty cell, which still has its index and letter

_LETTER = re.compile(r"\(?([A-Za-z])[.)]?")
_FAILED_CELLS = "#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "nan"
_INDEX_OR_TEXT = (
    "Write the gold like '{{ answer | int }}' for an index from 0, '{{ answer - 1 }}' for one "
    "from 1, or '{{ answer | string }}' for a choice's text."
)
_LIST_OR_TEXT = (
    "is spelt like a list. Write the gold like '{{ answer | parse_list }}' for several golds, or "
    "'{{ answer | string }}' for that text."
)


class GoldReader:
    """Reads each row's golds. Some can be read in two ways until all rows are seen."""

    def __init__(self, templates: list[RowTemplate]) -> None:
        self._templates = templates
        self._is_bare = all(template.is_bare for template in templates)
        self._is_text = not all(
            template.is_bare and "string" not in template.filters for template in templates
        )
        self._seen: dict[str, str] = {}  # the first gold of each kind

    def values(self, row: Row, options: Options | None = None) -> list[Any]:
        golds: list[Any] = []
        for template in self._templates:
            value = template.gold(row)
            if value in _FAILED_CELLS and "string" not in template.filters:
                raise InputError(
                    f"Its gold is {value}, which a table holds in place of a value. Correct the "
                    "row, or write the gold like '{{ answer | string }}' if it is that text."
                )
            if is_list_text(value) and "string" not in template.filters:
                self._note_list(value, template.cells_read(row), options)
            else:
                self._seen.setdefault("no list", "")
            golds += as_list(filled(value))
        if not golds or any(map(is_blank, map(filled, golds))):
            raise InputError(NO_GOLD)
        return golds

    def indexes(self, row: Row, options: Options) -> list[int]:
        """Returns the golds' indexes among the options that are not empty."""
        if None in options and len(options) - options.count(None) < 2:
            raise InputError("It has fewer than two choices that are not empty. Fill them in.")
        indexes = [self._index(gold, options) for gold in self.values(row, options)]
        for index in indexes:
            if index not in range(len(options)):
                raise InputError(
                    f"It has no gold: its gold index is {index}, and it has {len(options)} "
                    f"choices. {_INDEX_OR_TEXT}"
                )
            if options[index] is None:
                raise InputError("Its gold is a choice that is empty. Fill it in.")
        return [index - options[:index].count(None) for index in indexes]

    def check_rows(self) -> None:
        """Raises InputError if the golds are still ambiguous, once every row has been read."""
        seen = self._seen
        if "index or text" in seen and not seen.keys() & {"index", "text", "letter"}:
            raise InputError(
                "In every row the gold is a number that is also one of the choices, as "
                f"{seen['index or text']} is. {_INDEX_OR_TEXT}"
            )
        if "letter" in seen and "text" in seen:
            raise InputError(
                f"The gold {seen['letter']} is none of its choices, so it would be a letter, but "
                f"the gold {seen['text']} is a choice's text. Correct the row, or if all golds "
                "are letters, write the gold like \"{{ 'ABCD'.index(answer) }}\"."
            )
        if "numbers" in seen and "no list" not in seen:
            raise InputError(f"Every gold, such as {seen['numbers']}, {_LIST_OR_TEXT}")

    def _note_list(self, gold: str, cells: list[Any], options: Options | None) -> None:
        is_choice = _text_index(gold, options or []) is not None
        if is_choice or not any(isinstance(cell, ListText) for cell in cells):
            return
        if options or any(isinstance(item, str) for item in parse_list(gold)):
            raise InputError(f"Its gold {gold[:60]} {_LIST_OR_TEXT}")
        self._seen.setdefault("numbers", gold[:60])  # beside other golds, an interval or a vector

    def _index(self, gold: Any, options: Options) -> int:
        if type(gold) is int:
            same = [n for n, option in enumerate(options) if _is_number(option, gold)]
            if not (same and self._is_bare):
                self._seen.setdefault("index", "")
            elif gold not in same:
                self._seen.setdefault("index or text", f"{gold} in {str(options)[:60]}")
            return gold
        text = cell_text(gold)
        by_text, by_letter = _text_index(text, options), _letter_index(text, options)
        index = by_letter if by_text is None else by_text
        if index is None:
            raise InputError(
                f"Its gold {text!r} is none of its choices, nor the letter of one. If the text is "
                "an index, write the gold like '{{ answer | int }}'."
            )
        is_also_index = (
            isinstance(gold, DigitsText) and int(text) < len(options) and not self._is_text
        )
        if is_also_index and int(text) != index:
            self._seen.setdefault("index or text", f"{text} in {str(options)[:60]}")
        elif by_text != by_letter and not is_also_index:
            self._seen.setdefault("letter" if by_text is None else "text", repr(text[:60]))
        return index


def _text_index(text: str, options: Options) -> int | None:
    if text not in options:
        text, options = text.strip(), [option and option.strip() for option in options]
    return options.index(text) if text in options else None


def _letter_index(text: str, options: Options) -> int | None:
    """Returns a letter's place in the alphabet, unless another choice is that very letter."""
    if not (letter := _letter(text)):
        return None
    index, letters = ord(letter) - ord("A"), [_letter(option or "") for option in options]
    fits = index < len(options) and (letters[index] == letter or letter not in letters)
    return index if fits else None


def _letter(text: str) -> str | None:
    match = _LETTER.fullmatch(text.strip())
    return match[1].upper() if match else None


def _is_number(option: str | None, number: int) -> bool:
    try:
        return float(option or "") == number
    except ValueError:
        return False
