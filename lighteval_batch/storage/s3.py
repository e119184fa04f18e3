"""Reads and listings on S3, without the requests and the parsing that s3fs would add to them."""

import inspect
from datetime import datetime
from functools import cache
from typing import Any

from fsspec import AbstractFileSystem


def is_s3(fs: AbstractFileSystem) -> bool:
    return type(fs).__module__ == "s3fs.core"


def read(fs: AbstractFileSystem, path: str) -> bytes:
    """Reads a file with one request. Newer s3fs first asks for its size, to fetch it in pieces."""
    options = {"max_concurrency": 1} if _reads_in_pieces(fs) else {}
    return fs.cat_file(path, **options)


def entries(fs: AbstractFileSystem, path: str) -> list[dict[str, Any]]:
    """Lists a folder. For an empty one, `ls` lists its parent too, in case the path is a file."""
    from fsspec.asyn import sync  # slow to import, and a disk does not need it

    return sync(fs.loop, _entries, fs, path)


async def _entries(fs: AbstractFileSystem, path: str) -> list[dict[str, Any]]:
    await fs.set_session()
    parsers = fs.session.get_component("response_parser_factory")
    parsers.set_parser_defaults(timestamp_parser=_timestamp)
    return await fs._lsdir(path, refresh=True)


def _timestamp(value: str | float) -> datetime:
    """Parses a time. With botocore's parser, that is two thirds of a listing's processor time."""
    try:
        if isinstance(value, str) and value.endswith("Z"):
            return datetime.fromisoformat(value)
    except ValueError:
        pass
    from botocore.utils import parse_timestamp

    return parse_timestamp(value)


@cache
def _reads_in_pieces(fs: AbstractFileSystem) -> bool:
    return "max_concurrency" in inspect.signature(fs._cat_file).parameters
