"""How an executor lets its caller show an attempt's progress."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from lighteval_batch.stages.attempt import Attempt

Watch = Callable[[Attempt], AbstractContextManager[object]]
