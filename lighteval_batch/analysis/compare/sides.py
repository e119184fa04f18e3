"""One side of a comparison: a run, or a pool of checkpoints and seeds."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any, Self

import numpy as np

from lighteval_batch.config.parsing.text import absolute
from lighteval_batch.config.policy.secrets import refuse_secret
from lighteval_batch.config.steps import sweep_name
from lighteval_batch.errors import InputError, some
from lighteval_batch.results.latest import each_folders_latest, one_models_results
from lighteval_batch.results.reading import Results
from lighteval_batch.results.stops import described


@dataclass(frozen=True)
class Side:
    """Runs whose scores are averaged: first each seed's checkpoints, and then the seeds."""

    seeds: list[list[Results]]  # each in the order of its steps

    @classmethod
    def of(cls, results: Results) -> Self:
        return cls([[results]])

    @property
    def runs(self) -> list[Results]:
        return list(chain(*self.seeds))

    @property
    def last(self) -> Results:
        return self.seeds[-1][-1]

    def by_seed(self, of_runs: Sequence[Any]) -> np.ndarray:
        """Returns each seed's mean, given a number or an array for each run."""
        ends = np.cumsum([len(seed) for seed in self.seeds])[:-1]
        return np.array([own.mean(axis=0) for own in np.split(np.array(of_runs, float), ends)])

    def mean(self, of_runs: Sequence[Any]) -> Any:
        if len(of_runs) == 1:
            return of_runs[0]
        mean = self.by_seed(of_runs).mean(axis=0)
        return mean if mean.ndim else float(mean)


def refuse_stopped(side: Side, use: str) -> None:
    """Raises InputError if a run stopped early. `use` says what it cannot be, as "a baseline"."""
    for run in side.runs:
        if record := run.general.stopped_early:
            raise InputError(
                f"{run.url} cannot be {use}, since it {described(record)}. To finish it, remove "
                "stop_early from its manifest and run that again. Nothing is asked twice."
            )


def find_sides(locations: Sequence[str], last: int | None, *, has_seeds: bool) -> list[Side]:
    """Returns the side in each location, which is one model unless pooling is asked for."""
    if last is None and not has_seeds:
        return [Side.of(one_models_results(location)) for location in locations]
    if last == 0:
        raise InputError("--last must be at least 1.")
    sides = [_pooled(location, last or 1, has_seeds=has_seeds) for location in locations]
    urls = Counter(run.url for side in sides for run in side.runs)
    if both := [url for url, count in urls.items() if count > 1]:
        raise InputError(f"Both sides hold {both[0]}. Give each side runs of its own.")
    return sides


def _pooled(location: str, last: int, *, has_seeds: bool) -> Side:
    """Returns the last checkpoints of each training run in a location.

    A model with no step in its name is a training run by itself.
    """
    found = _matching(location)
    seeds: defaultdict[object, list[Results]] = defaultdict(list)
    for run in sorted(found, key=lambda run: run.step or 0):
        sweep = sweep_name(run.url.rpartition("/")[0]), sweep_name(run.model_name)
        seeds[run.url if run.step is None else sweep].append(run)
    names = [sweep_name(runs[0].model_name) for runs in seeds.values()]
    if len(seeds) > 1 and not has_seeds:
        raise InputError(
            f"{location} holds several training runs: {some(names)}. Name the folder of one, "
            "or add --seeds, or baseline.seeds, if they are seeds of one recipe."
        )
    for name, runs in zip(names, seeds.values(), strict=True):
        if len(runs) < last and runs[0].step is not None and runs[0].url != absolute(location):
            raise InputError(
                f"The last {last} are asked for, and {location} has {len(runs)} of {name}."
            )
    side = Side([runs[-last:] for runs in seeds.values()])
    refuse_stopped(side, "in a pool")
    return side


def _matching(location: str) -> list[Results]:
    """Returns the results in a location, in which `*` stands for any text."""
    refuse_secret("RESULTS", location)
    if "*" not in (pattern := absolute(location).rstrip("/")) or os.path.exists(pattern):
        return each_folders_latest(location)
    folder = pattern.partition("*")[0].rpartition("/")[0] or "/"
    pattern = re.sub(r"[\[?]", r"[\g<0>]", pattern)
    found = each_folders_latest(folder)
    if not (found := [run for run in found if fnmatchcase(f"{run.url}/", f"{pattern}/*")]):
        raise InputError(f"No results match {location}.")
    return found
