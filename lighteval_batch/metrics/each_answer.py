"""Gives every answer its turn with a metric that reads only the first.

Nothing in `final_text[0]` declares that, so the metric is watched. If it reads no other answer,
it runs again with each of the others in first place. If it ever does, its first value stands.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Real
from statistics import fmean
from typing import Any, SupportsIndex

import numpy as np

from lighteval_batch.metrics.answer_scores import gathered, notes_of
from lighteval_batch.samples import NO_NOTES, Doc, ModelResponse

type Scores = dict[str, Any]
type Compute = Callable[[Sequence[Doc], Sequence[ModelResponse]], list[Scores]]

_BY_ANSWER = "text text_post_processed output_tokens reasonings finish_reasons logprobs"
_READ_ALL = """
    __add__ __contains__ __eq__ __ge__ __gt__ __le__ __lt__ __mul__ __ne__ __repr__ __reversed__
    __rmul__ copy count index pop remove reverse sort
"""


class PerAnswer(list[Any]):
    """A row's values, one for each answer, where their mean would be no value of the metric."""


class _Watched(list[Any]):
    """Adds the places that are read to `places`. `dataclasses.asdict` makes one without."""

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
    """The rows' scores. A corpus metric's values are ingredients, which are kept apart."""
    counts = {len(own.text) if isinstance(own, ModelResponse) else 0 for own in responses}
    if len(counts) != 1 or (count := counts.pop()) < 2:
        return compute(docs, responses)
    places: set[int] = set()
    before = [dict(doc.specific or {}) for doc in docs]
    earlier = [doc.notes for doc in docs]
    turns, notes = [], []
    for first in range(count):
        own = docs
        if first:
            own = [replace(d, specific=dict(b) or None) for d, b in zip(docs, before, strict=True)]
        for doc in own:
            doc.notes = NO_NOTES
        turns.append(compute(own, [_rotated(response, first, places) for response in responses]))
        notes.append(list(map(notes_of, own, before)))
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
    """The corpus of the rows' first answers, that of their second ones, and so on."""
    count = max((len(value) for value in values if isinstance(value, PerAnswer)), default=1)
    return [
        [value[place % len(value)] if isinstance(value, PerAnswer) else value for value in values]
        for place in range(count)
    ]
