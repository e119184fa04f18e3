"""Turns a dataset's row into a template's fields, and those into a sample."""

from collections.abc import Callable, Mapping
from typing import Any

from lighteval_batch.errors import InputError
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.task_config import Row

type Fields = Mapping[str, Any]
# A function of the row, whose None skips it, or each field's column.
type Adapter = Callable[[Row], Fields | None] | Mapping[str, str]
type PromptFunction = Callable[[Row, str], Doc | None]

# Each template's required fields, and its optional ones besides `instruction`.
FIELDS: dict[str, tuple[list[str], list[str]]] = {
    "mcq": (["question", "choices", "gold_idx"], ["context"]),
    "qa": (["question", "choices"], ["context"]),
    "boolq": (["question", "answer"], ["context"]),
    "nli": (["premise", "hypothesis", "gold_idx"], []),
    "continuation": (["context", "continuations", "gold_idx"], []),
    "copa": (["context", "cause_effect", "continuations", "gold_idx"], []),
    "translation": (["source_text", "target_text"], ["gold_idx"]),
}


def prompt_function(
    template: str, adapter: Adapter, build: Callable[[Fields], Doc]
) -> PromptFunction:
    def prompt(row: Row, task_name: str = "") -> Doc | None:
        if isinstance(adapter, Mapping):
            fields: Fields | None = {field: row[name] for field, name in adapter.items()}
        else:
            fields = adapter(row)
        if fields is None:
            return None
        _check(template, fields)
        doc = build(fields)
        doc.task_name = task_name
        if fields.get("instruction") and not doc.query.startswith(fields["instruction"]):
            doc.instruction = fields["instruction"]
        return doc

    prompt.__name__ = prompt.__qualname__ = f"{template}_prompt"  # its name in the results
    return prompt


def _check(template: str, fields: Fields) -> None:
    for name in FIELDS[template][0]:
        if fields.get(name) is None:
            raise InputError(f"The template {template} needs a value for the field {name!r}.")
        if name in ("choices", "continuations") and isinstance(fields[name], str):
            raise InputError(f"The field {name!r} must be a list, not one text.")
