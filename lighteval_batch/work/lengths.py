"""How long each unit's answers were for an earlier checkpoint, so that the longest start first.

A few long generations hold much of the text, and one that starts last keeps a GPU nearly idle.
"""

import contextlib
from statistics import median

from lighteval_batch.cache.keys import short_hash
from lighteval_batch.errors import EvaluationError
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.records import Record
from lighteval_batch.storage.folder import Folder

LONG = 2  # times the median


class Lengths(Record):
    """The tokens of each unit's longest answer, kept with the cache for plans that are alike."""

    by_unit: dict[int, int] = {}

    @classmethod
    def of(cls, attempt: Attempt) -> "Lengths":
        """Reads them. Only the order of work rests on them, so a lost file means none."""
        if any(task.generation for task in attempt.plan.tasks.values()):
            with contextlib.suppress(OSError, EvaluationError):
                return cls.read(*_place(attempt))
        return cls()

    def note(self, unit: int, tokens: int) -> None:
        self.by_unit[unit] = max(tokens, self.by_unit.get(unit, 0))

    def keep_for(self, attempt: Attempt) -> None:
        if self.by_unit:
            with contextlib.suppress(OSError):
                Lengths(by_unit=self.of(attempt).by_unit | self.by_unit).write(*_place(attempt))

    def longest_first(self, portion: list[int]) -> list[int]:
        """Moves the long units to the front. The others keep their order, which shares prefixes."""
        known = {unit: self.by_unit[unit] for unit in portion if unit in self.by_unit}
        usual = LONG * median(known.values()) if known else 0
        return sorted(portion, key=lambda unit: -max(known.get(unit, 0), usual))


def _place(attempt: Attempt) -> tuple[Folder, str]:
    return Folder(attempt.cache_dir) / ".lengths", f"{short_hash(attempt.plan.model_dump())}.json"
