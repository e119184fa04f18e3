"""Tasks that lighteval and lm-eval define. A module here is imported only if a task needs it."""

import contextlib
import glob
import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from lighteval_batch.errors import (
    EvaluationError,
    InputError,
    MissingExtraError,
    describe,
    is_from_signal,
)

RUNS_CODE = (
    "It runs the model's programs outside a sandbox. The built-in humaneval and mbpp, and tasks "
    "written as they are, run them inside one."
)
HAS_TURNS = "It has several turns, and only one is supported."
HAS_MEDIA = "It has images or sound, and only text is supported."


def require(package: str, needed_by: str) -> None:
    if not find_spec(package):
        raise MissingExtraError(needed_by, package.replace("_", "-"))


def found_above(path: str, file: Path, *, as_glob: bool = False) -> str | None:
    """Finds a relative path from the folders above a task's file, the nearest first.

    Both packages start such a path at the working directory, which a merge job may not share.
    """
    path = os.path.expanduser(path)
    for folder in file.parents:
        if glob.glob(pattern := os.path.join(glob.escape(str(folder)), path)):
            return os.path.normpath(pattern if as_glob else folder / path)
    return None


@contextlib.contextmanager
def refusing(cause: str) -> Iterator[None]:
    """Turns whatever another package's code raises into an InputError with this cause."""
    try:
        yield
    except EvaluationError:
        raise
    except (Exception, SystemExit) as error:
        if is_from_signal(error):
            raise
        raise InputError(f"{cause}: {describe(error).strip()}") from error
