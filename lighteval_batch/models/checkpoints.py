"""A folder of weights or tokenizer files on the Hub, on disk or on fsspec storage."""

import contextlib
import hashlib
import json
import os
import re
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import IO, Any, ClassVar, override
from weakref import WeakValueDictionary

import xxhash

from lighteval_batch.cache.keys import short_hash
from lighteval_batch.config.models import ModelConfig
from lighteval_batch.config.parsing.text import is_url
from lighteval_batch.errors import InputError
from lighteval_batch.storage.folder import Folder, file_version
from lighteval_batch.storage.hub import Snapshot

# Not every file: a trainer keeps logs and state beside them, which change no answer.
_TOKENIZER = (
    *("*.py", "chat_template*"),
    *("*token*.json", "tekken.json", "*vocab*", "*merges*", "*.model", "*.model.v*", "*.tiktoken"),
)
_SETTINGS = ("*config*.json", "*.index.json", *_TOKENIZER)
_ARCHITECTURE = "config.json", "*quant*config*.json", "*.py"
# These keys of a config say where it came from or how it was trained, and nothing of the model.
_PROVENANCE = {
    *("_name_or_path", "name_or_path", "_commit_hash", "transformers_version"),
    *("gradient_checkpointing", "is_local", "local_files_only"),
}
# The first pattern that matches names the weights that engines load.
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin", "*.safetensors", "adapter_model.bin")
_ADAPTERS = "adapter_model.*"
# Smaller files are read again each time: that is as quick as looking up their digest.
_REMEMBER_ABOVE_BYTES = 16_000_000
ADAPTER_CONFIG = "adapter_config.json"
# These act in the forward of PEFT's wrapper, on whole sequences, and not in the model's layers.
_WRAPPER_SETTINGS = "num_virtual_tokens", "alora_invocation_tokens", "xlora_depth", "n_skills"
_FILE_PATH = re.compile(r"\.{0,2}/.*\.(jsonl?|ya?ml|jinja|py|safetensors|gguf|bin|pth?|np[yz])")


def _matching(names: Iterable[str], *patterns: str) -> list[str]:
    return sorted(name for name in names if any(fnmatch(name, pattern) for pattern in patterns))


def model_files_among(names: Iterable[str]) -> list[str]:
    """Returns the files that can change an answer, of those in a checkpoint's folder."""
    return _matching(names, *_SETTINGS, *_WEIGHTS, _ADAPTERS)


class Checkpoint(ABC):
    """The files of a model or a tokenizer, wherever they are kept."""

    sizes: dict[str, int]  # of the files at its top level
    commit: str | None = None

    @abstractmethod
    def _identify(self, names: list[str]) -> str: ...

    @abstractmethod
    def _fetch(self, names: list[str]) -> Path: ...

    @property
    def weight_files(self) -> list[str]:
        return next(filter(None, (_matching(self.sizes, pattern) for pattern in _WEIGHTS)), [])

    def open(self, name: str) -> IO[bytes]:
        return (self._fetch([name]) / name).open("rb")

    def sha(self, *, weights: bool) -> str:
        """Returns a hash that changes with any file that can change an answer."""
        names = model_files_among(self.sizes) if weights else _matching(self.sizes, *_SETTINGS)
        return self._identify(names)

    def settings_digests(self) -> dict[str, str]:
        """Hashes each file of settings by content, so that other weights do not change them."""
        return self._digests_of(_SETTINGS, _content_digest)

    def architecture_digests(self) -> dict[str, str]:
        """Hashes the files that say what kind of model the weights are for."""
        return self._digests_of(_ARCHITECTURE, _meaning_digest)

    def tokenizer_digests(self) -> dict[str, str]:
        """Hashes the files that a tokenizer is made of."""
        return self._digests_of(_TOKENIZER, _meaning_digest)

    def _digests_of(
        self, patterns: tuple[str, ...], digest: Callable[[Path], str]
    ) -> dict[str, str]:
        names = _matching(self.sizes, *patterns)
        folder = self._fetch(names) if names else Path()
        return {name: digest(folder / name) for name in names}

    def local_folder(self, *, weights: bool) -> Path:
        folder = self._fetch(_matching(self.sizes, *_SETTINGS))
        if not weights:
            return folder
        # An index may name more, such as `mtp.safetensors`.
        index = folder / "model.safetensors.index.json"
        listed = index.read_text("utf-8") if index.name in self.sizes else ""
        others = [name for name in _matching(self.sizes, "*.safetensors") if f'"{name}"' in listed]
        return self._fetch(self.weight_files + others + _matching(self.sizes, _ADAPTERS))


