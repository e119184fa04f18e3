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

type Process = Callable[[Any], Any]
_DRAWS = re.compile(rb"random|shuffle")


def may_shuffle(config: dict[str, Any]) -> bool:
    functions = (own.get("process_docs") for own in (config, config.get("fewshot_config") or {}))
    files = (_globals_of(function).get("__file__") for function in functions)
    return any(_DRAWS.search(Path(file).read_bytes()) for file in files if file)


@contextlib.contextmanager
def processed_afresh(config: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Gives the config to use meanwhile."""
    afterwards = contextlib.ExitStack()
    once = functools.cache(lambda function: _as_if_cached(function, afterwards))

    def wrapped(own: dict[str, Any]) -> dict[str, Any]:
        return own | {"process_docs": once(own["process_docs"])} if own.get("process_docs") else own

    if shots := config.get("fewshot_config"):
        config = config | {"fewshot_config": wrapped(shots)}
    with afterwards:
        if datasets.is_caching_enabled():
            afterwards.callback(datasets.enable_caching)
        datasets.disable_caching()
        yield wrapped(config)


def _as_if_cached(process_docs: Process, afterwards: contextlib.ExitStack) -> Process:
    """lm-eval may process a split twice. With its warm cache, a mapped one comes out the same."""
    # GPQA's has a generator in its module, which the next task would find moved.
    values = _globals_of(process_docs).values()
    states = {own: own.getstate() for own in values if isinstance(own, random.Random)}
    mapped: list[tuple[Any, Any]] = []

    @afterwards.callback
    def rewind() -> None:
        for generator, state in states.items():
            generator.setstate(state)

    def process(rows: Any) -> Any:
        for _, earlier in (pair for pair in mapped if pair[0] is rows):
            return earlier
        processed = process_docs(rows)
        if getattr(processed, "cache_files", []) not in ([], getattr(rows, "cache_files", [])):
            mapped.append((rows, processed))
            rewind()
        return processed

    return process


def _globals_of(function: Any) -> dict[str, Any]:
    return getattr(getattr(function, "func", function), "__globals__", {})
