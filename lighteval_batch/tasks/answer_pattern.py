"""A task's `extract`: the regular expression that finds the answer in a reply."""

import math
import time

import regex

from lighteval_batch.errors import InputError
from lighteval_batch.samples import Doc, ModelResponse, Notes

# Processor time. What replies leave of their allowance is saved up for slower ones, to this limit.
MAX_SECONDS = 5.0
SECONDS_PER_CHARACTER = 2e-5
MAX_REPEATS = 100_000  # `regex` writes out each repeat that must match, when it compiles
_LEAST_COUNT = regex.compile(r"\{\s*0*([1-9]\d{0,8})")


class AnswerPattern:
    """Reads the replies of one task, in a time that is bounded by their length."""

    def __init__(self, source: str) -> None:
        self._pattern, self._spare_seconds = _compiled(source), MAX_SECONDS

    def read(self, doc: Doc, response: ModelResponse) -> None:
        """Sets the answers that the metrics see, and notes them for the details."""
        try:
            response.extracted = list(map(self._answer, response.final_text))
        except (TimeoutError, MemoryError):
            raise InputError(
                f"{doc.task_name}, row {doc.id}: Its extract pattern takes too long. Remove a "
                "repeat inside a repeat, or a leading '.*', and run again. The model's answers "
                "are saved."
            ) from None
        doc.notes |= Notes(extracted_predictions=response.extracted)

    def _answer(self, reply: str) -> str:
        """Returns the last match that is not blank: its group, or else all of it."""
        allowed = min(self._spare_seconds + SECONDS_PER_CHARACTER * (len(reply) + 100), MAX_SECONDS)
        start = time.thread_time()
        found = self._pattern.findall(reply, timeout=allowed)
        self._spare_seconds = max(allowed - (time.thread_time() - start), 0)
        return next(filter(None, map(str.strip, reversed(found))), "")


def _compiled(source: str) -> regex.Pattern:
    if not source.strip():
        raise InputError("extract is empty. Give a regular expression, or leave the key out.")
    if "\b" in source:
        raise InputError(r"extract holds a backspace, which is what \b means in double quotes.")
    if math.prod(map(int, _LEAST_COUNT.findall(source))) > MAX_REPEATS:
        raise InputError(f"The counts in extract multiply to more than {MAX_REPEATS:,}.")
    try:
        pattern = regex.compile(source)
    except (regex.error, RecursionError, ValueError) as error:
        raise InputError(f"extract is no regular expression: {error}.") from error
    if pattern.groups > 1:
        raise InputError(
            f"extract has {pattern.groups} groups, and one is the answer. Write the others as "
            "(?:…)."
        )
    return pattern
