"""One fit of a scikit-learn classifier on a reservoir's sample.

The sample's weights w stand for the stream. Training with those would undo the balance, so each
class's weights are divided by a factor that leaves it about one for each row. That changes only the
prior, and multiplying by the factor restores it (Elkan 2001):

    factor(class) = max(sum of its w / its rows, 1)
    P(class | x) = factor(class) * p(class | x), scaled to sum to 1
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from streamsample._utils.state import stored_as
from streamsample.core.codes import factorize
from streamsample.core.labels import Label
from streamsample.core.rates import level_for
from streamsample.core.rows import one_by_one
from streamsample.online.columns import Columns, Features

FEWEST_ROWS = 3  # of a class that is fitted. A stray label would cost as many trees as a real class

Sample = tuple[list[Features], np.ndarray, np.ndarray]


def default_estimator() -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier  # slow, so not at import

    # 60 trees of 8 leaves on 60% of the columns lose about 0.01 of average precision on flights.
    return HistGradientBoostingClassifier(
        learning_rate=0.07,
        max_leaf_nodes=16,
        min_samples_leaf=10,
        l2_regularization=5.0,
        max_features=0.3,
        max_bins=63,
        early_stopping=False,
    )


@stored_as("fit")
class Fit:
    """A fitted estimator with its columns, as `Refitted.fitted` has it. It never changes.

    Attributes
    ----------
    estimator
        A plain fitted classifier. It takes the matrix from `transform`, and its classes are the
        places in `classes`.
    classes
        The labels, the commonest first.
    factors
        For each class. The estimator's probabilities times these, scaled to sum to 1, are those
        for the real stream.
    rows
        How many rows of each class it was fitted on.
    """

    def __init__(self, estimator: Any, sample: Sample, seed: int) -> None:
        events, labels, weights = sample
        found, codes = factorize(labels)
        sizes = np.bincount(codes)
        totals = np.bincount(codes, weights)
        fitted = [code for code in np.argsort(-totals, kind="stable") if sizes[code] >= FEWEST_ROWS]
        self.classes: list[Label] = [found[code] for code in fitted]
        self.rows: list[int] = sizes[fitted].tolist()
        self.factors: np.ndarray = (totals / sizes)[fitted].clip(1.0)

        renumbered = np.full(len(found), -1)
        renumbered[fitted] = range(len(fitted))
        (used,) = (renumbered[codes] >= 0).nonzero()
        y = renumbered[codes[used]]
        weights = weights[used] / self.factors[y]
        rng = np.random.default_rng(seed)
        self._columns = Columns()
        events = [events[place] for place in used.tolist()]
        X = self._columns.fit_transform(events, y, weights, self.classes, rng)

        self._is_default = estimator is None
        self.estimator = _seeded(default_estimator() if estimator is None else estimator, seed)
        with self._threads():
            _fit(self.estimator, X, y, weights, rng)
        if not np.isfinite(self.probabilities([self.values_of(events[-1])])).all():
            raise ValueError("its probabilities are not numbers")

    @property
    def columns(self) -> list[str]:
        """The names of the matrix's columns."""
        return self._columns.names

    def transform(self, events: Any) -> np.ndarray:
        """The estimator's matrix for some events: dicts of features, or a data frame."""
        return self._columns.transform(list(map(self.values_of, one_by_one(events))))

    def values_of(self, x: Features) -> tuple[Any, ...]:
        return tuple(map(x.get, self._columns.features))

    def probabilities(self, values: Sequence[tuple[Any, ...]]) -> list[list[float]]:
        X = self._columns.transform(values)
        with self._threads():
            odds = np.multiply(self.estimator.predict_proba(X), self.factors, order="C")
        return (odds / odds.sum(axis=1, keepdims=True)).tolist()

    def _threads(self) -> AbstractContextManager[Any]:
        """The default's trees are too small to share out, and its threads spin on a busy core."""
        return _openmp().limit(limits=1) if self._is_default else nullcontext()


def can_fit(labels: np.ndarray) -> bool:
    sizes = np.bincount(factorize(labels)[1])
    return bool((sizes >= FEWEST_ROWS).sum() > 1)


@stored_as("pending_fit")
class PendingFit:
    """All that a fit needs. Any thread may `run` it at any time, and the outcome is the same."""

    def __init__(self, estimator: Any, sample: Sample, seed: int) -> None:
        self._arguments = (estimator, sample, seed)
        self._outcome: Fit | str | None = None

    def run(self) -> Fit | str:
        """The fit, or why it has failed."""
        if self._outcome is None:
            try:
                self._outcome = Fit(*self._arguments)
            except Exception as error:
                self._outcome = f"{type(error).__name__}: {error!s:.500}"
        return self._outcome


def _seeded(estimator: Any, seed: int) -> Any:
    from sklearn.base import clone

    estimator = clone(estimator)
    parameters = estimator.get_params().items()
    unset = [name for name, value in parameters if name.endswith("random_state") and value is None]
    estimator.set_params(**dict.fromkeys(unset, seed))
    return estimator


def _fit(
    estimator: Any, X: np.ndarray, y: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> None:
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.utils.validation import has_fit_parameter

    if isinstance(estimator, HistGradientBoostingClassifier):
        X = _rounded(X, estimator.max_bins)
    if has_fit_parameter(estimator, "sample_weight"):
        estimator.fit(X, y, sample_weight=weights)
    else:  # a weight of 2.3 is two rows, and a third with chance 0.3
        uses = np.ceil(weights - rng.random(len(y))).astype(int)
        uses[np.unique(y, return_index=True)[1]] |= np.bincount(y, uses) == 0  # it needs each class
        estimator.fit(X.repeat(uses, axis=0), y.repeat(uses))


def _rounded(X: np.ndarray, n_bins: int) -> np.ndarray:
    """Each value as the nearest of its column's quantiles.

    scikit-learn then cuts half-way between them, so the trees need no rounding to predict. Its own
    search for weighted quantiles makes a fit take about three times as long.
    """
    X = X.copy(order="F")
    for column in X.T:
        is_present = ~np.isnan(column)
        values, counts = np.unique(column[is_present], return_counts=True)
        if len(values) > n_bins:
            # No value takes more than one bin, or a column of mostly 0 would lose its others.
            level = level_for(n_bins, np.ones(len(values)), counts)
            filled = np.minimum(counts * level, 1.0).cumsum()
            quantiles = np.unique(values[filled.searchsorted(np.arange(n_bins) + 0.5)])
            cuts = (quantiles[:-1] + quantiles[1:]) / 2
            column[is_present] = quantiles[cuts.searchsorted(column[is_present])]
    return X


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
