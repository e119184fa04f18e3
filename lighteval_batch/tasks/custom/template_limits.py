"""Jinja's sandbox, with a budget: it keeps a template from Python, but not from time or memory.

The budget is counted in characters and not in seconds, so every machine refuses the same rows.
"""

import functools
import re
import threading
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from typing import Any, override

from jinja2 import nodes
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from lighteval_batch.errors import InputError

MAX_CHARACTERS = 30_000_000
STEP = 100  # what an item of a list, a filter or a part of a loop's body counts as
CALL = 2000
_PADS = ("center", "ljust", "rjust", "zfill", "to_bytes")
_WIDENS_EACH = ("expandtabs", "indent", "tojson", "translate", "wordwrap")
_FORMAT_FIELD = re.compile(r"%[-+#*.\d]+|\{[^{}:]*:[^{}]*\{?")


class _Budget(threading.local):
    left = MAX_CHARACTERS

    def spend(self, characters: int) -> None:
        self.left -= max(characters, 0)
        if self.left < 0:
            raise InputError(
                f"A template loops or builds text past the limit of {MAX_CHARACTERS:,} "
                "characters for one row."
            )

    def pay(self, value: Any, times: int = 1) -> Any:
        """Item by item, since a list may hold one long text many times."""
        if isinstance(value, (str, bytes)):
            self.spend(len(value) * times)
        elif isinstance(value, int):
            self.spend(value.bit_length() * STEP * times)
        elif isinstance(value, list | tuple | dict):
            self.spend(len(value) * STEP * times)
            for item in value.items() if isinstance(value, dict) else value:
                self.pay(item, times)
        return value

    def turns(self, items: Iterable[Any], body: int) -> list[Any]:
        listed = list(items)
        self.spend(len(listed) * body)
        return listed


budget = _Budget()


def _size(value: Any) -> int:
    if isinstance(value, dict):
        return max(map(_size, value.values()), default=0)
    return abs(value) if isinstance(value, int) else len(value) if isinstance(value, str) else 0


def _growth(name: str, subject: Any, arguments: list[Any]) -> int:
    """The most that a function can add, for those whose result may dwarf their arguments."""
    width = max(map(_size, arguments), default=0)
    if name in _PADS:
        return width
    if name in ("batch", "slice", "round"):
        return width * STEP
    if name in _WIDENS_EACH:
        return width * len(str(subject))
    if name == "replace" and len(arguments) > 1:
        return str(subject).count(str(arguments[0])) * len(str(arguments[1]))
    if name == "join" and arguments and hasattr(subject, "__len__"):
        return len(subject) * len(str(arguments[0])) if hasattr(arguments[0], "__len__") else 0
    if name in ("format", "format_map") and isinstance(subject, str):
        fields = _FORMAT_FIELD.findall(subject)
        written = sum(int(digits[:12]) for field in fields for digits in re.findall(r"\d+", field))
        return written + width * sum("*" in field or field.endswith("{") for field in fields)
    return 0


def _listed(arguments: Iterable[Any]) -> list[Any]:
    """The length of what `map` gives is unknown until it has run."""
    return [list(item) if isinstance(item, Iterator) else item for item in arguments]


def _paying_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    start = int(hasattr(function, "jinja_pass_arg"))

    @functools.wraps(function)
    def paying(*given: Any, **named: Any) -> Any:
        arguments = _listed(given) if name == "join" else given
        subject, *others = arguments[start:]
        budget.spend(STEP + _growth(name, subject, [*others, *named.values()]))
        return budget.pay(function(*arguments, **named))

    return paying


class _Metered(NodeTransformer):
    """Makes loops, `~` and literal collections pay: the sandbox has no hook for them."""

    @override
    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            parts = [getattr(part, "data", "") for part in node.find_all(nodes.Node)]
            node.iter = _filtered(node.iter, "_turns", sum(STEP + len(part) for part in parts))
        elif isinstance(node, nodes.Concat):
            node.nodes = [_filtered(part, "_part") for part in node.nodes]
        elif isinstance(node, nodes.List | nodes.Dict | nodes.Tuple):
            return _filtered(node, "_pay") if getattr(node, "ctx", "load") == "load" else node
        return node


def _filtered(node: nodes.Node, name: str, *arguments: int) -> nodes.Filter:
    constants = [nodes.Const(argument) for argument in arguments]
    return nodes.Filter(node, name, constants, [], None, None, lineno=node.lineno)


class BoundedEnvironment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def __init__(self, filters: dict[str, Callable[..., Any]], **options: Any) -> None:
        # Not optimized, or constants would be computed once and never be paid for.
        super().__init__(optimized=False, **options)
        del self.globals["lipsum"]
        self.filters = {name: _paying_filter(name, f) for name, f in self.filters.items()}
        self.filters |= {"_pay": budget.pay, "_part": budget.pay, "_turns": budget.turns} | filters

    @override
    def make_globals(self, d: MutableMapping[str, Any] | None) -> dict[str, Any]:
        """Jinja copies them for each row, and its own ChainMap is slow to copy."""
        return {**self.globals, **(d or {})}

    @override
    def _generate(self, source: nodes.Template, *args: Any, **kwargs: Any) -> str:
        budget.left = MAX_CHARACTERS
        metered = _Metered().visit(source).set_environment(self)
        return super()._generate(metered, *args, **kwargs)

    @override
    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%":
            arguments = list(right) if isinstance(right, tuple) else [right]
            budget.spend(_growth("format", left, arguments))
        elif operator == "**" and isinstance(right, int):
            budget.pay(left, right)
        elif operator == "*" and isinstance(left, int) != isinstance(right, int):
            budget.pay(*((right, left) if isinstance(left, int) else (left, right)))
        return budget.pay(super().call_binop(context, operator, left, right))

    @override
    def call(self, context: Context, function: Any, /, *given: Any, **named: Any) -> Any:
        name = getattr(function, "__name__", "")
        subject = getattr(getattr(function, "__wrapped__", function), "__self__", None)
        # Jinja adds the variables of the enclosing loop and block to a call.
        arguments = [*given, *(value for key, value in named.items() if not key.endswith("_vars"))]
        if name == "join":  # the method has the filter's arguments the other way round
            given = tuple(_listed(given))
            subject, arguments = given[0], [subject]
        budget.spend(CALL + _growth(name, subject, arguments))
        result = super().call(context, function, *given, **named)
        budget.spend(len(result) * STEP if isinstance(result, range) else 0)
        return budget.pay(result)
