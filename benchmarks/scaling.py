"""A simulation: how near to the ideal time many uneven shards finish."""

import heapq
import random
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest.mock import patch

from benchmarks.sleeping import BATCH, Shard, Workload, run_shards
from benchmarks.table import Row
from lighteval_batch.runs.attempt import Attempt
from lighteval_batch.runs.units import UnitReader
from lighteval_batch.work import feed

SECTION = "Scaling (simulated)"
# Reasoning answers. At 25 ms a token a shard would work for 20 minutes; this plays 25 times faster.
WORKLOAD = Workload(
    requests_per_shard=1600, median_tokens=300, sigma=1, max_new_tokens=2048, token_seconds=0.001
)
SHARD_COUNTS = 8, 32, 128
SLOW, LATE = Shard(slowness=3), Shard(delay_seconds=15)
SHUFFLES = 5


def ideal_seconds(tokens: int, shards: Sequence[Shard]) -> float:
    """Every place in every batch is in use, from each shard's start to one common end."""
    rates = [BATCH / (WORKLOAD.token_seconds * shard.slowness) for shard in shards]
    missed = sum(rate * shard.delay_seconds for rate, shard in zip(rates, shards, strict=True))
    return (tokens + missed) / sum(rates)


def fixed_seconds(lengths: list[int], shards: Sequence[Shard], seed: int) -> float:
    """Computed, with no overhead: the requests are shuffled and dealt once."""
    shuffled, ends = random.Random(seed).sample(lengths, len(lengths)), []
    for index, shard in enumerate(shards):
        places = [0] * BATCH
        for length in shuffled[index :: len(shards)]:
            heapq.heapreplace(places, places[0] + length)
        ends.append(shard.delay_seconds + max(places) * WORKLOAD.token_seconds * shard.slowness)
    return max(ends)


def _open_plan(attempt: Attempt) -> Attempt:
    """Before the clock starts. It takes a shard 60 ms, but here they would queue for the cores."""
    patch.object(feed, "UnitReader", return_value=UnitReader(attempt.run)).start()
    return attempt


def rows_for(count: int, scratch: Path) -> Iterator[Row]:
    folder = scratch / f"scaling-{count}"
    attempt = WORKLOAD.planned(count, folder, storage=str(folder))
    shards = [SLOW, LATE, *[Shard()] * (count - 2)]
    began_at, reports = run_shards(attempt, WORKLOAD, shards, lambda: _open_plan(attempt))
    markers = Path(attempt.claims.path).glob("*.done")
    seconds = max(marker.stat().st_mtime for marker in markers) - began_at
    lengths = WORKLOAD.lengths(attempt)
    ideal = ideal_seconds(sum(lengths), shards)
    fixed = statistics.mean(fixed_seconds(lengths, shards, seed) for seed in range(SHUFFLES))
    beside = f"{seconds:.1f} s, ideal {ideal:.1f} s; shuffled fixed shards {ideal / fixed:.0%}"
    name = f"{count} shards, one slow and one late"
    yield Row(SECTION, f"{name}: of the ideal speed", 100 * ideal / seconds, "%", 90, beside=beside)
    twice = sum(report.tokens for report in reports) / sum(lengths) - 1
    yield Row(SECTION, f"{name}: done twice", 100 * twice, "%", 2, lower_is_better=True)


def rows(datasets_dir: Path, scratch: Path) -> Iterator[Row]:
    for count in SHARD_COUNTS:
        yield from rows_for(count, scratch)
