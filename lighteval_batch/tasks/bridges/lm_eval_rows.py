"""Makes a task's processed rows the same with a cold and a warm `datasets` cache.

That cache misses an edit of a helper function, and a hit draws no random numbers.
"""

import contextlib
import functools
import random
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import datasets

_DRAWS = re.compile(rb"random|shuffle")


def is_steady(config: dict[str, Any]) -> bool:
    """Whether one of lm-eval's own tasks can use that cache."""
    functions = (own.get("process_docs") for own in (config, config.get("fewshot_config") or {}))
    files = (_globals_of(function).get("__file__") for function in functions)
    return not any(_DRAWS.search(Path(file).read_bytes()) for file in files if file)


@contextlib.contextmanager
def processed_afresh(config: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Gives the config to use meanwhile."""
    once = functools.cache(_once_a_split)

    def wrapped(own: dict[str, Any]) -> dict[str, Any]:
        return own | {"process_docs": once(own["process_docs"])} if own.get("process_docs") else own

    if shots := config.get("fewshot_config"):
        config = config | {"fewshot_config": wrapped(shots)}
    with contextlib.ExitStack() as afterwards:
        if datasets.is_caching_enabled():
            afterwards.callback(datasets.enable_caching)
        datasets.disable_caching()
        yield wrapped(config)


def _once_a_split(process_docs: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A row is then shuffled alike as a sample and as a shot, as with lm-eval's warm cache."""

    @functools.cache
    def process(rows: Any) -> Any:
        # GPQA's has a generator in its module, which the next task would find moved.
        values = _globals_of(process_docs).values()
        states = {own: own.getstate() for own in values if isinstance(own, random.Random)}
        processed = process_docs(rows)
        for generator, state in states.items():
            generator.setstate(state)
        return processed

    return process


def _globals_of(function: Any) -> dict[str, Any]:
    return getattr(getattr(function, "func", function), "__globals__", {})
