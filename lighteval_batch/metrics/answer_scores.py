"""Scores a sample's answers one by one, and each only once, however many metrics ask."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from lighteval_batch.samples import NO_NOTES, Doc, ModelResponse, Notes, as_list

type Scored = tuple[float, Notes]


class AnswerScores:
    """Remembers the latest sample: metrics with a time limit score it one after the other."""

    def __init__(self) -> None:
        self._doc: Doc | None = None
        self._known: dict[Any, Scored] = {}
        self._noted = 0

    def get(self, scorer: Any, doc: Doc, choices: list[Any], texts: list[str]) -> list[Scored]:
        """`scorer` sees the sample with these choices. Its notes are gathered in `doc.notes`."""
        if doc is not self._doc:
            self._doc, self._known, self._noted = doc, {}, 0
        # Metrics made by `sample_params` hold equal copies of one scorer.
        identity = (type(scorer), repr(vars(scorer))) if hasattr(scorer, "compute") else scorer
        setting, results = (identity, repr(choices), repr(doc.gold_index)), []
        for text in texts:
            if (setting, text) not in self._known:
                self._known[setting, text] = _score(scorer, doc, choices, text)
            results.append(self._known[setting, text])
        if len(texts) >= self._noted:
            self._noted = len(texts)
            doc.notes |= gathered([notes for _, notes in results])
        return results


def _score(scorer: Any, doc: Doc, choices: list[Any], text: str) -> Scored:
    before = doc.specific or {}
    alone = replace(doc, choices=choices, specific=dict(before), num_samples=1, notes=NO_NOTES)
    response = ModelResponse(text=[text])
    if hasattr(scorer, "compute"):
        score = scorer.compute(doc=alone, model_response=response)
    else:
        score = scorer(alone, response)
    if isinstance(score, dict):  # a grouping's first score is its main one
        score = next(iter(score.values()))
    return score, notes_of(alone, before)


def notes_of(doc: Doc, before: dict[str, Any]) -> Notes:
    """Returns the doc's notes, with what a metric has written into `specific` since `before`.

    That is how a metric written for lighteval reports what it read.
    """
    after = (doc.specific or {}).items()
    written = {key: value for key, value in after if key not in before or value is not before[key]}
    if not written:
        return doc.notes
    predictions, golds = (
        as_list(written.pop(key)) if key in written else None
        for key in ("extracted_predictions", "extracted_golds")
    )
    return Notes(predictions, golds, written) | doc.notes


def gathered(of_answers: Sequence[Notes]) -> Notes:
    """Joins the notes on each of a sample's answers into those on the sample."""
    other: defaultdict[str, list[Any]] = defaultdict(list)
    for notes in of_answers:
        for key, value in notes.other.items():
            other[key] += as_list(value)
    read = [n.extracted_predictions for n in of_answers if n.extracted_predictions is not None]
    return Notes(
        list(chain(*read)) if read else None,
        of_answers[0].extracted_golds,
        dict(other),
        sum(notes.timed_out for notes in of_answers),
        sum(notes.no_verdict for notes in of_answers),
    )
