"""Keeps the trackers' addresses and keys out of messages."""

import os
import re
from urllib.parse import unquote, urlsplit

_PRIVATE = re.compile(r"(MLFLOW|WANDB|DATABRICKS)_.*(URI|URL|HOST|KEY|TOKEN|PASSWORD|SECRET)")


def redacted(message: str) -> str:
    """Their libraries quote an address whole, with its password, or its host alone."""
    for name, value in os.environ.items():
        if _PRIVATE.fullmatch(name):
            for part in filter(None, [value.rstrip("/"), *_parts(value)]):
                message = message.replace(part, f"${name}")
    return message


def _parts(value: str) -> list[str | None]:
    try:
        address = urlsplit(value)
    except ValueError:
        return []
    return [address.password, unquote(address.password or ""), address.hostname]
