"""Python's search for reference cycles, in which imports, samples and requests waste time."""

import contextlib
import gc
from collections.abc import Iterator

ALLOCATIONS_BETWEEN_SEARCHES = 1_500_000  # importing torch and transformers leaves 900,000 objects


@contextlib.contextmanager
def collecting_rarely() -> Iterator[None]:
    """Has Python search for reference cycles less often.

    Not never, since a user's prompt function or metric may leave cycles behind.
    """
    thresholds = gc.get_threshold()
    gc.set_threshold(ALLOCATIONS_BETWEEN_SEARCHES)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
