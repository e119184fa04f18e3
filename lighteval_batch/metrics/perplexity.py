"""Perplexities over a corpus: all the log-probability over all the words or bytes."""

import math
import re

from lighteval_batch.samples import Doc, ModelResponse

Weighted = dict[str, float]


def per_word(doc: Doc, model_response: ModelResponse) -> Weighted:
    return _weighted(model_response, len(re.split(r"\s+", doc.original_query or doc.query)))


def per_byte(doc: Doc, model_response: ModelResponse) -> Weighted:
    return _weighted(model_response, len((doc.original_query or doc.query).encode()))


def weighted_perplexity(items: list[Weighted]) -> float:
    try:
        return math.exp(_nats_per_unit(items))
    except OverflowError:
        return math.inf


def bits_per_byte(items: list[Weighted]) -> float:
    return _nats_per_unit(items) / math.log(2)


def _weighted(response: ModelResponse, units: int) -> Weighted:
    return {"logprobs": math.fsum(response.logprobs), "weights": units}


def _nats_per_unit(items: list[Weighted]) -> float:
    return -sum(item["logprobs"] for item in items) / sum(item["weights"] for item in items)
