"""Jinja templates over a row, run in Jinja's sandbox."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, MutableMapping, Sized
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NoReturn, override

import jinja2
from jinja2 import nodes
from jinja2.filters import do_float, do_int, make_attrgetter
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from lighteval_batch.errors import InputError
from lighteval_batch.tasks.data.cells import (
    ListText,
    cell_text,
    filled,
    is_blank,
    is_null,
    parse_list,
    printable,
)
from lighteval_batch.tasks.task_config import Row

MAX_PROMPT_CHARACTERS = 10_000_000
MAX_NUMBER_BITS = 300_000
NO_GOLD = "Its gold is empty. Fill it in or remove the row."
ONE_EXPRESSION = re.compile(r"\{\{((?:(?!\}\}).)*)\}\}\n?", re.DOTALL)
_INDEXED_FIELD = re.compile(r"\{\w*[.\[]")
FALSE_TEXTS = "false", "no", "0", "0.0"
_QUESTION_NAMES = "question", "query", "problem", "prompt"
# Each of these calls str() on what it is given.
_TEXT_FILTERS = (
    *("capitalize", "center", "e", "escape", "forceescape", "format", "lower", "replace", "safe"),
    *("striptags", "title", "trim", "upper", "urlize", "wordcount"),
)

type Path = tuple[Any, ...]  # a name, and the keys that lead into its cell


def column(row: Row, name: str) -> Any:
    """Returns a row's cell by its column's name.

    A header may differ from the name in case, or have spaces for its underscores.
    """
    if name in row:
        return row[name]
    matches = [header for header in row if _folded(header) == _folded(name)]
    if len(matches) != 1:
        raise KeyError(name)
    return row[matches[0]]


def choice_texts(cells: list[Any]) -> list[str | None]:
    return [None if is_blank(cell) else cell_text(cell) for cell in cells]


def _holds(cell: Any, key: Any) -> bool:
    if isinstance(cell, list):
        return isinstance(key, int) and -len(cell) <= key < len(cell)
    return isinstance(cell, dict) and key in cell


@functools.lru_cache(maxsize=1024)
def _folded(header: str) -> str:
    return re.sub(r"[\s_-]+", "_", header.strip()).casefold()


def _strict(convert: Callable[..., Any]) -> Callable[..., Any]:
    """Makes Jinja's `int` or `float` refuse what is no number, since their 0 is a valid gold."""

    def strict(value: Any, default: Any = None, *others: Any, **named: Any) -> Any:
        number = convert(value, default, *others, **named)
        if number is None:
            raise InputError(f"A template needs a number, and the cell is {str(value)[:60]!r}.")
        return number

    return strict


def _gap_handlers(tree: nodes.Template) -> Iterator[nodes.Node]:
    """Yields the parts in which a template may have its own way with an empty cell."""
    for node in tree.find_all(nodes.Node):
        match node:
            case nodes.If() | nodes.CondExpr():
                yield node.test
            case nodes.Or() | nodes.Test() | nodes.Compare():
                yield node
            case nodes.Filter(name="default" | "d" | "select" | "reject"):
                yield node
            case nodes.Filter(name="int" | "float") if node.args or node.kwargs:
                yield node


def _path(node: nodes.Node) -> Path | None:
    match node:
        case nodes.Name(name=name):
            return (name,)
        case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=key)):
            return (*start, key) if (start := _path(node.node)) else None
    return None


def _paths(node: nodes.Node) -> set[Path]:
    if path := _path(node):
        return {path}
    return {path for child in node.iter_child_nodes() for path in _paths(child)}


def _only_tested(tree: nodes.Template) -> set[Path]:
    """Returns the cells of which a template asks only whether they are true."""
    tests = [node.test for node in tree.find_all(nodes.If)]
    tests += [node.test for node in tree.find_all(nodes.CondExpr)]
    bare = [test.node if isinstance(test, nodes.Not) else test for test in tests]
    names = Counter(node.name for node in tree.find_all(nodes.Name))
    return {path for path in map(_path, bare) if path and names[path[0]] == 1}