class HubCheckpoint(Checkpoint):
    """A checkpoint in one commit of a repository on the Hub."""

    def __init__(self, repo_id: str, revision: str, subfolder: str | None) -> None:
        self._prefix = f"{subfolder.strip('/')}/" if subfolder else ""
        self._snapshot = Snapshot.open(repo_id, "model", revision, [f"{self._prefix}config.json"])
        self.repo_id, self.commit = repo_id, self._snapshot.commit
        self.sizes = {
            path.removeprefix(self._prefix): size
            for path, size in self._snapshot.file_sizes().items()
            if path.startswith(self._prefix) and "/" not in path.removeprefix(self._prefix)
        }

    @override
    def _identify(self, names: list[str]) -> str:
        return self._snapshot.commit + (f"/{self._prefix[:-1]}" if self._prefix else "")

    @override
    def _fetch(self, names: list[str]) -> Path:
        folder = self._snapshot.folder / self._prefix
        if absent := [self._prefix + name for name in names if not (folder / name).exists()]:
            self._snapshot.fetch(absent)
        return folder


class LocalCheckpoint(Checkpoint):
    """A checkpoint in a folder on this machine."""

    def __init__(self, path: Path, digests: Folder) -> None:
        self._path, self._digests = path, digests
        self.sizes = {file.name: file.stat().st_size for file in path.iterdir() if file.is_file()}

    @override
    def _identify(self, names: list[str]) -> str:
        return short_hash(
            {name: remembered_digest(self._path / name, self._digests) for name in names}
        )

    @override
    def _fetch(self, names: list[str]) -> Path:
        return self._path


