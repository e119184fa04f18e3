"""Jinja templates over a row, run in Jinja's sandbox."""

import json
import re
from decimal import Decimal
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from lighteval_batch.errors import InputError
from lighteval_batch.tasks.task_config import Row

_ONE_EXPRESSION = re.compile(r"\{\{((?:(?!\}\}).)*)\}\}\n?", re.DOTALL)


def cell_text(value: Any) -> str:
    if value is None:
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


_JINJA = ImmutableSandboxedEnvironment(
    undefined=jinja2.StrictUndefined, keep_trailing_newline=True, finalize=cell_text
)


class RowTemplate:
    def __init__(self, source: str, *, may_be_literal: bool = False) -> None:
        self._source, self._may_be_literal = source, may_be_literal
        try:
            self._template = _JINJA.from_string(source)
            self._names = {node.name for node in _JINJA.parse(source).find_all(nodes.Name)}
            only = _ONE_EXPRESSION.fullmatch(source)
            self._expression = only and _JINJA.compile_expression(only[1].strip("-"), False)
        except jinja2.TemplateSyntaxError as error:
            raise InputError(f"The template {source!r} is not valid Jinja: {error}") from error

    def text(self, row: Row) -> str:
        return self._evaluate(self._template.render, row)

    def value(self, row: Row) -> Any:
        """A template that is one expression keeps that expression's type."""
        return self._evaluate(self._expression or self._template.render, row)

    def _evaluate(self, function: Any, row: Row) -> Any:
        if not (self._names or self._may_be_literal) and _folded(self._source) in map(_folded, row):
            raise InputError(
                f"{self._source!r} is a column. Write it as '{{{{ {self._source} }}}}'."
            )
        cells, missing = {}, []
        for name in self._names:
            try:
                cells[name] = column(row, name)
            except KeyError:
                missing.append(name)  # an error only if used: the template may test for it
        try:
            value = function(cells)
            return str(value) if isinstance(value, jinja2.Undefined) else value
        except jinja2.UndefinedError as error:
            for name in missing:
                if repr(name) in str(error):
                    raise KeyError(name) from error
            raise
