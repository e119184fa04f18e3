"""A YAML task's `filter`: a Jinja condition over a row.

A table's cells are text, so `level != 3` would hold in every row, and `not hard` in none. Such a
test is an error here.
"""

import re
from numbers import Number
from typing import Any

from jinja2 import nodes

from lighteval_batch.errors import InputError
from lighteval_batch.tasks.custom.row_templates import (
    FALSE_TEXTS,
    JINJA,
    ONE_EXPRESSION,
    RowTemplate,
    compile_expression,
    parse_expression,
)
from lighteval_batch.tasks.data.cells import ListText, is_blank, parse_list
from lighteval_batch.tasks.task_config import Row

_NUMBER = re.compile(r"\s*-?\d+(\.\d+)?\s*")
_ORDERS = "lt", "lteq", "gt", "gteq"


class RowFilter(RowTemplate):
    """Tells whether a row is kept. The `{{ }}` around its condition may be left out."""

    def __init__(self, condition: str) -> None:
        self.__name__ = condition = condition.strip()  # stands for the filter in the results
        source = condition if re.search(r"\{[{%]", condition) else "{{ " + condition + " }}"
        if not ONE_EXPRESSION.fullmatch(source):
            raise InputError(
                f"The filter {condition!r} must be one condition, such as "
                "\"{{ topic == 'maths' }}\"."
            )
        super().__init__(source)
        if not self.paths:
            raise InputError(f"The filter {condition!r} reads no column.")
        self._expression = compile_expression(_guarded(parse_expression(source)))
        self._expects_gaps = True

    def __call__(self, row: Row) -> bool:
        try:
            return self.value(row)
        except TypeError as error:
            raise InputError(
                f"Its filter fails: {error}. Say what stands for an empty cell, as in "
                "'level | int(0) > 2'."
            ) from error


def _guarded(condition: nodes.Expr) -> nodes.Expr:
    """Puts a check around each of a condition's comparisons and tests of truth."""
    match condition:
        case nodes.And() | nodes.Or():
            condition.left, condition.right = _guarded(condition.left), _guarded(condition.right)
            return condition
        case nodes.Not():
            return nodes.Not(_guarded(condition.node))
        case nodes.Compare():
            lefts = [condition.expr, *(operand.expr for operand in condition.ops)]
            for left, operand in zip(lefts, condition.ops, strict=False):
                operand.expr = _through("_comparable", operand.expr, nodes.Const(operand.op), left)
            return condition
    return _through("_is_true", condition)


def _through(check: str, value: nodes.Expr, *arguments: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(value, check, list(arguments), [], None, None)


def _is_true(value: Any) -> bool:
    if isinstance(value, str) and value.strip().lower() in FALSE_TEXTS:
        raise InputError(
            f"Its cell {value!r} is text, which a filter would take for true. Compare it, as in "
            f'"column != {value!r}".'
        )
    return not is_blank(value) and bool(parse_list(value) if isinstance(value, ListText) else value)


def _comparable(right: Any, operator: str, left: Any) -> Any:
    """Returns a comparison's right side, unless the outcome would rest on the sides' types."""
    others = [right]
    if operator in ("in", "notin"):
        right = parse_list(right) if isinstance(right, ListText) else right
        others = list(right) if isinstance(right, list | tuple) else []
    if others and all(_is_text_and_number(left, other) for other in others):
        raise InputError(
            f"Its filter compares {left!r} with {others[0]!r}, and only one of them is text. "
            "Add '| int' or '| float' to read a cell as a number, or put both in the form of text."
        )
    if operator in _ORDERS and all(
        isinstance(v, str) and _NUMBER.fullmatch(v) for v in (left, right)
    ):
        raise InputError(
            f"Its filter would order {left!r} and {right!r} as texts, where '10' is before '9'. "
            "Add '| int' or '| float' to a cell, and write a number without quotes."
        )
    return right


def _is_text_and_number(*pair: Any) -> bool:
    filled = [value for value in pair if not is_blank(value)]
    return all(any(isinstance(value, kind) for value in filled) for kind in (str, Number))


JINJA.filters |= {"_is_true": _is_true, "_comparable": _comparable}
