"""Reads the label of a reply that commits to none in so many words, from how it ends."""

import re
from functools import lru_cache

from lighteval_batch.metrics.extraction.commitments import last_sentence
from lighteval_batch.metrics.extraction.final_answer import (
    final_label,
    final_words,
    labels_in,
    undressed,
)

_OPTION = re.compile(r"^(?:Options: )? ?\(?([A-Z])[.):] (.+)", re.MULTILINE)
_YES_OR_NO, _TRUE_OR_FALSE = ("yes", "no"), ("true", "false")
_SYNONYMS: dict[tuple[str, ...], tuple[str, ...]] = {
    _YES_OR_NO: _TRUE_OR_FALSE,
    _TRUE_OR_FALSE: _YES_OR_NO,
}
_NEGATIONS = {"not", "never", "cannot"}
_FILLERS = "so therefore thus hence indeed do does did will it is the"


def settled_label(
    reply: str, labels: tuple[str, ...], prompt: str, *, anywhere: bool
) -> str | None:
    """The label that a reply commits to or concludes with, or whose option it spells out."""
    return final_label(
        reply, labels, anywhere=anywhere, otherwise=lambda: _concluded(reply, labels, prompt)
    )


def _concluded(reply: str, labels: tuple[str, ...], prompt: str) -> str | None:
    sentence, stated = _ending(reply)
    if stated in (synonyms := _SYNONYMS.get(labels, ())):
        return labels[synonyms.index(stated)]
    options = {label: undressed(text).casefold() for label, text in _OPTION.findall(prompt)}
    named = [label for label in labels if options.get(label) == stated]
    # A capital on its own may be a variable.
    if not sentence:
        return named[0] if len(named) == 1 else None
    named = named or [
        label
        for label in labels_in(sentence, labels)
        if len(label) > 1 or f"({label})" in sentence or f"ption {label}" in sentence
    ]
    named = named or [label for label in labels if _ends_with(sentence, options.get(label))]
    if len(named) == 1:
        return named[0]
    return _echoed(sentence, prompt) if labels == _YES_OR_NO and not named else None


@lru_cache  # short replies repeat
def _ending(reply: str) -> tuple[str, str]:
    """Its last sentence, and its answer as text."""
    return last_sentence(reply), final_words(reply)[0].casefold()


def _ends_with(sentence: str, option: str | None) -> bool:
    """As "So Eve finished last" does, where no other words could deny the option."""
    lead, found, rest = undressed(sentence).casefold().rpartition(option or "\0")
    is_at_the_end = bool(found) and not rest and not lead[-1:].isalnum()
    return is_at_the_end and set(_stems(lead)) <= set(_stems(_FILLERS))


def _echoed(sentence: str, prompt: str) -> str | None:
    """Yes or no, from a sentence that repeats the question as a statement or as its denial."""
    question = _stems(re.split(r"[.\n]", prompt.rpartition("?")[0])[-1])
    said = _stems(sentence.rpartition(", so ")[2])
    if not said or said[-1:] != question[-1:] or _NEGATIONS.intersection(question):
        return None
    if set(said) - set(_stems(_FILLERS)) - _NEGATIONS - set(question):
        return None
    return "no" if _NEGATIONS.intersection(said) else "yes"


def _stems(text: str) -> list[str]:
    plain = text.casefold().replace("\u2019", "'").replace("n't", " not")
    return [word.removesuffix("s") for word in re.findall(r"\w+", plain)]
