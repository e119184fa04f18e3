"""What a folder on a local or network disk does without fsspec, to be atomic or quick."""

import contextlib
import errno
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO


def exists(path: str) -> bool:
    try:
        return bool(os.stat(path))
    except OSError as error:
        if error.errno in (errno.EIO, errno.ESTALE):  # NFS in trouble is not an absent file
            raise
        return False


def names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []


def version(path: str) -> str:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return ""
    return f"{status.st_ino} {status.st_mtime_ns}"


@contextlib.contextmanager
def writing(target: Path) -> Iterator[IO[bytes]]:
    with _temporary_beside(target) as temporary:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)


def create(target: Path, content: bytes) -> None:
    """Creates a file by a link, so that no kill or full disk leaves its name taken but empty."""
    with _temporary_beside(target) as temporary:
        temporary.write_bytes(content)
        try:
            os.link(temporary, target)
        except OSError:  # it exists, or this file system has no links
            with target.open("xb") as file:
                file.write(content)


@contextlib.contextmanager
def _temporary_beside(target: Path) -> Iterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)
