"""The cells of an Excel sheet, as text."""

import io
import re
import warnings
from datetime import datetime, time
from decimal import Decimal
from typing import Any

import openpyxl

from lighteval_batch.errors import describe, some, suggestion

_DIGITS_FORMAT = re.compile(r"(0+)(?:\.(0+))?%?")


def sheet_records(content: bytes, name: str | None) -> list[tuple[int, list[str]]]:
    """Returns a sheet's rows that hold anything, each with its number."""
    sheet = _choose(_open(content, data_only=True), name)
    for row in _open(content, data_only=False)[sheet.title].iter_rows():
        for formula in (cell for cell in row if cell.data_type == "f"):
            saved = sheet[formula.coordinate]
            if saved.value is None and saved.data_type == "n":
                raise ValueError(
                    f"the formula in {formula.coordinate} has no saved result. "
                    "Open the file in a spreadsheet program and save it."
                )
    rows = [[_text(cell) for cell in row] for row in sheet.iter_rows()]
    for merged in sheet.merged_cells.ranges:  # such as one passage beside several questions
        first, *others = rows[merged.min_row - 1 : merged.max_row]
        for cells in others:
            cells[merged.min_col - 1] = first[merged.min_col - 1]
    return [(number, cells) for number, cells in enumerate(rows, 1) if "".join(cells).strip()]


def _open(content: bytes, *, data_only: bool) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it drops
            return openpyxl.load_workbook(io.BytesIO(content), data_only=data_only)
    except Exception as error:
        raise ValueError(f"it is not an Excel workbook ({describe(error)})") from error


def _choose(book: Any, name: str | None) -> Any:
    if name in book.sheetnames:
        return book[name]
    used = [
        sheet
        for sheet in book.worksheets
        if sheet.sheet_state == "visible" and any(any(row) for row in sheet.values)
    ]
    if name and name != "default":
        raise ValueError(f"it has no sheet {name!r}. {suggestion(name, book.sheetnames)}")
    if len(used) > 1:
        titles = some([sheet.title for sheet in used])
        raise ValueError(f"it has several sheets: {titles}. Name one as the task's subset.")
    return used[0] if used else book.worksheets[0]


def _text(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float():
            return _number_text(value, cell.number_format)
        case datetime() if value.time() == time():
            return value.date().isoformat()
    return str(value)


def _number_text(value: float, number_format: str) -> str:
    """Writes a number with the zeros and percent sign that the sheet shows, but never rounded."""
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")  # Excel's precision
    unit = "%" if number_format.endswith("%") else ""
    whole, _, fraction = format(abs(number).scaleb(2 if unit else 0), "f").partition(".")
    if zeros := _DIGITS_FORMAT.fullmatch(number_format):
        whole, fraction = whole.zfill(len(zeros[1])), fraction.ljust(len(zeros[2] or ""), "0")
    return ("-" if number < 0 else "") + whole + (f".{fraction}" if fraction else "") + unit
