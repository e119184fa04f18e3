"""Generated text against the gold text."""

from statistics import fmean

from lighteval_batch.samples import Doc, ModelResponse


def exact_match(doc: Doc, model_response: ModelResponse) -> float:
    """The share of generations that equal a gold, whitespace at the ends aside."""
    golds = {gold.strip() for gold in doc.get_golds()}
    return fmean(bool(text) and text.strip() in golds for text in model_response.final_text)
