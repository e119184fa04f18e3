"""What an answer's `engine` says after the backend's own name, such as `; model gpt-4o-0806`."""

from collections.abc import Iterable
from typing import Any

# In the order in which they stand. The model's name comes before the last.
SERVED_BY = "; served by "  # a kind of server that was told every setting
CUT_BY_WINDOW = "; cut by a window of "
ROOMY = "; asked again with room to think"
FITTED = "; budget fitted"
_MODEL = "; model "


def model_note(reply: dict[str, Any]) -> str:
    return f"{_MODEL}{reply['model']}" if reply.get("model") else ""


def models_in(engines: Iterable[str]) -> list[str]:
    """Returns the models' names under which a server's replies came."""
    return sorted({engine.partition(_MODEL)[2].partition("; ")[0] for engine in engines} - {""})
