"""Weighs requests in prompt tokens, and cuts them into units of about equal cost."""

from collections.abc import Iterator

import numpy as np

from lighteval_batch.requests import shared_length
from lighteval_batch.runs.units import PlannedRequest

# Few generations run longer, whatever they are allowed.
LONG_GENERATION = 4096
GENERATED_TOKEN_COST = 4  # in prompt tokens


def generation_cost(max_new_tokens: int | None) -> int:
    """About half the budget is used."""
    return GENERATED_TOKEN_COST * min(max_new_tokens or LONG_GENERATION, LONG_GENERATION) // 2


def cut_into_units(
    planned: list[PlannedRequest], target_cost: int
) -> Iterator[tuple[list[PlannedRequest], int]]:
    """Sorting makes neighbours of requests that share a prefix, which then costs only once."""
    planned.sort(key=lambda item: (item.method, item.request.context.tobytes(), item.order))
    unit: list[PlannedRequest] = []
    cost, previous = 0, np.empty(0, np.int32)
    for item in planned:
        request = item.request
        shared = shared_length(previous, request.context)
        # Another worker would read the shared prefix again, so a unit must outweigh it.
        if cost >= max(target_cost, 2 * shared) and item.key != unit[-1].key:
            yield unit, cost
            unit, cost = [], 0
        unit.append(item)
        cost += request.prompt_tokens - shared
        cost += generation_cost(request.decoding.max_new_tokens) if request.decoding else 0
        previous = request.context
    if unit:
        yield unit, cost
