"""What each sample gives to a metric over the corpus."""

import math
import re
from typing import Any

from lighteval_batch.metrics.choices import Ranking, best, choice_scores
from lighteval_batch.metrics.metric import SampleLevelComputation, one_of
from lighteval_batch.samples import Doc, ModelResponse, as_list


class CorpusItem(dict[str, Any]):
    """What one sample gives to a corpus metric, stored as a struct in the details.

    Functions written for lighteval read it as `item.golds`.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class GenerativePreparator(SampleLevelComputation):
    needs_gold = True

    def compute(self, doc: Doc, model_response: ModelResponse) -> CorpusItem:
        return CorpusItem(golds=doc.get_golds(), preds=model_response.final_text)


class LoglikelihoodPreparator(Ranking):
    """Gives a sample's golds and its likeliest choice.

    With `is_single_token`, `golds` is the first gold's index instead of a list.
    """

    def __init__(self, is_single_token: bool = False) -> None:
        self.is_single_token = is_single_token

    def compute(self, doc: Doc, model_response: ModelResponse) -> CorpusItem:
        golds, chosen = as_list(doc.gold_index), best(choice_scores(doc, model_response))
        return CorpusItem(golds=golds[0] if self.is_single_token else golds, preds=chosen)


class PerplexityPreparator(SampleLevelComputation):
    def __init__(self, units_type: str) -> None:
        self.units_type = units_type

    def check(self) -> None:
        one_of("units_type", self.units_type, ("words", "bytes"))

    def compute(self, doc: Doc, model_response: ModelResponse) -> CorpusItem:
        return self._item(model_response.logprobs, doc.original_query or doc.query)

    def _item(self, logprobs: list[float], text: str) -> CorpusItem:
        units = re.split(r"\s+", text) if self.units_type == "words" else text.encode()
        return CorpusItem(logprobs=math.fsum(logprobs), weights=len(units))


class TargetPerplexityPreparator(PerplexityPreparator):
    """Gives the log-probability and the length of the golds, given the query."""

    needs_gold = True

    def compute(self, doc: Doc, model_response: ModelResponse) -> CorpusItem:
        logprobs = [model_response.logprobs[index] for index in as_list(doc.gold_index)]
        return self._item(logprobs, " ".join(doc.get_golds()))
