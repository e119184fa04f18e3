"""Folders on any fsspec storage. Names are never globbed, and files appear whole."""

import contextlib
import glob
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import fsspec
import xxhash
from fsspec.implementations.local import LocalFileSystem

from lighteval_batch.errors import InputError, describe
from lighteval_batch.storage import disk, s3

FORMAT_VERSION = 1
# Leaves room for a prefix, a date and an extension within the usual limit of 255 bytes.
MAX_NAME_BYTES = 160


def check_format(version: int, url: str) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{url} has format version {version}, and this lighteval-batch reads up to "
            f"{FORMAT_VERSION}. Upgrade lighteval-batch."
        )


def safe_name(name: str) -> str:
    """Makes one path component of a name. Those that had to change stay distinct by a hash."""
    safe = re.sub(r"[/\\\x00-\x1f]|::|^\.", "_", name)
    if safe == name and len(name.encode()) <= MAX_NAME_BYTES:
        return name
    start = safe.encode()[: MAX_NAME_BYTES - 9].decode(errors="ignore")
    return f"{start}-{xxhash.xxh32_hexdigest(name.encode())}"


def safe_path(name: str) -> str:
    """Returns a model's name as a relative path that cannot leave its folder."""
    parts = [part for part in name.replace("://", "/").split("/") if part not in ("", ".")]
    return "/".join(map(safe_name, parts)) or "model"


def in_parallel[T, Reply](request: Callable[[T], Reply], items: Iterable[T]) -> list[Reply]:
    """Maps in threads. Requests to storage mostly wait, so many take about as long as one."""
    if len(items := list(items)) < 2:
        return list(map(request, items))
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(request, items))


def together[A, B](here: Callable[[], A], beside: Callable[[], B]) -> tuple[A, B]:
    """Makes two independent calls at once. Only the first is in this thread, and can be stopped."""
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(beside)
        return here(), other.result()


