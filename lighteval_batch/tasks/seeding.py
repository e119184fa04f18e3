"""Code that shuffles choices gives the same prompts whatever ran before it."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np


@contextlib.contextmanager
def seeded(python_seed: int = 1234, numpy_seed: int = 1234) -> Iterator[None]:
    """The defaults are lighteval's."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(python_seed)
    np.random.seed(numpy_seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
