"""Seeds Python's and NumPy's generators, so that shuffled choices are the same in every run."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np


@contextlib.contextmanager
def seeded(python_seed: int = 1234, numpy_seed: int = 1234) -> Iterator[None]:
    """Seeds both generators for a block, and restores them. The defaults are lighteval's."""
    with random_state_kept():
        random.seed(python_seed)
        np.random.seed(numpy_seed)
        yield


@contextlib.contextmanager
def random_state_kept() -> Iterator[None]:
    """Restores Python's and NumPy's generators after a block."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
