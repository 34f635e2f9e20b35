"""SMOTE: new rows between a row and one of its neighbours in the same class."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamsample._utils.checks import check_number
from streamsample._utils.state import stored_as
from streamsample.batch.base import AmountSampler
from streamsample.batch.children import children, warn_if_few
from streamsample.batch.draws import uses
from streamsample.batch.plan import Plan
from streamsample.batch.table import Table
from streamsample.core.labels import Label


class Interpolator(AmountSampler):
    """An over-sampler that interpolates. Methods differ in how often each row is a source."""

    _sampling_type = "over-sampling"
    _method = "over"

    def _draw(self, table: Table, quotas: dict[Label, int], rng: np.random.Generator) -> Plan:
        k = self._check_parameters()
        parts = []
        self._categorical(table)
        for label, quota in quotas.items():
            count = table.classes.counts[label]
            if quota == count:
                continue
            warn_if_few(label, count, k)
            parts.append(self._grow(table, label, quota - count, rng))
        return Plan.adding(table.n_rows, parts)

    @abstractmethod
    def _check_parameters(self) -> int:
        """Refuse bad parameters, and return how many neighbours can be partners."""

    @abstractmethod
    def _grow(self, table: Table, label: Label, total: int, rng: np.random.Generator) -> Plan:
        """The plan for `total` new rows of one class."""

    def _children(
        self, table: Table, label: Label, repeats: np.ndarray, rng: np.random.Generator
    ) -> Plan:
        """The plan in which the class's i-th row is the source of ``repeats[i]`` new rows."""
        k = self._check_parameters()
        categorical = self._categorical(table)
        partners = table.class_neighbours(label, k, categorical, needed=repeats > 0)
        return children(table.n_rows, table.classes.rows(label), partners, repeats, rng)


@stored_as("batch.smote")
class SMOTE(Interpolator):
    """Add rows between rows of a class and their nearest neighbours. By default, to balance.

    The method of Chawla, Bowyer, Hall and Kegelmeyer (2002), for any mix of columns. Floats lie
    on the segment between the two parents. Integers and times are whole steps along it.
    Categories, booleans, text and missing values come from the nearer parent.

    Parameters
    ----------
    k_neighbors : int
        A partner is one of this many nearest rows of the source's class.
    desired_dist : dict, optional
        Each class's share of the result.
    multiplier : float, optional
        Multiplies the rows of each class, up to those of the largest.
    sampling_strategy : str, float, dict or callable
        The amount, as in imbalanced-learn: the rows for each class (or a function of y that gives
        them), the rare class's ratio to the common one, or a word such as ``"all"``.
    categorical_features : list of names, positions or booleans, optional
        Columns that are categories although their dtype is numeric.
    even : bool
        Use all rows of a class as sources equally often, to within one.
    random_state : int, Generator or RandomState, optional
        The seed.

    Examples
    --------
    >>> X = [[1.0, "a"], [2.0, "a"], [3.0, "b"], [10.0, "c"], [20.0, "c"]]
    >>> X_new, y_new = SMOTE(k_neighbors=1, random_state=0).fit_resample(X, [0, 0, 0, 1, 1])
    >>> y_new
    [0, 0, 0, 1, 1, 1]
    >>> amount, kind = X_new[-1]
    >>> 10 <= amount <= 20, kind
    (True, 'c')
    """

    _on_dask = "by class"

    def __init__(
        self,
        k_neighbors: int = 5,
        *,
        desired_dist: Mapping[Label, float] | None = None,
        multiplier: float | None = None,
        sampling_strategy: Any = "auto",
        categorical_features: Any = None,
        even: bool = False,
        random_state: Any = None,
    ) -> None:
        self.k_neighbors = k_neighbors
        self.desired_dist = desired_dist
        self.multiplier = multiplier
        self.sampling_strategy = sampling_strategy
        self.categorical_features = categorical_features
        self.even = even
        self.random_state = random_state

    def _check_parameters(self) -> int:
        check_number(self.k_neighbors, "k_neighbors", whole=True)
        return self.k_neighbors

    def _grow(self, table: Table, label: Label, total: int, rng: np.random.Generator) -> Plan:
        repeats = uses(rng, table.classes.counts[label], total, even=self.even)
        return self._children(table, label, repeats, rng)
