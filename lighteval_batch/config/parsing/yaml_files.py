"""YAML without guessed types: `0123456`, `no` and `2:30:00` stay as they were typed."""

import re
from pathlib import Path
from typing import Any

import yaml

from lighteval_batch.config.parsing.text import MAX_DEPTH, Text, read_text
from lighteval_batch.errors import InputError

MAX_VALUES = 100_000
MAX_CHARACTERS = 10_000_000
# YAML's own messages do not name these, and an editor does not show the first two.
_SLIPS = {
    "\t": "It has a tab. Indent with spaces.",
    "\xa0": "It has a no-break space. Type a plain one.",
    "```": "Remove the Markdown fence.",
}


def load_yaml(path: Path, named_by: object = None) -> Any:
    return parse_yaml(read_text(path, named_by), str(path), path.absolute().parent)


class _Dumper(yaml.CSafeDumper):
    """Quotes text that would be read back as a number or a boolean."""


_Dumper.add_implicit_resolver(
    "!typed", re.compile(r"(?i)(true|false|yes|no|on|off|-?[\d.]+(e[-+]?\d+)?)$"), None
)


def dump_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def parse_yaml(source: str, name: str, base: Path) -> Any:
    try:
        _check_size(source, name)
        root = yaml.compose(source, Loader=yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = " ".join(filter(None, [error.context, error.problem]))
        slip = _slip(source, line)
        raise InputError(f"{name}, line {line}: Not valid YAML: {problem}.{slip}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{name}: Not valid YAML: {error}") from error
    return _Converter(name, base).convert(root, 0) if root else None


def _slip(source: str, line: int) -> str:
    """Returns advice on a common slip at or just before this line, if there is one.

    A key's missing space is noticed only on the line after it.
    """
    lines = source.splitlines()
    for number in range(min(line, len(lines)), max(line - 2, 0), -1):
        for slip, advice in _SLIPS.items():
            if slip in lines[number - 1]:
                return f" See line {number}: {advice}"
    return ""


def _check_size(source: str, name: str) -> None:
    """Refuses YAML with too many values or levels, before it is built.

    libyaml composes by recursion, so very deep nesting would crash the interpreter.
    """
    depth = values = 0
    for event in yaml.parse(source, Loader=yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        values += isinstance(event, yaml.NodeEvent)
        if values > MAX_VALUES:
            raise InputError(f"{name} holds more than the limit of {MAX_VALUES:,} values.")
        if depth > MAX_DEPTH:
            raise InputError(f"{name} is nested deeper than the limit of {MAX_DEPTH} levels.")


class _Converter:
    """Turns YAML's nodes into plain values whose scalars are `Text`, within the size limits."""

    def __init__(self, name: str, base: Path) -> None:
        self._name, self._base, self._values, self._characters = name, base, 0, 0

    def convert(self, node: yaml.Node, depth: int) -> Any:
        self._values += 1
        self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS or depth > MAX_DEPTH:
            raise InputError(
                f"{self._name} expands past the limit of {MAX_VALUES:,} values, "
                f"{MAX_CHARACTERS:,} characters or {MAX_DEPTH} levels."
            )
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, depth + 1) for item in node.value]
        if node.tag.endswith(":null"):
            return None
        quoted = bool(getattr(node, "style", None))
        return Text.at(node.value, self._where(node), self._base, quoted=quoted)

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        written: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key, value = self.convert(key_node, depth + 1), self.convert(value_node, depth + 1)
            if not isinstance(key, str):
                raise InputError(
                    f"{self._where(key_node)}: A key must be text. "
                    "Put quotes around a value that starts with '{{'."
                )
            if key in written:
                raise InputError(f"{self._where(key_node)}: The key {key!r} is repeated.")
            if key != "<<":
                written[key] = value
                continue
            for parent in value if isinstance(value, list) else [value]:
                if not isinstance(parent, dict):
                    raise InputError(f"{self._where(key_node)}: '<<' needs a mapping.")
                inherited |= {k: v for k, v in parent.items() if k not in inherited}
        return inherited | written

    def _where(self, node: yaml.Node) -> str:
        return f"{self._name}, line {node.start_mark.line + 1}"
