"""Values as the user typed them. They stay text until a field says which type it wants."""

import json
import os
import re
from pathlib import Path
from typing import Any

from lighteval_batch.errors import InputError

MAX_FILE_BYTES = 1_000_000
MAX_DEPTH = 32
_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9]\d{0,30})(\.\d+)?([eE][-+]?\d+)?", re.ASCII)


class Text(str):
    """A string that knows where it was typed, for error messages and relative paths."""

    where: str
    base: Path
    quoted: bool

    @classmethod
    def at(cls, value: str, where: str, base: Path, *, quoted: bool = False) -> "Text":
        text = cls(value)
        text.where, text.base, text.quoted = where, base, quoted
        return text


def located(value: object, message: str) -> str:
    """Prefix the message with the place of a value, or of a collection's first item."""
    while isinstance(value, dict | list) and value:
        value = next(iter(value))
    return f"{value.where}: {message}" if isinstance(value, Text) else message


def base_of(value: str) -> Path:
    """Returns the folder at which a relative path starts: that of the file it was typed in."""
    return value.base if isinstance(value, Text) else Path.cwd()


def is_url(value: str) -> bool:
    return "://" in value


def public_url(location: str) -> str:
    """Returns a URL without what may be a credential: the user, the password and the query."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", location) if is_url(location) else location


def absolute(value: str) -> str:
    """Makes a path absolute, from the file that it was typed in. A URL stays as it is."""
    if is_url(value):
        return str(value)
    return os.path.normpath(base_of(value) / os.path.expanduser(value))


def with_json_types(value: Any) -> Any:
    """Gives types to values that have no schema: what JSON reads as a number or boolean is one."""
    if isinstance(value, dict):
        return {str(key): with_json_types(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_json_types(item) for item in value]
    if not isinstance(value, Text):
        return value
    spelling = re.sub(r"^\.(?=\d)", "0.", value.lower())
    if not value.quoted and _JSON_SCALAR.fullmatch(spelling):
        return json.loads(spelling)
    return str(value)


def read_text(path: Path, named_by: object = None) -> str:
    """Reads a small file that the user wrote."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)  # a pipe has no size to ask for
        if len(content) > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise InputError(located(named_by, f"Cannot read {path}: {error.strerror}.")) from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def natural_order(name: str) -> list[str | int]:
    """Returns a sort key that puts step2 before step10."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"(\d+)", name))]
