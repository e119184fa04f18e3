"""What an answer's `engine` says after the backend's own name, such as `; model gpt-4o-0806`."""

from collections.abc import Iterable
from typing import Any

FITTED = "; budget fitted"
_MODEL = "; model "


def model_note(reply: dict[str, Any]) -> str:
    return f"{_MODEL}{reply['model']}" if reply.get("model") else ""


def models_in(engines: Iterable[str]) -> list[str]:
    """The names under which the replies came."""
    return sorted({engine.removesuffix(FITTED).partition(_MODEL)[2] for engine in engines} - {""})
