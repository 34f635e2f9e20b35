"""What Dask, the search and the combined samplers ask of a sampler.

These members begin with an underscore since they are no part of `fit_resample`'s interface. Within
this package they are the interface, and `base.Sampler` implements it.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Protocol

import numpy as np

from streamsample.batch.containers import Container
from streamsample.batch.plan import Plan
from streamsample.batch.table import Table
from streamsample.core.labels import Label

RowCounts = dict[Label, int]
OnDask = Literal["by partition", "by class"] | None
"""Whether a method works on a partition at a time, needs a whole class, or needs all rows."""


class Planner(Protocol):
    _sampling_type: ClassVar[str]
    _on_dask: ClassVar[OnDask]
    random_state: Any

    def _check_classes(self, counts: Mapping[Label, int]) -> None:
        """Refuse a table that has nothing to balance."""

    def _quotas(self, counts: Mapping[Label, int], y: Any = None) -> RowCounts:
        """The final rows of each class that is resampled. Only a callable strategy reads `y`."""

    def _draw(self, table: Table, quotas: RowCounts, rng: np.random.Generator) -> Plan:
        """The plan that meets `quotas`."""

    def _plan(self, table: Table) -> Plan:
        """The plan for the sampler's own amount and seed. It changes nothing in the sampler."""

    def _categorical(self, table: Table) -> frozenset[int]:
        """The columns named as categorical, once X is known to be fit for distances."""

    def _build(self, table: Table, plan: Plan) -> tuple[Any, Any]:
        """X and y for a plan."""

    def _record_counts(
        self,
        plan: Plan | None,
        quotas: RowCounts,
        before: RowCounts,
        after: RowCounts,
        X: Container,
    ) -> None:
        """Set the fitted attributes."""


class Grower(Planner, Protocol):
    """A planner that interpolates."""

    def _check_parameters(self) -> int:
        """Refuse bad parameters, and return how many neighbours can be partners."""

    def _grow(self, table: Table, label: Label, total: int, rng: np.random.Generator) -> Plan:
        """The plan for `total` new rows of one class."""
