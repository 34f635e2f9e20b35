"""Under-sampling by distance to the smallest class."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamsample._utils.checks import check_number
from streamsample._utils.state import stored_as
from streamsample.batch.base import AmountSampler
from streamsample.batch.plan import Plan
from streamsample.batch.table import Table
from streamsample.batch.warnings import warn
from streamsample.core.labels import Label
from streamsample.neighbors.points import Points, distances_to
from streamsample.neighbors.search import nearest
from streamsample.neighbors.summed import SummedDistances


@stored_as("batch.near_miss")
class NearMiss(AmountSampler):
    """Keep the rows that lie nearest to the smallest class (Zhang and Mani, 2003).

    Parameters
    ----------
    version : {1, 2, 3}
        1 keeps the rows with the least mean distance to their nearest rows of the smallest
        class, and 2 to their farthest. 3 shortlists the rows nearest to each row of the smallest
        class, and keeps those of them with the greatest mean distance. In this it follows
        imbalanced-learn, where that differs from the paper. If the shortlist is too short,
        version 1 makes up the quota, and a warning says so.
    n_neighbors : int
        How many rows the mean is over.
    n_neighbors_ver3 : int
        How many rows each row of the smallest class puts on the shortlist.
    desired_dist : dict, optional
        Each class's share of the result.
    multiplier : float, optional
        Divides each class's imbalance ratio, stopping at balance.
    sampling_strategy : str, float, dict or callable
        The amount, as in imbalanced-learn: the rows for each class (or a function of y that gives
        them), the rare class's ratio to the common one, or a word such as ``"all"``.
    categorical_features : list of names, positions or booleans, optional
        Columns that are categories although their dtype is numeric.
    n_jobs : int, optional
        At most this many threads. By default, as many as BLAS uses.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0], [5.0], [6.0]], [0, 0, 0, 0, 1, 1]
    >>> NearMiss(n_neighbors=1).fit_resample(X, y)
    ([[2.0], [3.0], [5.0], [6.0]], [0, 0, 1, 1])
    """

    _sampling_type = "under-sampling"
    _method = "under"

    def __init__(
        self,
        *,
        version: int = 1,
        n_neighbors: int = 3,
        n_neighbors_ver3: int = 3,
        desired_dist: Mapping[Label, float] | None = None,
        multiplier: float | None = None,
        sampling_strategy: Any = "auto",
        categorical_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.version = version
        self.n_neighbors = n_neighbors
        self.n_neighbors_ver3 = n_neighbors_ver3
        self.desired_dist = desired_dist
        self.multiplier = multiplier
        self.sampling_strategy = sampling_strategy
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs

    def _draw(self, table: Table, quotas: dict[Label, int], rng: np.random.Generator) -> Plan:
        if self.version not in (1, 2, 3):
            raise ValueError(f"version must be 1, 2 or 3, got {self.version!r}")
        check_number(self.n_neighbors, "n_neighbors", whole=True)
        check_number(self.n_neighbors_ver3, "n_neighbors_ver3", whole=True)
        categorical = self._categorical(table)
        classes = table.classes
        kept = np.ones(table.n_rows, bool)
        for label, quota in quotas.items():
            if quota < classes.counts[label]:
                kept &= ~classes.mask(label)
                kept[self._choose(table, categorical, label, quota)] = True
        return Plan(table.n_rows, kept.nonzero()[0])

    def _choose(
        self, table: Table, categorical: frozenset[int], label: Label, quota: int
    ) -> np.ndarray:
        rows = table.classes.rows(label)
        far = self.version == 2
        points = table.remember(("points", categorical), lambda: table.points(categorical))
        rare = points[table.classes.rows(table.classes.smallest)]
        chosen = rows[:0]
        if self.version == 3:
            key = ("shortlist", label, self.n_neighbors, self.n_neighbors_ver3, categorical)
            chosen = table.remember(key, lambda: self._shortlist(points, rare, rows))[:quota]
            if len(chosen) == quota:
                return chosen
            warn(
                f"NearMiss-3 shortlists {len(chosen):,} rows of class {label!r}, short of "
                f"{quota:,}: version 1 chooses the rest"
            )
            rows = np.setdiff1d(rows, chosen, assume_unique=True)
        summed = table.remember(
            ("summed", self.n_neighbors, far, categorical),
            lambda: SummedDistances(rare, points, self.n_neighbors, far=far),
        )
        return np.concatenate([chosen, summed.least(rows, quota - len(chosen))])

    def _shortlist(self, points: Points, rare: Points, rows: np.ndarray) -> np.ndarray:
        """The rows nearest to any row of the smallest class, the farthest from it first."""
        listed = rows[np.unique(nearest(points[rows], rare, self.n_neighbors_ver3))]
        some = points[listed]
        summed = distances_to(rare, some, nearest(rare, some, self.n_neighbors)).sum(axis=1)
        return listed[np.argsort(-summed, kind="stable")]
