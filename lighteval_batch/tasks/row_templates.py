"""Jinja templates over a row, run in Jinja's sandbox."""

import json
import math
import re
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.filters import do_float, do_int

from lighteval_batch.errors import InputError
from lighteval_batch.tasks.task_config import Row
from lighteval_batch.tasks.template_limits import MAX_CHARACTERS, BoundedEnvironment, budget

NO_GOLD = "Its gold is empty. Fill it in or remove the row."
_ONE_EXPRESSION = re.compile(r"\{\{((?:(?!\}\}).)*)\}\}\n?", re.DOTALL)


def _is_null(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))  # as pandas saves it


def cell_text(value: Any) -> str:
    if _is_null(value):
        raise InputError("A cell that the task uses is null. Fill it in or remove the row.")
    if callable(value) and not isinstance(value, jinja2.Undefined):
        raise InputError("A template gives a function, not a cell. Check its column names.")
    if isinstance(value, float) and 1e-10 < abs(value) < 1e-4:
        return format(Decimal(str(value)), "f")  # as people write it, not 5e-05
    return json.dumps(value) if isinstance(value, bool) else str(value)


def column(row: Row, name: str) -> Any:
    """A header may differ from the name in case, or have spaces for its underscores."""
    if name in row:
        return row[name]
    matches = [header for header in row if _folded(header) == _folded(name)]
    if len(matches) != 1:
        raise KeyError(name)
    return row[matches[0]]


def choice_index(gold: Any, choices: list[str]) -> int:
    if type(gold) is int:
        return gold
    text = cell_text(gold)
    for candidates, wanted in (choices, text), ([c.strip() for c in choices], text.strip()):
        if wanted in candidates:
            return candidates.index(wanted)
    raise InputError(
        f"Its gold {text!r} is none of its choices. If the text is an index, "
        "write the gold like '{{ answer | int }}'."
    )


def _folded(header: str) -> str:
    return re.sub(r"[\s_-]+", "_", header.strip()).casefold()


def _strict(convert: Callable[..., Any]) -> Callable[..., Any]:
    """Jinja's `int` and `float` give 0 for what is no number, and 0 is a valid gold."""

    def strict(value: Any, default: Any = None, *others: Any, **named: Any) -> Any:
        number = convert(value, default, *others, **named)
        if number is None:
            raise InputError(f"A template needs a number, and the cell is {str(value)[:60]!r}.")
        return number

    return strict


def _expects_gaps(tree: nodes.Template) -> bool:
    """Whether the template may have its own way with an empty cell."""
    if any(tree.find_all((nodes.If, nodes.CondExpr, nodes.Or, nodes.Test, nodes.Compare))):
        return True
    return any(
        f.name in ("default", "d", "select", "reject")
        or (f.name in ("int", "float") and (f.args or f.kwargs))
        for f in tree.find_all(nodes.Filter)
    )


_JINJA = BoundedEnvironment(
    {"int": _strict(do_int), "float": _strict(do_float)},
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    finalize=lambda value: cell_text(budget.pay(value)),
)


@lru_cache(maxsize=256)  # the tasks of a family share most of their templates
def _compiled(source: str) -> tuple[set[str], bool, jinja2.Template, Any]:
    tree = _JINJA.parse(source)
    names, expects_gaps = {node.name for node in tree.find_all(nodes.Name)}, _expects_gaps(tree)
    template, only = _JINJA.from_string(tree), _ONE_EXPRESSION.fullmatch(source)
    expression = only and _JINJA.compile_expression(only[1].strip("-"), False)
    return names, expects_gaps, template, expression


class RowTemplate:
    def __init__(self, source: str, *, may_be_literal: bool = False) -> None:
        self._source, self._may_be_literal = source, may_be_literal
        try:
            self._names, self._expects_gaps, self._template, self._expression = _compiled(source)
        except jinja2.TemplateSyntaxError as error:
            raise InputError(f"The template {source!r} is not valid Jinja: {error}") from error
        except (RecursionError, SyntaxError) as error:
            raise InputError(f"The template {source[:60]!r} is nested too deeply.") from error

    def text(self, row: Row) -> str:
        return self._evaluate(self._template.render, row)

    def value(self, row: Row) -> Any:
        """A template that is one expression keeps that expression's type."""
        return self._evaluate(self._expression or self._template.render, row)

    def gold(self, row: Row) -> Any:
        """Text around an empty cell, or a filter on it, would make it pass for a gold."""
        cells = self._cells(row).values()
        is_empty = all(_is_null(c) or (isinstance(c, str) and not c.strip()) for c in cells)
        if cells and is_empty and not self._expects_gaps:
            raise InputError(NO_GOLD)
        return self.value(row)

    def _cells(self, row: Row) -> Row:
        cells = {}
        for name in self._names:
            try:
                cells[name] = column(row, name)
            except KeyError:  # an error only if used: it may be tested for
                continue
        return cells

    def _evaluate(self, function: Any, row: Row) -> Any:
        if not (self._names or self._may_be_literal) and _folded(self._source) in map(_folded, row):
            raise InputError(
                f"{self._source!r} is a column. Write it as '{{{{ {self._source} }}}}'."
            )
        cells = self._cells(row)
        nulls = sorted(name for name, cell in cells.items() if _is_null(cell))
        if nulls and not self._expects_gaps:  # a filter would make the text "None" of it
            raise InputError(f"Its cell {nulls[0]!r} is null. Fill it in or remove the row.")
        budget.left = MAX_CHARACTERS
        try:
            value = function(cells)
            return str(value) if isinstance(value, jinja2.Undefined) else value
        except jinja2.UndefinedError as error:
            for name in self._names - cells.keys():
                if repr(name) in str(error):
                    raise KeyError(name) from error
            raise