def remembered_digest(file: Path, digests: Folder) -> str:
    """Hashes a file's content. A large one is read only when it has changed."""
    status = file.stat()
    if status.st_size < _REMEMBER_ABOVE_BYTES:
        return _content_digest(file)
    # The change time too: copying tools put the modification time back.
    note = short_hash([str(file.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    if not digests.exists(note):
        digests.write(note, _content_digest(file).encode())
    return digests.read(note).decode()


def digests_in(cache_dir: str) -> Folder:
    return Folder(cache_dir) / ".digests"


def _content_digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, xxhash.xxh3_128).hexdigest()


def _meaning_digest(file: Path) -> str:
    """Hashes a config without its layout and provenance, and any other file as it is."""
    if file.name.endswith("config.json"):
        with contextlib.suppress(ValueError):  # whoever reads it says what is wrong
            return short_hash(json.loads(file.read_bytes(), object_hook=_without_provenance))
    return _content_digest(file)


def _without_provenance(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: settings[key] for key in sorted(settings.keys() - _PROVENANCE)}


class _Stage:
    """A temporary copy of a remote checkpoint, which lasts while anything refers to it.

    All who open the same files share one, as the adapters of one base do. So can threads.
    """

    _ALL: ClassVar[WeakValueDictionary[tuple[str, str], "_Stage"]] = WeakValueDictionary()
    _LOCK = threading.Lock()

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="lighteval-batch-")
        self._file_locks: dict[str, threading.Lock] = {}
        self.path = Path(self._folder.name)

    @classmethod
    def of(cls, url: str, sha: str) -> "_Stage":
        with cls._LOCK:
            stage = cls._ALL[url, sha] = cls._ALL.get((url, sha)) or cls()
        return stage

    def add(self, name: str, download: Callable[[str], object]) -> None:
        """Downloads a file unless it is there. It takes its name only once it is whole."""
        with self._file_locks.setdefault(name, threading.Lock()):
            if not (self.path / name).exists():
                unfinished = self.path / f".{name}.part"
                download(os.fspath(unfinished))
                unfinished.rename(self.path / name)


class RemoteCheckpoint(Checkpoint):
    """A checkpoint at an fsspec URL. Engines read local files, so it is staged on disk."""

    def __init__(self, url: str) -> None:
        self._folder = Folder(url)
        self._listing = self._folder.files()
        self.sizes = {name: entry["size"] for name, entry in self._listing.items()}
        self._stage: _Stage | None = None

    @override
    def open(self, name: str) -> IO[bytes]:
        return self._folder.open(name)

    @override
    def _identify(self, names: list[str]) -> str:
        return short_hash({name: file_version(self._listing[name]) for name in names})

    @override
    def _fetch(self, names: list[str]) -> Path:
        stage = self._stage = self._stage or _Stage.of(self._folder.url, self.sha(weights=True))
        for name in names:
            stage.add(name, partial(self._folder.fs.get_file, self._listing[name]["name"]))
        return stage.path


class NoCheckpoint(Checkpoint):
    """The empty checkpoint of a model that is behind an endpoint."""

    sizes = {}

    @override
    def _identify(self, names: list[str]) -> str:
        return ""

    @override
    def _fetch(self, names: list[str]) -> Path:
        raise AssertionError("There are no files to fetch.")


# Models in this process's memory, while they are being evaluated.
LOADED: dict[str, Checkpoint] = {}


def open_checkpoint(
    source: str, revision: str, subfolder: str | None, cache_dir: str
) -> Checkpoint:
    if source in LOADED:
        return LOADED[source]
    source = source.removeprefix("file://")
    location = f"{source.rstrip('/')}/{subfolder}" if subfolder else source
    if is_url(source):
        return RemoteCheckpoint(location)
    if not Path(source).is_absolute():
        return HubCheckpoint(source, revision, subfolder)
    if not os.path.isdir(location):
        raise InputError(f"Cannot find the model folder {location}. Check the path.")
    return LocalCheckpoint(Path(location), digests_in(cache_dir))


def is_only_adapter(checkpoint: Checkpoint) -> bool:
    kinds = {name.partition(".")[0] for name in checkpoint.weight_files}
    return ADAPTER_CONFIG in checkpoint.sizes and kinds == {"adapter_model"}


def open_base(adapter: Checkpoint, name: str, cache_dir: str) -> Checkpoint:
    """Opens the model that the adapter called `name` was trained on."""
    try:
        with adapter.open(ADAPTER_CONFIG) as file:
            settings = json.load(file)
    except ValueError as error:
        raise InputError(f"{ADAPTER_CONFIG} of {name} is not JSON: {error}") from error
    if key := next(filter(settings.get, _WRAPPER_SETTINGS), None):
        raise InputError(f"{name} is an adapter with {key}, a kind that cannot be evaluated.")
    where = f"base_model_name_or_path in its {ADAPTER_CONFIG}"
    if not (base := settings.get("base_model_name_or_path")):
        raise InputError(f"{name} is an adapter that names no base model. Set {where}.")
    source = os.path.abspath(base) if os.path.isdir(base) else base
    try:
        return open_checkpoint(source, settings.get("revision") or "main", None, cache_dir)
    except InputError as error:
        raise InputError(f"{name} is an adapter for {base} ({where}). {error}") from error


def named_files_sha(config: ModelConfig, cache_dir: str) -> str:
    """Hashes the files that a model's settings name, such as a draft model or scales.

    It is empty if there are none. A folder counts if it holds a model: others may be written to.
    """
    found, digests = {}, digests_in(cache_dir)
    for text in _texts(config.passed_on()):
        if os.path.isfile(text):
            found[text] = remembered_digest(Path(text), digests)
        elif text and os.path.isfile(os.path.join(text, "config.json")):
            found[text] = LocalCheckpoint(Path(text), digests).sha(weights=True)
        elif _FILE_PATH.fullmatch(text):
            raise InputError(
                f"Cannot find {text}, which model_args names. Its content identifies the model, "
                "so planning and every worker must see it."
            )
    return short_hash(found) if found else ""


def _texts(value: Any) -> Iterator[str]:
    """Yields the strings at any depth. An engine also takes a mapping as JSON text."""
    if isinstance(value, str) and value.startswith("{"):
        with contextlib.suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value
