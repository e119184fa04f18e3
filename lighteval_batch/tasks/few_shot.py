"""Picks each sample's shots. The draws are lighteval's, but its `random` draws nothing."""

import random
from collections import defaultdict
from itertools import chain, cycle

from lighteval_batch.errors import InputError
from lighteval_batch.samples import Doc


class ShotPicker:
    """Picks shots from a pool of rows, in one of the ways that `few_shots_select` names."""

    def __init__(
        self,
        pool: list[Doc],
        count: int,
        selection: str,
        draws: random.Random,
        *,
        same_rows: bool = False,
        seed: int = 0,
    ) -> None:
        if seed and selection == "sequential":
            start = count * seed % max(len(pool), 1)
            pool = pool[start:] + pool[:start]
        elif selection == "random":
            pool = list(pool)
            random.Random(seed).shuffle(pool)
        self._same_rows = same_rows
        self._pool, self._count, self._selection, self._draws = pool, count, selection, draws
        # One more than is needed, in case the sample itself is among them.
        self._spare = min(count + 1, len(pool))
        self._fixed = _balanced(pool, self._spare, seed) if selection == "balanced" else []

    def pick(self, sample: Doc) -> list[Doc]:
        """Returns a sample's shots. The pool's next row stands in for the sample or its copy."""
        shots: dict[int, Doc] = {}
        for shot in chain(self._candidates(), self._pool):
            is_same_row = self._same_rows and shot.id == sample.id
            if not is_same_row and (shot.query, shot.choices) != (sample.query, sample.choices):
                shots[id(shot)] = shot
            if len(shots) == self._count:
                return list(shots.values())
        raise InputError(
            f"It asks for {self._count} shots, but only {len(shots)} other rows can serve as "
            "shots. Ask for fewer."
        )

    def _candidates(self) -> list[Doc]:
        match self._selection:
            case "random_sampling":
                return self._draws.sample(self._pool, self._spare)
            case "random_sampling_from_train":
                return self._draws.sample(self._pool, min(self._count, len(self._pool)))
        # `sequential` and `random` take the pool in its order.
        return self._fixed


def _balanced(pool: list[Doc], count: int, seed: int) -> list[Doc]:
    """Draws a row of each label in turn, the commonest labels first."""
    draws = random.Random(seed)
    by_label: defaultdict[str | int, list[Doc]] = defaultdict(list)
    for doc in pool:
        label = doc.fewshot_sorting_class
        by_label[doc.get_golds()[0] if label is None or label == "" else label].append(doc)

    by_size: defaultdict[int, list[str | int]] = defaultdict(list)
    for label in sorted(by_label, key=lambda label: (isinstance(label, str), label)):
        by_size[len(by_label[label])].append(label)
    labels = []
    for size in sorted(by_size, reverse=True):
        draws.shuffle(by_size[size])
        labels += by_size[size]

    shots: list[Doc] = []
    turns = cycle(labels)
    while len(shots) < count:
        if rows := by_label[next(turns)]:
            shots.append(rows.pop(draws.randrange(len(rows))))
    return shots
