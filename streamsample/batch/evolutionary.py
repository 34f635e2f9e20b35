"""Under-sampling that searches for the rows to keep."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamsample._utils.checks import check_number
from streamsample._utils.state import stored_as
from streamsample.batch.base import AmountSampler
from streamsample.batch.evolution import Fitness, evolve
from streamsample.batch.plan import Plan
from streamsample.batch.table import Table
from streamsample.core.labels import Label
from streamsample.neighbors.points import distances_to
from streamsample.neighbors.search import neighbours

MAX_SIZE = 1_000_000
"""The most rows, times the factor by which a class is thinned."""
REACH = 8  # rows that stay among a row's listed neighbours, on average; 1 row in e^8 has none


@stored_as("batch.evolutionary_under_sampler")
class EvolutionaryUnderSampler(AmountSampler):
    """Keep the rows with which the nearest-neighbour rule does best. By default, to balance.

    The method of García and Herrera (2009): a genetic search, for the geometric mean of the
    classes' recalls. Theirs holds the mix near balance by a penalty. Here every choice of rows has
    the asked counts, so any mix can be met, with any number of classes.

    It finds each row's neighbours once. After that, time and memory grow with the rows times the
    factor by which a class is thinned. That product may be at most 1,000,000: for example, 10,000
    rows of which 1% are rare.

    Parameters
    ----------
    n_generations : int
        How long to search. Each generation scores up to 50 choices of rows.
    desired_dist : dict, optional
        Each class's share of the result.
    multiplier : float, optional
        Divides each class's imbalance ratio, stopping at balance.
    sampling_strategy : str, float, dict or callable
        The amount, as in imbalanced-learn: the rows for each class (or a function of y that gives
        them), the rare class's ratio to the common one, or a word such as ``"all"``.
    categorical_features : list of names, positions or booleans, optional
        Columns that are categories although their dtype is numeric.
    random_state : int, Generator or RandomState, optional
        The seed.
    n_jobs : int, optional
        At most this many threads to find neighbours. By default, as many as BLAS uses.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0], [4.0], [8.0], [9.0]], [0, 0, 0, 0, 0, 1, 1]
    >>> EvolutionaryUnderSampler(random_state=0).fit_resample(X, y)[1]
    [0, 0, 1, 1]
    """

    _sampling_type = "under-sampling"
    _method = "under"

    def __init__(
        self,
        *,
        n_generations: int = 200,
        desired_dist: Mapping[Label, float] | None = None,
        multiplier: float | None = None,
        sampling_strategy: Any = "auto",
        categorical_features: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_generations = n_generations
        self.desired_dist = desired_dist
        self.multiplier = multiplier
        self.sampling_strategy = sampling_strategy
        self.categorical_features = categorical_features
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _draw(self, table: Table, quotas: dict[Label, int], rng: np.random.Generator) -> Plan:
        check_number(self.n_generations, "n_generations", at_least=0, whole=True)
        categorical = self._categorical(table)
        classes = table.classes
        thinned = {y: quota for y, quota in quotas.items() if quota < classes.counts[y]}
        kept = ~classes.among(list(thinned))
        searched = {label: quota for label, quota in thinned.items() if quota}
        if searched:
            thinning = max(classes.counts[label] / quota for label, quota in searched.items())
            _check_size(table.n_rows, thinning)
            dropped = [label for label in thinned if label not in searched]
            near = _by_distance(table, categorical, math.ceil(REACH * thinning))
            fitness = Fitness(near, classes.codes, kept, judged=~classes.among(dropped))
            pools = list(map(classes.rows, searched))
            kept[evolve(pools, list(searched.values()), fitness, self.n_generations, rng)] = True
        return Plan(table.n_rows, kept.nonzero()[0])


def _check_size(n_rows: int, thinning: float) -> None:
    if n_rows * thinning > MAX_SIZE:
        raise ValueError(
            f"{n_rows:,} rows, with a class thinned to 1 in {thinning:,.1f}, are past the limit of "
            f"{MAX_SIZE:,} for their product: thin the table with RandomUnderSampler first"
        )


def _by_distance(table: Table, categorical: frozenset[int], k: int) -> np.ndarray:
    """Line j has each row's j-th nearest other row."""

    def search() -> np.ndarray:
        points = table.points(categorical)
        near = neighbours(points, k)
        order = distances_to(points, points, near).argsort(kind="stable")
        return np.ascontiguousarray(np.take_along_axis(near, order, axis=1).T)

    return table.remember(("by distance", k, categorical), search)
