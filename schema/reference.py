"""Turns the manifest's JSON Schema, on stdin, into docs/reference.md, on stdout."""

import json
import sys
from typing import Any, NamedTuple

type Schema = dict[str, Any]


class Section(NamedTuple):
    """The keys that all its models have, but for those that a wider section has shown."""

    heading: str
    models: tuple[str, ...]
    note: str = ""


ENGINES = "VLLMModelConfig", "SGLangModelConfig"
CLUSTERS = "SlurmExecutorConfig", "KubernetesExecutorConfig"
SECTIONS = (
    Section("## Top level", ("Manifest",)),
    Section("## Model entry", ("ModelEntry",), "An item of `models`, or the `judge`."),
    Section(
        "## Model arguments",
        ("TransformersModelConfig", *ENGINES, "EndpointModelConfig"),
        "The `model_args` of every [backend](backends.md). Its own table adds or replaces keys.",
    ),
    Section("### transformers", ("TransformersModelConfig",)),
    Section(
        "### vLLM and SGLang",
        ENGINES,
        "Any other key [goes to the engine](backends.md#vllm-and-sglang).",
    ),
    Section("### vLLM only", ("VLLMModelConfig",)),
    Section(
        "### Endpoint",
        ("EndpointModelConfig",),
        "`tp_size`, `dtype` and `subfolder` are the server's to set, and are refused. "
        "`device` and `batch_size` have no effect: `concurrency` limits the open requests. "
        "`add_special_tokens` and `skip_special_tokens` apply only with `tokenizer`.",
    ),
    Section(
        "## Generation settings",
        ("GenerationParameters", "TaskEntry", "SuiteMember"),
        "A task entry's come before those of `generation_parameters`, and those before the task's. "
        "One with no default is off.",
    ),
    Section(
        "### Generation parameters",
        ("GenerationParameters",),
        "A model's `generation_parameters` takes the settings above, and these.",
    ),
    Section(
        "## Task entry",
        ("TaskEntry", "SuiteMember"),
        "An item of `tasks`. It also takes the [generation settings](#generation-settings).",
    ),
    Section(
        "## Suite member",
        ("SuiteMember",),
        "An item of a [suite](suites.md). It also takes the keys of a [task entry](#task-entry).",
    ),
    Section("## Baseline", ("Baseline",), "The rules of [the gate](compare.md#the-gate)."),
    Section("## Stopping early", ("StopEarly",), "The keys of `stop_early`."),
    Section("## Model prices", ("ModelPrices", "Prices"), "Of `prices`, and of `prices.judge`."),
    Section("## Prices", ("Prices",), "`prices` also takes the [keys above](#model-prices)."),
    Section("## Executor", ("LocalExecutorConfig", *CLUSTERS), "`kind` decides the other keys."),
    Section("### Local", ("LocalExecutorConfig",)),
    Section("### Both clusters", CLUSTERS),
    Section(
        "### Slurm resources",
        ("SlurmResources", "SlurmExecutorConfig"),
        "In the executor they are the shards'. `plan` and `merge` each take their own.",
    ),
    Section("### Slurm", ("SlurmExecutorConfig",)),
    Section("### Kubernetes", ("KubernetesExecutorConfig",)),
)
OPENING = """\
<!-- Written by `make schema` from the docstrings in lighteval_batch/config/. Edit those. -->

# Manifest reference

Every key of [`schema/manifest.json`](../schema/manifest.json). [Manifest](manifest.md) explains how
they are written."""
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_IGNORED = "Accepted from lighteval"  # such keys come last
_TYPES = {"string": "text", "object": "mapping"}


def reference(schema: Schema) -> str:
    models = schema["$defs"] | {"Manifest": schema}
    blocks = [OPENING]
    shown: dict[str, Schema] = {name: {} for name in models}
    for section in SECTIONS:
        first = section.models[0]
        keys = {
            key: field
            for key, field in models[first]["properties"].items()
            if _is_shared(key, [models[name] for name in section.models])
            and shown[first].get(key) != field
        }
        for name in section.models:
            shown[name] |= keys
        required = models[first].get("required", ())
        ignored = [key for key in keys if keys[key].get("description", "").startswith(_IGNORED)]
        in_order = sorted(keys, key=lambda key: (key not in required, key in ignored))
        rows = [_row(key, keys[key], is_required=key in required) for key in in_order]
        table = ["| Key | Type | Default | Meaning |", "|---|---|---|---|", *rows]
        blocks += [section.heading, section.note, "\n".join(table)]
    if left_out := [name for name in models if shown[name] != models[name]["properties"]]:
        raise ValueError(f"SECTIONS leaves out keys of {', '.join(left_out)}.")
    return "\n\n".join(filter(None, blocks)) + "\n"


def _is_shared(key: str, models: list[Schema]) -> bool:
    """All have it, and it does not mean something else in all but the first."""
    first, *others = (model["properties"].get(key) for model in models)
    return not others or (all(others) and first in others)


def _row(key: str, field: Schema, *, is_required: bool) -> str:
    """A docstring's closing `Default: …` stands in place of the schema's default."""
    meaning, _, default = " ".join(field.get("description", "").split()).partition("Default: ")
    if not meaning:
        raise ValueError(f"The key {key!r} needs a docstring.")
    if not default and field.get("default") not in (None, "", [], {}):
        default = _literal(field["default"])
    cells = f"`{key}`", _type(field), "required" if is_required else default, meaning
    return "| " + " | ".join(c.strip().removesuffix(".").replace("|", r"\|") for c in cells) + " |"


def _type(field: Schema) -> str:
    if options := field.get("anyOf") or field.get("oneOf"):
        return " or ".join(dict.fromkeys(_type(o) for o in options if o.get("type") != "null"))
    if "$ref" in field:
        return _link(field["$ref"].rpartition("/")[2])
    if "enum" in field or "const" in field:
        return ", ".join(map(_literal, field.get("enum") or [field["const"]]))
    if "prefixItems" in field:
        return f"[{', '.join(map(_type, field['prefixItems']))}]"
    if "items" in field:
        return f"list of {_type(field['items'])}"
    bounds = ", ".join(f"{sign} {field[name]:,}" for name, sign in _BOUNDS.items() if name in field)
    return f"{_TYPES.get(field['type'], field['type'])} {bounds}".strip()


def _link(model: str) -> str:
    """To the section of its name, else to the first that has its keys."""
    headings = [s.heading.lstrip("# ") for s in SECTIONS if model in s.models] or [model]
    heading = next((h for h in headings if h.title().replace(" ", "") == model), headings[0])
    return f"[{heading}](#{heading.lower().replace(' ', '-')})"


def _literal(value: Any) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


if __name__ == "__main__":
    sys.stdout.buffer.write(reference(json.load(sys.stdin.buffer)).encode())