def _checked(function: Callable[..., Any], check: Callable[[Any], Any]) -> Callable[..., Any]:
    start = int(hasattr(function, "jinja_pass_arg"))

    @functools.wraps(function)
    def checked(*given: Any, **named: Any) -> Any:
        for argument in given[start:]:
            check(argument)
        return function(*given, **named)

    return checked


class _Unparsed(ListText):
    """A cell spelt like a list, which refuses to give its characters as if they were items."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise InputError(f"The cell {self[:60]} is text. Add '| parse_list' to use it as a list.")

    __iter__ = index = _refuse

    @override
    def __getitem__(self, key: Any) -> str:
        return super().__getitem__(key) if isinstance(key, slice) else self._refuse()


def _check_size(operator: str, left: Any, right: Any) -> None:
    """Refuses a `*` or `**` whose result would be huge, before it is computed."""
    if isinstance(left, int) and isinstance(right, int):
        bits = left.bit_length()
        bits = bits * right if operator == "**" else bits + right.bit_length()
        if bits > MAX_NUMBER_BITS:
            raise InputError(
                f"A template's '{operator}' makes a number past the limit of "
                f"{MAX_NUMBER_BITS:,} bits."
            )
    items, times = (right, left) if isinstance(left, int) else (left, right)
    is_repeated = operator == "*" and isinstance(items, Sized) and isinstance(times, int)
    if is_repeated and len(items) * times > MAX_PROMPT_CHARACTERS:
        raise InputError(
            f"A template's '*' makes a text or list past the limit of {MAX_PROMPT_CHARACTERS:,} "
            "characters or items."
        )


class _CellEnvironment(ImmutableSandboxedEnvironment):
    """Jinja's sandbox, made to refuse a null as "None" and a list in Python's notation."""

    intercepted_binops = frozenset({"*", "**", "%"})

    def __init__(self) -> None:
        super().__init__(
            undefined=jinja2.StrictUndefined, keep_trailing_newline=True, finalize=cell_text
        )
        del self.globals["lipsum"]
        self.filters |= {name: _checked(self.filters[name], printable) for name in _TEXT_FILTERS}
        join = self.filters["join"]

        @jinja2.pass_eval_context
        def checked_join(context: Any, value: Any, d: str = "", attribute: Any = None) -> Any:
            items = map(make_attrgetter(self, attribute), filled(value))
            return join(context, map(printable, items), d)

        self.filters |= {
            "int": _strict(do_int),
            "float": _strict(do_float),
            "string": _checked(self.filters["string"], filled),
            "join": checked_join,
            "parse_list": parse_list,
            "_printable": printable,
        }

    def compile_tree(self, tree: nodes.Template) -> jinja2.Template:
        """Compiles a parsed template, with a check on the operands of `~`, which has no hook."""
        for joined in list(tree.find_all(nodes.Concat)):
            joined.nodes = [
                nodes.Filter(part, "_printable", [], [], None, None) for part in joined.nodes
            ]
        return self.from_string(tree.set_lineno(1).set_environment(self))  # type: ignore[arg-type]

    @override
    def make_globals(self, d: MutableMapping[str, Any] | None) -> dict[str, Any]:
        """Gives a plain dict: Jinja copies the globals for each row, and a ChainMap is slow."""
        return {**self.globals, **(d or {})}

    @override
    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator != "%":
            _check_size(operator, left, right)
        elif isinstance(left, str) and "%(" not in left:
            for value in right if isinstance(right, tuple) else [right]:
                printable(value)
        return super().call_binop(context, operator, left, right)

    @override
    def call(self, context: Context, function: Any, /, *given: Any, **named: Any) -> Any:
        result = super().call(context, function, *given, **named)
        text = getattr(getattr(function, "__wrapped__", function), "__self__", None)
        if isinstance(text, str) and function.__name__ == "format":
            check = filled if _INDEXED_FIELD.search(text) else printable
            for value in *given, *(v for key, v in named.items() if not key.endswith("_vars")):
                check(value)
        return result


JINJA = _CellEnvironment()


@dataclass(frozen=True)
class _Compiled:
    template: jinja2.Template
    expression: Any  # if the template is only one
    paths: set[Path]
    optional: set[Path]  # those that may be empty
    tested: set[Path]
    filters: set[str]
    is_bare: bool


@functools.lru_cache(maxsize=256)  # the tasks of a family share most of their templates
def _compile(source: str) -> _Compiled:
    tree, only = JINJA.parse(source), ONE_EXPRESSION.fullmatch(source)
    filters = {node.name for node in tree.find_all(nodes.Filter)}
    computes = any(tree.find_all((nodes.Call, nodes.Sub, nodes.Add)))
    return _Compiled(
        paths=_paths(tree),
        optional={path for handler in _gap_handlers(tree) for path in _paths(handler)},
        tested=_only_tested(tree),
        filters=filters,
        is_bare=not (filters & {"int", "map"} or computes),
        template=JINJA.compile_tree(tree),  # last, since it rewrites the tree
        expression=only and compile_expression(parse_expression(source)),
    )


def parse_expression(source: str) -> nodes.Expr:
    """Parses a template that is one `{{ … }}`."""
    return next(JINJA.parse(source).find_all(nodes.Output)).nodes[0]


def compile_expression(value: nodes.Expr) -> Callable[[Row], Any]:
    """Compiles an expression into a function that gives its value."""
    if isinstance(value, nodes.Name):  # most are, and Jinja takes a hundred times as long
        return itemgetter(value.name)
    template = JINJA.compile_tree(
        nodes.Template([nodes.Assign(nodes.Name("result", "store"), value)])
    )
    return lambda cells: vars(template.make_module(cells))["result"]


class RowTemplate:
    """A Jinja template over a row's cells, whose result is read as a text, a gold or choices."""

    def __init__(self, source: str, *, may_be_literal: bool = False) -> None:
        self._source, self._may_be_literal = source, may_be_literal
        try:
            compiled = _compile(source)
        except jinja2.TemplateSyntaxError as error:
            raise InputError(f"The template {source!r} is not valid Jinja: {error}") from error
        except (RecursionError, SyntaxError) as error:
            raise InputError(f"The template {source[:60]!r} is nested too deeply.") from error
        self._template, self._expression = compiled.template, compiled.expression
        self._optional, self._expects_gaps = compiled.optional, bool(compiled.optional)
        self._tested = compiled.tested
        self._names = {path[0] for path in compiled.paths}
        self._is_nested = any(len(path) > 1 for path in compiled.paths)
        self.paths, self.filters = compiled.paths, compiled.filters
        self.is_bare = compiled.is_bare  # it passes a number on, and does not compute one

    def text(self, row: Row) -> str:
        return self._evaluate(self._template.render, row)

    def value(self, row: Row) -> Any:
        """Evaluates it on a row. A template that is one expression keeps that type."""
        return self._evaluate(self._expression or self._template.render, row)

    def gold(self, row: Row) -> Any:
        """Returns the gold. An empty cell is refused, whatever text or filter is around it."""
        if self._is_empty(row):
            raise InputError(NO_GOLD)
        if self._tested or self.filters == {"int"}:
            self._check_gold_cells(self._read(row))
        return self.value(row)

    def _check_gold_cells(self, cells: dict[Path, Any]) -> None:
        for path, cell in cells.items():
            if path in self._tested and isinstance(cell, str) and cell.lower() in FALSE_TEXTS:
                raise InputError(
                    f"Its cell {cell!r} is text, which a template takes for true. Compare it, as "
                    f'in "{path[-1]} != {cell!r}".'
                )
            if self.filters == {"int"} and re.fullmatch(r"\d*\.\d*[1-9]\d*", str(cell)):
                raise InputError(f"Its gold needs a whole number, and the cell is {cell}.")

    def question(self, row: Row, choices: list["RowTemplate"]) -> str:
        """Returns the prompt's text, which must ask something beside listing the choices."""
        text = self.text(row)
        if "[{'role': " in text and "string" not in self.filters:
            raise InputError(
                "Its prompt would hold a list of messages in Python's notation, as pandas writes "
                "it to a CSV. Save the data as JSONL, or add '| string' to keep it."
            )
        if any(map(is_blank, self.cells_read(row))):
            self._check_asks(self._read(row), choices)
        return text

    def _check_asks(self, cells: dict[Path, Any], choices: list["RowTemplate"]) -> None:
        listed = {path[0] for choice in choices for path in choice.paths}
        named = {p: c for p, c in cells.items() if _folded(str(p[-1])) in _QUESTION_NAMES}
        asking = named or {p: c for p, c in cells.items() if p[0] not in listed}
        if asking and all(map(is_blank, asking.values())) and self._optional.isdisjoint(asking):
            name = min(".".join(map(str, path)) for path in asking)
            raise InputError(
                f"Its question is empty. Fill in {name!r} or remove the row. If it may be empty, "
                f"write '{{{{ {name} or \"\" }}}}'."
            )

    def choice(self, row: Row) -> str | None:
        """Returns one choice's text, or None if its cells are empty, whatever is around them."""
        if self._is_empty(row):
            return None
        text = self.text(row)
        return text if text.strip() or not self._names else None

    def choices(self, row: Row) -> list[str | None]:
        """Returns the choices of a template that gives a list of them, or one."""
        if self._is_empty(row):
            return [None]
        value = self.value(row)
        if not self._names and isinstance(value, str):
            return [value]
        if isinstance(value, ListText) and not self._may_be_literal:
            value = parse_list(value)
        return choice_texts(value if isinstance(value, list) else [value])

    def cells_read(self, row: Row) -> list[Any]:
        return list((self._read(row) if self._is_nested else self._cells(row)).values())

    def _is_empty(self, row: Row) -> bool:
        cells = self.cells_read(row)
        return bool(cells) and all(map(is_blank, cells)) and not self._expects_gaps

    def _read(self, row: Row) -> dict[Path, Any]:
        cells, found = self._cells(row), {}
        for path in (path for path in self.paths if path[0] in cells):
            cell, depth = cells[path[0]], 1
            while depth < len(path) and _holds(cell, path[depth]):  # a method's name ends it
                cell, depth = cell[path[depth]], depth + 1
            found[path[:depth]] = cell
        return found

    def _cells(self, row: Row) -> Row:
        cells = {}
        for name in self._names:
            try:
                cell = column(row, name)
                cells[name] = _Unparsed(cell) if isinstance(cell, ListText) else cell
            except KeyError:  # an error only if used: it may be tested for
                continue
        return cells

    def _evaluate(self, function: Any, row: Row) -> Any:
        if not (self._names or self._may_be_literal) and _folded(self._source) in map(_folded, row):
            raise InputError(
                f"{self._source!r} is a column. Write it as '{{{{ {self._source} }}}}'."
            )
        cells = self._cells(row)
        nulls = [name for name, cell in cells.items() if is_null(cell)]
        if nulls and not self._expects_gaps:  # a filter would make the text "None" of it
            raise InputError(f"Its cell {min(nulls)!r} is null. Fill it in or remove the row.")
        try:
            value = function(cells)
            return str(value) if isinstance(value, jinja2.Undefined) else value
        except jinja2.UndefinedError as error:
            for name in self._names - cells.keys():
                if repr(name) in str(error):
                    raise KeyError(name) from error
            raise
