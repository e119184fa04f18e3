"""YAML without guessed types: `0123456`, `no` and `2:30:00` stay as they were typed."""

from pathlib import Path
from typing import Any

import yaml

from lighteval_batch.config.text import MAX_DEPTH, Text, read_text
from lighteval_batch.errors import InputError

MAX_VALUES = 100_000


def load_yaml(path: Path, named_by: object = None) -> Any:
    return parse_yaml(read_text(path, named_by), str(path), path.absolute().parent)


def dump_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True)


def parse_yaml(source: str, name: str, base: Path) -> Any:
    try:
        _check_depth(source, name)
        root = yaml.compose(source, Loader=yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = " ".join(filter(None, [error.context, error.problem]))
        raise InputError(f"{name}, line {line}: Not valid YAML: {problem}.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{name}: Not valid YAML: {error}") from error
    return _Converter(name, base).convert(root, 0) if root else None


def _check_depth(source: str, name: str) -> None:
    """libyaml composes by recursion, so very deep nesting would crash the interpreter."""
    depth = 0
    for event in yaml.parse(source, Loader=yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise InputError(f"{name} is nested deeper than the limit of {MAX_DEPTH} levels.")


class _Converter:
    def __init__(self, name: str, base: Path) -> None:
        self._name, self._base, self._values = name, base, 0

    def convert(self, node: yaml.Node, depth: int) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(
                f"{self._name} expands past the limit of {MAX_VALUES:,} values "
                f"or {MAX_DEPTH} levels."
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
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key, value = self.convert(key_node, depth + 1), self.convert(value_node, depth + 1)
            if not isinstance(key, str):
                raise InputError(
                    f"{self._where(key_node)}: A key must be text. "
                    "Put quotes around a value that starts with '{{'."
                )
            if key in own:
                raise InputError(f"{self._where(key_node)}: The key {key!r} is repeated.")
            if key != "<<":
                own[key] = value
                continue
            for parent in value if isinstance(value, list) else [value]:
                if not isinstance(parent, dict):
                    raise InputError(f"{self._where(key_node)}: '<<' needs a mapping.")
                inherited = parent | inherited
        return inherited | own

    def _where(self, node: yaml.Node) -> str:
        return f"{self._name}, line {node.start_mark.line + 1}"
