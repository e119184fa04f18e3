"""Finds the gold in an lm-eval task's requests, for `gold_bits_per_byte`."""

from collections.abc import Sequence
from typing import Any, NamedTuple, override

from lighteval_batch.errors import InputError
from lighteval_batch.metrics.corpus.gold_bits import GOLD_BITS
from lighteval_batch.metrics.corpus.preparators import CorpusItem
from lighteval_batch.metrics.metric import SampleLevelComputation
from lighteval_batch.samples import Doc, ModelResponse, SamplingMethod, as_list


class Gold(NamedTuple):
    """One sample's right answer."""

    place: int  # among the sample's log-probabilities
    text: str  # as it follows the plain prompt
    size: int  # in bytes, with the white space that ends that prompt


class Golds(SampleLevelComputation):
    """Gives each sample's gold its log-probability and bytes.

    Where lm-eval scores choices, the gold is among them. Elsewhere it needs a request of its own.
    """

    def __init__(self, task: Any, docs: Sequence[Doc], requests: Sequence[Sequence[Any]]) -> None:
        generates = any(request.request_type == "generate_until" for request in requests[0])
        self.method = SamplingMethod.SCORED_GOLD if generates else SamplingMethod.LOGPROBS
        find = _generated if generates else _scored
        self._golds: dict[str, Gold] = {}
        for doc, own in zip(docs, requests, strict=True):
            if not (gold := find(task, doc, own)):
                raise InputError(
                    f"The metric {GOLD_BITS} scores the text of the right answer, and row "
                    f"{doc.id} (counted from 0) has none. Leave that metric out."
                )
            self._golds[doc.id] = gold

    def text(self, doc: Doc) -> str:
        return self._golds[doc.id].text

    @override
    def compute(self, doc: Doc, model_response: ModelResponse) -> CorpusItem:
        gold = self._golds[doc.id]
        return CorpusItem(logprobs=model_response.logprobs[gold.place], weights=gold.size)


def _scored(task: Any, doc: Doc, requests: Sequence[Any]) -> Gold | None:
    pairs = [request.args for request in requests if request.request_type == "loglikelihood"]
    if task.config.doc_to_choice is None:
        return _gold(0, *pairs[0]) if len(pairs) == 1 else None
    places = (place for place in as_list(doc.gold_index) if place < len(pairs))
    return next((_gold(place, *pairs[place]) for place in places), None)


def _generated(task: Any, doc: Doc, requests: Sequence[Any]) -> Gold | None:
    first = next(request for request in requests if request.request_type == "generate_until")
    # A task with no right answer, such as IFEval, has one number as every row's target.
    is_placeholder = isinstance(task.config.doc_to_target, int) and not task.config.doc_to_choice
    if is_placeholder or task.doc_to_target(first.doc) is None:
        return None
    context, text = first.args[0], next(filter(str.strip, doc.get_golds()), "")
    is_parted = context[-1:].isspace() or text[:1].isspace()
    return _gold(0, context, text if is_parted else task.config.target_delimiter + text)


def _gold(place: int, context: str, text: str) -> Gold | None:
    closing = context[len(context.rstrip()) :]
    return Gold(place, text, len((closing + text).encode())) if text.strip() else None
