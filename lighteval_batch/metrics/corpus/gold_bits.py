"""`gold_bits_per_byte`: how many bits a model needs for the right answer, given the prompt."""

from lighteval_batch.metrics.corpus.perplexity import CorpusLevelPerplexityMetric
from lighteval_batch.metrics.corpus.preparators import CorpusItem
from lighteval_batch.metrics.metric import CorpusLevelMetric, Metric, SampleLevelComputation
from lighteval_batch.samples import Doc, ModelResponse, SamplingMethod, as_list, question_of

GOLD_BITS = "gold_bits_per_byte"


class GoldChoicePreparator(SampleLevelComputation):
    """Gives the log-probability and the bytes of the first gold among a sample's scored choices."""

    needs_gold = True

    def compute(self, doc: Doc, model_response: ModelResponse) -> CorpusItem:
        logprob = model_response.logprobs[as_list(doc.gold_index)[0]]
        return _item(logprob, doc, doc.get_golds()[0])


class GoldTextPreparator(SampleLevelComputation):
    """Gives the log-probability and the bytes of a gold that was scored on its own."""

    needs_gold = True

    def compute(self, doc: Doc, model_response: ModelResponse) -> CorpusItem:
        return _item(model_response.logprobs[0], doc, spaced_gold(doc))


def gold_bits_per_byte(*, of_choices: bool) -> Metric:
    """Returns the metric for a task that scores its choices, or for one that generates."""
    if of_choices:
        return gold_bits_by(GoldChoicePreparator(), SamplingMethod.LOGPROBS)
    return gold_bits_by(GoldTextPreparator(), SamplingMethod.SCORED_GOLD)


def gold_bits_by(prepare: SampleLevelComputation, method: SamplingMethod) -> Metric:
    """Returns the metric, given what finds each gold's log-probability and bytes."""
    rate = CorpusLevelPerplexityMetric("bits_per_byte")
    return CorpusLevelMetric(GOLD_BITS, False, method, prepare, rate)


def gold_text(doc: Doc) -> str:
    """Returns the first gold that is not blank, or an empty text if there is none."""
    return next(filter(str.strip, doc.get_golds()), "")


def spaced_gold(doc: Doc) -> str:
    """Returns the gold text as it follows a plain prompt, parted from it as a shot's gold is."""
    gold = gold_text(doc)
    return gold if _closing_space(doc) or gold[:1].isspace() else doc.gold_prefix + gold


def _item(logprob: float, doc: Doc, gold: str) -> CorpusItem:
    # White space that ends a prompt is scored with the gold. A chat template's is not counted,
    # so that every model has the same bytes.
    return CorpusItem(logprobs=logprob, weights=len((_closing_space(doc) + gold).encode()))


def _closing_space(doc: Doc) -> str:
    question = doc.messages[-1]["content"] if doc.messages else question_of(doc)
    return question[len(question.rstrip()) :]
