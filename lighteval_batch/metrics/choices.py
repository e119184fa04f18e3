"""Metrics over the log-likelihoods of a sample's choices."""

from collections.abc import Sequence

from lighteval_batch.samples import Doc, ModelResponse, as_list


def accuracy(doc: Doc, model_response: ModelResponse) -> int:
    return _best_is_gold(doc, model_response.logprobs)


def accuracy_per_character(doc: Doc, model_response: ModelResponse) -> int:
    """A choice's first space does not count as a character."""
    lengths = [max(len(choice.removeprefix(" ")), 1) for choice in doc.choices or []]
    scores = [total / n for total, n in zip(model_response.logprobs, lengths, strict=True)]
    return _best_is_gold(doc, scores)


def _best_is_gold(doc: Doc, scores: Sequence[float]) -> int:
    best = max(range(len(scores)), key=scores.__getitem__)
    return int(best in as_list(doc.gold_index))
