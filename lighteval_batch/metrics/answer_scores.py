"""Scores a sample's answers one by one, and each only once, however many metrics ask."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from lighteval_batch.samples import Doc, ModelResponse, as_list

type Notes = dict[str, Any]  # what a scoring function added to `doc.specific`
type Scored = tuple[float, Notes]


class AnswerScores:
    """Remembers the latest sample: metrics with a time limit score it one after the other."""

    def __init__(self) -> None:
        self._doc: Doc | None = None
        self._known: dict[Any, Scored] = {}
        self._noted = 0

    def get(self, scorer: Any, doc: Doc, choices: list[Any], texts: list[str]) -> list[Scored]:
        """`scorer` sees the sample with these choices. Its notes are gathered in `doc.specific`."""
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
            gather_notes(doc, [notes for _, notes in results])
        return results


def _score(scorer: Any, doc: Doc, choices: list[Any], text: str) -> Scored:
    before = {key: value for key, value in (doc.specific or {}).items() if key != "timed_out"}
    alone = replace(doc, choices=choices, specific=dict(before), num_samples=1)
    response = ModelResponse(text=[text])
    if hasattr(scorer, "compute"):
        score = scorer.compute(doc=alone, model_response=response)
    else:
        score = scorer(alone, response)
    if isinstance(score, dict):  # a grouping's first score is its main one
        score = next(iter(score.values()))
    return score, new_notes(alone, before)


def new_notes(doc: Doc, before: Notes) -> Notes:
    after = (doc.specific or {}).items()
    return {key: v for key, v in after if key not in before or v is not before[key]}


def gather_notes(doc: Doc, notes: list[Notes]) -> None:
    gathered: Notes = defaultdict(list)
    for note in notes:
        for key, value in note.items():
            gathered[key] += as_list(value)
    if "extracted_golds" in notes[0]:
        gathered["extracted_golds"] = notes[0]["extracted_golds"]
    if "timed_out" in gathered:
        earlier = (doc.specific or {}).get("timed_out", 0)
        gathered["timed_out"] = max(sum(gathered["timed_out"]), earlier)
    if gathered:
        doc.specific = (doc.specific or {}) | gathered
