"""Any number of resamples of one table, for the members of an ensemble."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from streamsample.batch.base import Sampler
from streamsample.batch.draws import as_generator
from streamsample.batch.plan import Plan
from streamsample.batch.table import Table
from streamsample.batch.training import described


def cloned_steps(sampler: Any) -> list[Sampler]:
    if sampler is None or (isinstance(sampler, str) and sampler == "passthrough"):
        return []
    steps = list(sampler) if isinstance(sampler, list | tuple) else [sampler]
    for step in steps:
        if not isinstance(step, Sampler):
            raise TypeError(
                "sampler must be one from streamsample.batch, such as SMOTE(), a list of them, or "
                f"None; got {described(step)}"
            )
    return list(map(clone, steps))


class Sample(NamedTuple):
    sources: np.ndarray
    """For each row, the one in the table that it is, copies or grew from."""
    X: Any = None
    """The rows, unless all of them are the table's own."""


class Samples:
    """The table remembers its neighbours, so the first sampler searches for them only once."""

    def __init__(self, sampler: Any, table: Table, random_state: Any) -> None:
        self._steps = cloned_steps(sampler)
        self._table = table
        # One seed serves all draws. A sampler's own would give every member the same rows.
        seeds = [random_state, *(step.get_params().get("random_state") for step in self._steps)]
        self.rng = as_generator(next((seed for seed in seeds if seed is not None), None))
        for step in self._steps:
            step.random_state = self.rng

    @property
    def drop_at_random(self) -> bool:
        return any(
            step._sampling_type == "under-sampling" and "random_state" in step.get_params()
            for step in self._steps
        )

    def draw(self) -> Sample:
        if not self._steps:
            return Sample(np.arange(self._table.n_rows))
        *first, last = self._steps
        table = self._table
        plans: list[Plan] = []
        for step in first:
            plans.append(step._plan(table))
            table = Table(*step._build(table, plans[-1]))
        plans.append(last._plan(table))
        sources = plans[0].sources()
        for plan in plans[1:]:
            sources = sources[plan.sources()]
        if all(plan.partner is None for plan in plans):
            return Sample(sources)
        return Sample(sources, last._build(table, plans[-1])[0])
