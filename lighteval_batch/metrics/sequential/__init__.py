"""The statistics of stopping early: what some of the rows show of the run over all of them."""

from lighteval_batch.metrics.sequential.decisions import (
    gate_verdict,
    interval,
    is_beaten,
    is_precise,
    race,
)
from lighteval_batch.metrics.sequential.design import Design, Values, row_order

__all__ = [
    "Design",
    "Values",
    "gate_verdict",
    "interval",
    "is_beaten",
    "is_precise",
    "race",
    "row_order",
]
