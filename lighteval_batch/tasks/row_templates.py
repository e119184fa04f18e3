"""Jinja templates over a row, run in Jinja's sandbox."""

import json
import re
from typing import Any

import jinja2
from jinja2 import meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from lighteval_batch.errors import InputError
from lighteval_batch.tasks.task_config import Row

_ONE_EXPRESSION = re.compile(r"\{\{((?:(?!\}\}).)*)\}\}\n?", re.DOTALL)


def cell_text(value: Any) -> str:
    if value is None:
        raise InputError("A cell that the task uses is null. Fill it in or remove the row.")
    return json.dumps(value) if isinstance(value, bool) else str(value)


def column(row: Row, name: str) -> Any:
    """A header may differ from the name in case, or have spaces for its underscores."""
    if name in row:
        return row[name]
    matches = [header for header in row if _folded(header) == _folded(name)]
    if len(matches) != 1:
        raise KeyError(name)
    return row[matches[0]]


def _folded(header: str) -> str:
    return re.sub(r"[\s_-]+", "_", header.strip()).casefold()


_JINJA = ImmutableSandboxedEnvironment(
    undefined=jinja2.StrictUndefined, keep_trailing_newline=True, finalize=cell_text
)


class RowTemplate:
    def __init__(self, source: str) -> None:
        try:
            self._template = _JINJA.from_string(source)
            self._names = meta.find_undeclared_variables(_JINJA.parse(source))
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
