"""What every backend offers."""

import importlib.util
from collections.abc import Callable, Iterator
from typing import Protocol

from lighteval_batch.backends.model_files import ModelFiles
from lighteval_batch.config.manifest import ModelEntry
from lighteval_batch.errors import InputError
from lighteval_batch.requests import Answer, Failure, Request

Deliver = Callable[[Request, Answer | Failure], None]


class Backend(Protocol):
    engine: str  # name and version
    device: str

    def answer(self, requests: Iterator[Request], deliver: Deliver) -> None:
        """Deliver each request once, as it finishes. Take the next only when there is room.

        Neighbouring requests share the longest prefixes.
        """


def check_installed(model: ModelEntry) -> None:
    if importlib.util.find_spec("torch") is None:
        raise InputError(
            f"The {model.backend} backend is not installed. "
            f"Install lighteval-batch with the extra [{model.backend}]."
        )


def load_backend(model: ModelEntry, files: ModelFiles) -> Backend:
    check_installed(model)
    from lighteval_batch.backends.transformers.backend import TransformersBackend

    return TransformersBackend.load(model.model_args, files)
