"""Variants of SMOTE that add more rows where classes meet."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamsample._utils.checks import check_number
from streamsample._utils.state import stored_as
from streamsample.batch.children import children
from streamsample.batch.draws import apportion, uses
from streamsample.batch.plan import Plan
from streamsample.batch.smote import Interpolator
from streamsample.batch.table import Table
from streamsample.batch.warnings import warn
from streamsample.core.labels import Label


@stored_as("batch.borderline_smote")
class BorderlineSMOTE(Interpolator):
    """SMOTE from the rows on a class's border (Han, Wang and Mao, 2005).

    A row is on the border if at least half of its nearest rows, but not all, are of other
    classes. A class without such rows gets plain SMOTE, and a warning says so.

    Parameters
    ----------
    k_neighbors : int
        A partner is one of this many nearest rows.
    m_neighbors : int
        How many nearest rows decide whether a row is on the border.
    kind : {"borderline-1", "borderline-2"}
        The first takes partners from the source's class. The second takes them from any class,
        and goes less than half-way towards a row of another. In this it follows
        imbalanced-learn, where that differs from the paper.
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

    Examples
    --------
    >>> X = [[0.0], [1.0], [2.0], [3.0], [4.0], [5.2], [6.0], [7.0]]
    >>> sampler = BorderlineSMOTE(k_neighbors=1, m_neighbors=2, random_state=0)
    >>> _ = sampler.fit_resample(X, [0, 0, 0, 0, 0, 1, 1, 1])
    >>> sampler.sample_indices_[sampler.is_synthetic_].tolist()
    [5, 5]
    """

    def __init__(
        self,
        *,
        k_neighbors: int = 5,
        m_neighbors: int = 10,
        kind: str = "borderline-1",
        desired_dist: Mapping[Label, float] | None = None,
        multiplier: float | None = None,
        sampling_strategy: Any = "auto",
        categorical_features: Any = None,
        random_state: Any = None,
    ) -> None:
        self.k_neighbors = k_neighbors
        self.m_neighbors = m_neighbors
        self.kind = kind
        self.desired_dist = desired_dist
        self.multiplier = multiplier
        self.sampling_strategy = sampling_strategy
        self.categorical_features = categorical_features
        self.random_state = random_state

    def _check_parameters(self) -> int:
        if self.kind not in ("borderline-1", "borderline-2"):
            raise ValueError(f"kind must be 'borderline-1' or 'borderline-2', got {self.kind!r}")
        check_number(self.m_neighbors, "m_neighbors", whole=True)
        check_number(self.k_neighbors, "k_neighbors", whole=True)
        return self.k_neighbors

    def _grow(self, table: Table, label: Label, total: int, rng: np.random.Generator) -> Plan:
        categorical = self._categorical(table)
        foreign = _foreign_shares(table, label, self.m_neighbors, categorical)
        on_border = (foreign >= 0.5) & (foreign < 1)
        if not on_border.any():
            warn(f"class {label!r} has no rows on a border: falling back to plain SMOTE")
            return self._children(table, label, uses(rng, len(foreign), total), rng)
        repeats = np.zeros(len(foreign), np.intp)
        repeats[on_border] = uses(rng, int(on_border.sum()), total)
        if self.kind == "borderline-1":
            return self._children(table, label, repeats, rng)
        partners = table.neighbours_in_any_class(label, self.k_neighbors, categorical)
        plan = children(table.n_rows, table.classes.rows(label), partners, repeats, rng)
        partner, fraction = plan.partners_and_fractions
        is_own_class = table.classes.mask(label)[partner]
        fraction[~is_own_class] /= 2
        return plan


@stored_as("batch.adasyn")
class ADASYN(Interpolator):
    """SMOTE in proportion to how hard each row is to learn (He, Bai, Garcia and Li, 2008).

    A row's part of the new rows follows the share of other classes among its nearest rows.
    A class with no other class nearby gets plain SMOTE, and a warning says so.

    Parameters
    ----------
    n_neighbors : int
        How many nearest rows measure the difficulty, and how many of the class can be partners.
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

    Examples
    --------
    >>> X = [[0.0], [1.0], [2.0], [3.0], [4.0], [4.5], [6.0], [7.0]]
    >>> ADASYN(n_neighbors=2, random_state=0).fit_resample(X, [0, 0, 0, 0, 0, 1, 1, 1])[1]
    [0, 0, 0, 0, 0, 1, 1, 1, 1, 1]
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        desired_dist: Mapping[Label, float] | None = None,
        multiplier: float | None = None,
        sampling_strategy: Any = "auto",
        categorical_features: Any = None,
        random_state: Any = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.desired_dist = desired_dist
        self.multiplier = multiplier
        self.sampling_strategy = sampling_strategy
        self.categorical_features = categorical_features
        self.random_state = random_state

    def _check_parameters(self) -> int:
        check_number(self.n_neighbors, "n_neighbors", whole=True)
        return self.n_neighbors

    def _grow(self, table: Table, label: Label, total: int, rng: np.random.Generator) -> Plan:
        foreign = _foreign_shares(table, label, self.n_neighbors, self._categorical(table))
        if not foreign.any():
            warn(f"class {label!r} has no other class nearby: falling back to plain SMOTE")
            return self._children(table, label, uses(rng, len(foreign), total), rng)
        return self._children(table, label, apportion(rng, foreign, total), rng)


def _foreign_shares(table: Table, label: Label, k: int, categorical: frozenset[int]) -> np.ndarray:
    """For each row of a class, the share of other classes among its `k` nearest rows."""
    foreign = ~table.classes.mask(label)
    return foreign.take(table.neighbours_in_any_class(label, k, categorical)).mean(axis=1)
