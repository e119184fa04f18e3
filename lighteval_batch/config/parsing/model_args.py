"""Model arguments in their three forms: `key=value,…`, a mapping, or lighteval's model YAML."""

import json
import re
from pathlib import Path
from typing import Any, NoReturn

from lighteval_batch.config.parsing.text import MAX_DEPTH, Text, absolute, base_of, located
from lighteval_batch.config.parsing.yaml_files import load_yaml
from lighteval_batch.errors import InputError

_EXAMPLE = "model_name=gpt2,dtype=float32,generation_parameters={temperature:0.7}"
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'""", re.DOTALL)
_FILE = re.compile(r"(?!\w+=)[^\0\ud800-\udfff]*\.ya?ml", re.IGNORECASE)
SURROGATE = re.compile(r"[\ud800-\udfff]")  # also what a command line's stray bytes become
_KEY = re.compile(r"[\w.-]+")
_SPACE = re.compile(r"\s*")
_TOP_VALUE = re.compile(r"[^,]*")
_INNER_VALUE = re.compile(r"[^,\]}]*")
# Keys of earlier lighteval releases, and what to write for each.
_REPLACED = {
    "pretrained": "model_name",
    "use_chat_template": "override_chat_template",
    "max_gen_toks": "generation_parameters.max_new_tokens",
    "max_generation_toks": "generation_parameters.max_new_tokens",
    "generation_size": "generation_parameters.max_new_tokens",
    "gpu_memory_utilisation": "gpu_memory_utilization",
}


def expand_model_args(model_args: Any) -> Any:
    """Returns the mapping that a `key=value,…` string or a model YAML's name stands for."""
    if isinstance(model_args, str) and _FILE.fullmatch(model_args):
        model_args = load_yaml(Path(absolute(model_args)), named_by=model_args)
    elif isinstance(model_args, str):
        model_args = parse_model_args(model_args)
    if isinstance(model_args, dict) and "model_parameters" in model_args:
        _check_sections(model_args)
        model_args = model_args["model_parameters"]
    for key in model_args if isinstance(model_args, dict) else ():
        if key in _REPLACED:
            raise InputError(located(key, f"Write {_REPLACED[key]!r} in place of {key!r}."))
        if key == "model" and isinstance(model_args[key], dict):
            message = "This is lighteval's older layout. Put the keys under 'model_parameters'."
            raise InputError(located(key, message))
    return model_args


def _check_sections(file: dict[str, Any]) -> None:
    """Refuses settings beside `model_parameters`.

    lighteval's example files have spare sections with nothing in them, which pass.
    """
    for key, section in file.items():
        values = section.values() if isinstance(section, dict) else [section]
        if key == "model_parameters" or all(value in (None, "", [], {}) for value in values):
            continue
        advice = (
            "Set num_samples in the task's entry."
            if key == "metric_options"
            else "lighteval ignores it. Remove it, or move its settings under model_parameters, "
            "and those for sampling under generation_parameters there."
        )
        raise InputError(located(key, f"{key!r} cannot stand beside model_parameters. {advice}"))


def parse_model_args(source: str) -> dict[str, Any]:
    return _Parser(source).pairs("", 0)


class _Parser:
    """A recursive parser of `key=value,…`, whose values may be quoted, lists or mappings."""

    def __init__(self, source: str) -> None:
        self._source, self._position = source, 0
        self._where = source.where if isinstance(source, Text) else "model_args"
        self._base = base_of(source)

    def pairs(self, closer: str, depth: int) -> dict[str, Any]:
        pairs: dict[str, Any] = {}
        while not self._closes(closer):
            key = self._quoted() or self._text(self._match(_KEY))
            if not key:
                self._fail("expected a key")
            if not (self._skip("=") or (closer and self._skip(":"))):
                self._fail("expected '=' after a key")
            if key in pairs:
                self._fail(f"the key {key!r} is repeated")
            pairs[key] = self._value(depth)
            self._end_item(closer)
        return pairs

    def _value(self, depth: int) -> Any:
        if depth > MAX_DEPTH:
            self._fail(f"nested deeper than the limit of {MAX_DEPTH} levels")
        if self._skip("{"):
            return self.pairs("}", depth + 1)
        if self._skip("["):
            items = []
            while not self._closes("]"):
                items.append(self._value(depth + 1))
                self._end_item("]")
            return items
        if (quoted := self._quoted()) is not None:
            return quoted
        bare = self._match(_INNER_VALUE if depth else _TOP_VALUE).strip()
        if not bare:
            self._fail("expected a value")
        return None if bare in ("null", "None") else self._text(bare)

    def _quoted(self) -> Text | None:
        if self._next() not in ('"', "'"):
            return None
        quoted = self._match(_QUOTED)
        if not quoted:
            self._fail("a quote is not closed")
        try:
            value = json.loads(quoted, strict=False) if quoted[0] == '"' else quoted[1:-1]
        except json.JSONDecodeError:
            self._fail("a backslash in double quotes must start a JSON escape")
        return self._text(value, quoted=True)

    def _closes(self, closer: str) -> bool:
        if closer and not self._next():
            self._fail(f"expected {closer!r}")
        return self._skip(closer) if closer else not self._next()

    def _end_item(self, closer: str) -> None:
        if not self._skip(",") and self._next() != closer:
            self._fail(f"expected ',' or {closer!r}" if closer else "expected ','")

    def _next(self) -> str:
        self._match(_SPACE)
        return self._source[self._position : self._position + 1]

    def _skip(self, character: str) -> bool:
        found = self._next() == character
        self._position += found
        return found

    def _match(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self._source, self._position)
        matched = match[0] if match else ""
        self._position += len(matched)
        return matched

    def _text(self, value: str, *, quoted: bool = False) -> Text:
        if SURROGATE.search(value):
            self._fail("it is not UTF-8 text, or holds half a surrogate pair")
        return Text.at(value, self._where, self._base, quoted=quoted)

    def _fail(self, problem: str) -> NoReturn:
        # The string itself is left out: it may hold a secret.
        message = (
            f"Malformed model_args at character {self._position + 1}: {problem}. "
            f"Write them like {_EXAMPLE}, with quotes around a value that holds a comma."
        )
        raise InputError(located(self._source, message))
