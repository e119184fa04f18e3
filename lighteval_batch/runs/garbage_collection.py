"""Python's search for reference cycles, in which imports, samples and requests waste time."""

import contextlib
import gc
from collections.abc import Iterator

ALLOCATIONS_BETWEEN_SEARCHES = 1_500_000  # importing torch and transformers leaves 900,000 objects


@contextlib.contextmanager
def collecting_rarely(*, for_good: bool = False) -> Iterator[None]:
    """Has Python search for reference cycles less often.

    Not never, since a user's prompt function or metric may leave cycles behind. `for_good` is
    for a process that ends with the block: with Python's own threshold back, it would search then.
    """
    thresholds = gc.get_threshold()
    gc.set_threshold(ALLOCATIONS_BETWEEN_SEARCHES)
    try:
        yield
    finally:
        if not for_good:
            gc.set_threshold(*thresholds)
