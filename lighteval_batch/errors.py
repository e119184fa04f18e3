"""Errors that are shown to the user as a message and an exit code."""

import difflib
from collections.abc import Iterable


class EvaluationError(Exception):
    exit_code = 1


class InputError(EvaluationError):
    """Something that the user wrote or named is wrong."""

    exit_code = 2


class MissingExtraError(InputError):
    """A task needs an optional part of this package, which is not installed."""

    def __init__(self, needed_by: str, extra: str) -> None:
        super().__init__(needed_by, extra)
        self.needed_by, self.extra = needed_by, extra

    def __str__(self) -> str:
        return (
            f"{self.needed_by} needs the {self.extra} extra where the run is planned and merged: "
            f"pip install 'lighteval-batch[{self.extra}]'"
        )


class IncompleteError(EvaluationError):
    """Some of a model's answers are missing, so it has no results."""

    exit_code = 3


class GateError(EvaluationError):
    """The candidate did not pass the comparison with its baseline."""

    exit_code = 4


def suggestion(wrong: str, valid: Iterable[str]) -> str:
    """Point to the nearest valid name, or list some when none is near."""
    by_folded = {name.casefold(): name for name in sorted(valid)}
    if nearest := difflib.get_close_matches(wrong.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"Choose from: {some(list(by_folded.values()), 20)}."


def some(items: list[str], limit: int = 5) -> str:
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest


def describe(error: BaseException) -> str:
    if isinstance(error, EvaluationError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def exit_code(error: BaseException) -> int:
    return error.exit_code if isinstance(error, EvaluationError) else 1


def is_from_signal(error: BaseException) -> bool:
    """Any other SystemExit in a task's code is that code's fault."""
    return isinstance(error, SystemExit) and isinstance(error.code, int) and error.code > 128
