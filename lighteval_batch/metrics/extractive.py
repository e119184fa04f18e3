"""The number, formula or letter in a generation against the one in the gold, by math-verify."""

import re
from statistics import fmean
from string import ascii_uppercase
from typing import Any

from lighteval_batch.samples import Doc, ModelResponse

TIME_LIMIT_SECONDS = 5
DECIMALS = 5
# A finished answer, after which the model has made up and answered a question of its own.
_RUN_ON = re.compile(r"#### *-?[\d,.]+ *(?=\n[^?#]*\?[^#]*#### *-?\d)")


def extractive_match(doc: Doc, model_response: ModelResponse) -> float:
    """The share of generations that match a gold. Records what it read in `doc.specific`."""
    from math_verify import verify

    texts = model_response.final_text
    golds = [_extract_gold(gold) or [gold.strip()] for gold in doc.get_golds()]
    if all(re.fullmatch("[A-Z]", gold.strip()) for gold in doc.get_golds()):
        predictions = [_extract_letter(text) for text in texts]
    else:
        predictions = [_extract(_own_answer(text), latex=True) for text in texts]
    doc.specific = (doc.specific or {}) | {
        "extracted_predictions": [_as_written(found) for found in predictions],
        "extracted_golds": [_as_written(found) for found in golds],
    }
    return fmean(
        any(
            verify(gold, found, float_rounding=DECIMALS, timeout_seconds=TIME_LIMIT_SECONDS)
            for gold in golds
        )
        for found in predictions
    )


def _extract_gold(gold: str) -> list[Any]:
    if re.search(r"\\[a-z]{2}", gold):
        return _extract(gold if "$" in gold else f"${gold.strip()}$", latex=True)
    return _extract(gold, latex=False)


def _extract_letter(text: str) -> list[Any]:
    from math_verify import StringExtractionConfig, parse

    bare = re.sub(r"(?:[$(*]|\\boxed\{)+([A-Z])[$)*}]+", r" \1 ", text).strip()
    letters = StringExtractionConfig(tuple(ascii_uppercase), lowercase=False)
    return parse(bare, [letters], parsing_timeout=TIME_LIMIT_SECONDS)


def _own_answer(text: str) -> str:
    run_on = _RUN_ON.search(text)
    return text[: run_on.end()] if run_on else text


def _extract(text: str, *, latex: bool) -> list[Any]:
    from math_verify import ExprExtractionConfig, LatexExtractionConfig, parse

    targets: list[Any] = [ExprExtractionConfig()]
    if latex:
        targets.insert(0, LatexExtractionConfig(boxed_match_priority=0))
    return parse(text, targets, parsing_timeout=TIME_LIMIT_SECONDS)


def _as_written(found: list[Any]) -> str | None:
    # The matched text comes last. Printing the parsed expression could take for ever.
    return found[-1] if found and isinstance(found[-1], str) else None
