"""Replays of runs that stop early: the samples that they take, and how often they are wrong."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.stopping import exact, savings, worst_cases
from benchmarks.table import Row


def all_rows(data: Path, seed: int) -> Iterator[Row]:
    yield from savings.rows(data, seed)
    yield from worst_cases.rows(seed)
    yield from exact.rows()
