"""A task whose requests are all another task's too is not asked. Merge copies their answers."""

import numpy as np
import pyarrow.compute as pc

from lighteval_batch.runs.attempt import units_by_task
from lighteval_batch.runs.records import Plan
from lighteval_batch.runs.units import UnitReader


def lenders_of(plan: Plan, reader: UnitReader) -> dict[str, list[str]]:
    """For each task that has no request of its own, the tasks that ask them.

    A request is the largest task's, or of equals the first one's. The cache has no say in that,
    so a run that resumes goes on with the task that it began.
    """
    by_task = {name: units for name, units in units_by_task(plan).items() if units}
    if len(by_task) < 2:
        return {}
    sizes = {name: sum(plan.units[unit].requests for unit in by_task[name]) for name in by_task}
    names = sorted(sizes, key=lambda name: -sizes[name])
    keys = reader.column([unit for name in names for unit in by_task[name]], "key")
    ends = np.cumsum([sizes[name] for name in names])
    owners = ends.searchsorted(pc.index_in(keys, keys).to_numpy(), "right")
    return {
        names[place]: [names[owner] for owner in np.unique(own)]
        for place, own in enumerate(np.split(owners, ends[:-1]))
        if place not in own
    }
