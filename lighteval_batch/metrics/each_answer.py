"""Scores a sample's several answers one by one, with a metric that reads only one."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from numbers import Real
from statistics import fmean
from typing import Any, SupportsIndex

import numpy as np

from lighteval_batch.samples import NO_NOTES, Doc, ModelResponse, Notes, as_list

type Scores = dict[str, Any]
type Compute = Callable[[Sequence[Doc], Sequence[ModelResponse]], list[Scores]]

_BY_ANSWER = "text text_post_processed extracted output_tokens reasonings finish_reasons logprobs"
_READ_ALL = """
    __add__ __contains__ __eq__ __ge__ __gt__ __le__ __lt__ __mul__ __ne__ __repr__ __reversed__
    __rmul__ copy count index pop remove reverse sort
"""


class PerAnswer(list[Any]):
    """A row's values, one for each answer, where their mean would be no value of the metric."""


class _Watched(list[Any]):
    """A list that records in `places` which items are read.

    `dataclasses.asdict` makes one without `places`.
    """

    def __init__(self, items: Iterable[Any], places: set[int] | None = None) -> None:
        super().__init__(items)
        self.places = set() if places is None else places

    def __getitem__(self, index: Any) -> Any:
        item, place = super().__getitem__(index), range(len(self))[index]
        self.places.update([place] if isinstance(place, int) else place)
        return item

    def __iter__(self) -> Iterator[Any]:
        for place, item in enumerate(super().__iter__()):
            self.places.add(place)
            yield item

    def __radd__(self, other: list[Any]) -> list[Any]:
        return other + list(self)

    def __reduce_ex__(self, _: SupportsIndex) -> tuple[Any, ...]:
        return list, (list(self),)


def _reading_all(method: Callable[..., Any]) -> Callable[..., Any]:
    def watched(self: _Watched, *arguments: Any, **keywords: Any) -> Any:
        self.places.update(range(len(self)))
        return method(self, *arguments, **keywords)

    return watched


for _name in _READ_ALL.split():
    setattr(_Watched, _name, _reading_all(getattr(list, _name)))


def over_each_answer(
    compute: Compute, docs: Sequence[Doc], responses: Sequence[Any], *, is_corpus: bool
) -> list[Scores]:
    """Scores the rows, with each answer first in turn if the metric reads only the first.

    A corpus metric's values are ingredients, which are kept apart.
    """
    counts = {len(one.text) if isinstance(one, ModelResponse) else 0 for one in responses}
    if len(counts) != 1 or (count := counts.pop()) < 2:
        return compute(docs, responses)
    places: set[int] = set()
    before = [dict(doc.specific or {}) for doc in docs]
    earlier = [doc.notes for doc in docs]
    turns, notes = [], []
    for first in range(count):
        turn_docs = docs
        if first:
            turn_docs = [
                replace(d, specific=dict(b) or None) for d, b in zip(docs, before, strict=True)
            ]
        for doc in turn_docs:
            doc.notes = NO_NOTES
        turns.append(
            compute(turn_docs, [_rotated(response, first, places) for response in responses])
        )
        notes.append(list(map(notes_of, turn_docs, before)))
        if places != {0}:
            break
    reads_first = places == {0}
    for doc, of_others, *of_answers in zip(docs, earlier, *notes, strict=True):
        doc.notes = of_others | (gathered(of_answers) if reads_first else of_answers[0])
    if not reads_first:
        return turns[0]
    return [_combined(row, is_corpus) for row in zip(*turns, strict=True)]


def _rotated(response: ModelResponse, first: int, places: set[int]) -> ModelResponse:
    lists: dict[str, Any] = {
        name: _Watched(items[first:] + items[:first], places)
        for name in _BY_ANSWER.split()
        if len(items := getattr(response, name) or []) == len(response.text)
    }
    return replace(response, **lists)


def _combined(turns: Sequence[Scores], is_corpus: bool) -> Scores:
    scores: Scores = {}
    for name in {name: None for turn in turns for name in turn}:
        values = [turn.get(name) for turn in turns]
        given = [value for value in values if value is not None]
        if not given:
            scores[name] = None
        elif not is_corpus and all(isinstance(value, Real | np.bool_) for value in given):
            scores[name] = fmean(given)
        else:
            scores[name] = PerAnswer(values)
    return scores


def by_answer(values: Sequence[Any]) -> list[list[Any]]:
    """Returns the corpus of the rows' first answers, that of their second ones, and so on."""
    count = max((len(value) for value in values if isinstance(value, PerAnswer)), default=1)
    return [
        [value[place % len(value)] if isinstance(value, PerAnswer) else value for value in values]
        for place in range(count)
    ]


type Scored = tuple[float, Notes]


class AnswerScores:
    """Scores each answer only once, however many metrics ask.

    It remembers the latest sample: metrics with a time limit score it one after the other.
    """

    def __init__(self) -> None:
        self._doc: Doc | None = None
        self._known: dict[Any, Scored] = {}
        self._noted = 0

    def get(self, scorer: Any, doc: Doc, choices: list[Any], texts: list[str]) -> list[Scored]:
        """Scores each text against these choices, and gathers the scorer's notes in `doc.notes`."""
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