@contextlib.contextmanager
def _failing_as_os_error() -> Iterator[None]:
    """Raises every failure as OSError: each kind of storage has classes of its own for them."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        raise OSError(describe(error)) from error


class Folder:
    """A folder at a path or an fsspec URL. It need not exist yet."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/") or url
        try:
            self.fs, self.path = fsspec.url_to_fs(self.url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InputError(f"Cannot open {url}: {error}") from error
        self.is_local = isinstance(self.fs, LocalFileSystem)
        self._is_in_bucket = s3.is_s3(self.fs) and bool(self.path)

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.url_of(name))

    def url_of(self, name: str) -> str:
        return f"{self.url}/{name}"

    def files(self) -> dict[str, dict[str, Any]]:
        """Returns the files directly inside, by name, but for hidden ones and unfinished writes."""
        return self._entries("file")

    @_failing_as_os_error()
    def versions(self) -> tuple[set[str], Callable[[str], str]]:
        """Returns the files' names, and a function for the version of each."""
        if not self.is_local:
            files = self.files()
            return set(files), lambda name: file_version(files[name])
        names = {name for name in disk.names(self.path) if not name.startswith(".")}
        return names, lambda name: disk.version(self._path(name))

    @_failing_as_os_error()
    def walk(self) -> dict[str, dict[str, Any]]:
        """Returns the files at any depth, by their paths from here."""
        found = self.fs.find(self.path, detail=True)
        return {path.removeprefix(self.path).lstrip("/"): entry for path, entry in found.items()}

    @_failing_as_os_error()
    def is_file(self) -> bool:
        return bool(self.fs.isfile(self.path))

    def folders(self) -> list[str]:
        return sorted(self._entries("directory"))

    @_failing_as_os_error()
    def matching_folders(self) -> list[str]:
        """Takes its own path for a glob of `*` and `?`, and returns the paths that match."""
        pattern = re.sub(r"[^*?]+", lambda literal: glob.escape(literal[0]), self.path)
        return [
            path
            for path, entry in self.fs.glob(pattern, detail=True).items()
            if entry["type"] == "directory" or (entry.get("islink") and self.fs.isdir(path))
        ]

    @_failing_as_os_error()
    def exists(self, name: str) -> bool:
        return bool((disk.exists if self.is_local else self.fs.exists)(self._path(name)))

    @_failing_as_os_error()
    def read(self, name: str) -> bytes:
        path = self._path(name)
        return s3.read(self.fs, path) if self._is_in_bucket else self.fs.cat_file(path)

    @_failing_as_os_error()
    def open(self, name: str) -> IO[bytes]:
        return self.fs.open(self._path(name), "rb", cache_type="none")

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[IO[bytes]]:
        """Opens a file that may not fit in memory. It stays readable if it is deleted meanwhile."""
        if self.is_local:
            with open(self._path(name), "rb") as file:
                yield file
            return
        with tempfile.TemporaryDirectory() as folder:
            with _failing_as_os_error():
                self.fs.get_file(self._path(name), f"{folder}/copy")
            with open(f"{folder}/copy", "rb") as file:
                yield file

    def write(self, name: str, content: bytes) -> None:
        with self.writing(name) as file:
            file.write(content)

    @_failing_as_os_error()
    def touch(self, name: str) -> None:
        """Writes an empty file, which cannot be seen half written."""
        if self.is_local:
            os.makedirs(self.path, exist_ok=True)
        self.fs.pipe_file(self._path(name), b"")

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[IO[bytes]]:
        """Opens a file that takes its name only once it is whole.

        Readers see the old file or the whole new one, also if this process dies.
        """
        if self.is_local:
            with disk.writing(Path(self._path(name))) as file:
                yield file
            return
        with tempfile.NamedTemporaryFile() as spool:
            yield spool
            spool.flush()
            with _failing_as_os_error():
                self.fs.put_file(spool.name, self._path(name))

    def check_writable(self) -> None:
        """Raises if nothing can be written here, to find that out before hours of computing."""
        probe = f".{uuid.uuid4().hex}"
        try:
            self.write(probe, b"probe")
            self.delete(probe)
        except Exception as error:
            raise InputError(f"Cannot write to {self.url}: {describe(error)}") from error

    @_failing_as_os_error()
    def create(self, name: str, content: bytes) -> bool:
        """Write a small file unless it exists. Returns whether it holds this content."""
        try:
            if self.is_local:
                disk.create(Path(self._path(name)), content)
            else:
                self.fs.pipe_file(self._path(name), content, mode="create")
        except OSError as error:
            # Some S3 servers refuse the second writer without saying why. And when a reply is
            # lost, the second writer is this call's own retry.
            try:
                return self.read(name) == content
            except FileNotFoundError:
                if not isinstance(error, FileExistsError):
                    raise error from None
                return False
        return True

    @_failing_as_os_error()
    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.fs.rm_file(self._path(name))

    def delete_all(self, names: Iterable[str]) -> None:
        in_parallel(self.delete, names)

    def _path(self, name: str) -> str:
        return f"{self.path}/{name}"

    @_failing_as_os_error()
    def _entries(self, kind: str) -> dict[str, dict[str, Any]]:
        try:
            if self._is_in_bucket:
                listing = s3.entries(self.fs, self.path)
            else:
                listing = self.fs.ls(self.path, detail=True)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        entries = {entry["name"].rstrip("/").rpartition("/")[2]: entry for entry in listing}
        return {
            name: entry
            for name, entry in entries.items()
            if self._kind(entry) == kind and not name.startswith(".")
        }

    def _kind(self, entry: dict[str, Any]) -> str:
        if entry["name"].endswith("/"):  # S3's consoles mark a folder by an empty object
            return "directory" if entry["type"] == "directory" else "marker"
        if self.is_local and entry.get("islink") and os.path.isfile(entry["name"]):
            return "file"
        return entry["type"]


def folder_and_name(url: str) -> tuple[Folder, str]:
    folder, _, name = url.rpartition("/")
    return Folder(folder or "/"), name


def file_version(entry: dict[str, Any]) -> str:
    """Returns what changes when a listed file is rewritten, which differs between storages."""
    if etag := entry.get("ETag") or entry.get("etag") or entry.get("blob_id"):
        return str(etag)
    rarer = [entry[key] for key in ("modify", "modificationTime") if key in entry]  # FTP, WebHDFS
    return str([entry.get(key) for key in ("size", "mtime", "created", "last_modified")] + rarer)
