"""What all samplers share: the scikit-learn interface, provenance and the correction."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import InputTags, Tags, TargetTags, check_random_state

from streamsample.batch.amounts import amount_quotas
from streamsample.batch.containers import wrap
from streamsample.batch.plan import Plan
from streamsample.batch.table import Table
from streamsample.core.labels import Label, list_labels
from streamsample.core.quotas import Direction
from streamsample.core.threads import thread_limit

MAX_NEW_ROWS = 200_000_000
MAX_NEW_VALUES = 2_000_000_000
"""Over-sampling past either limit is refused. The second is 16 GB of float64."""


@dataclass
class _InputTags(InputTags):
    dataframe: bool = True


@dataclass
class _SamplerTags:
    sample_indices: bool = True


class _Tags(Tags):
    """scikit-learn's tags, with those that imbalanced-learn's checks read."""

    sampler_tags = _SamplerTags()


class Sampler(OneToOneFeatureMixin, BaseEstimator, ABC):
    """A method of resampling tables.

    Attributes
    ----------
    sample_indices_ : ndarray
        For each output row, the position in X of the row that it is, copies or grew from.
    partner_indices_ : ndarray
        For each output row, the position of its other parent; its source if it has none.
    is_synthetic_ : ndarray of bool
        Whether each output row was interpolated. Originals and copies were not.
    class_weight_ : dict
        Each class's share before over its share after. Training with these weights undoes
        the change of mix.
    classes_ : ndarray
        The labels in the output, sorted.
    sampling_strategy_ : dict
        For each class that was resampled, the rows added by over-sampling, or else left.
    n_features_in_ : int
        Columns in X.
    feature_names_in_ : ndarray
        Their names, if all are strings.
    """

    _sampling_type: ClassVar[str]  # imbalanced-learn's ensembles read it

    def fit(self, X: Any, y: Any) -> Self:
        """Choose the rows and set the fitted attributes, without building the result."""
        table = Table(X, y)
        self._record(table, *self._decide(table))
        return self

    def fit_resample(self, X: Any, y: Any, **aligned: Any) -> tuple[Any, ...]:
        """Resample a table.

        Parameters
        ----------
        X : array, sparse matrix, data frame or list
            The rows. They are not modified.
        y : array, series or list
            A label for each row.
        **aligned
            More arrays with an entry for each row, such as ``sample_weight`` or ``groups``.

        Returns
        -------
        tuple
            X, y and each aligned array in the order given, in the containers and dtypes that
            they came in. Original rows come first, in their order, and new rows after them.
            pandas objects are indexed from 0.
        """
        table = Table(X, y)
        followers = [_aligned(values, name, table.n_rows) for name, values in aligned.items()]
        quotas, plan = self._decide(table)
        result = self._build(table, plan)
        self._record(table, quotas, plan)
        copies = plan.copying_sources()
        return *result, *(None if values is None else values.build(copies) for values in followers)

    def follow(self, values: Any) -> Any:
        """Resample an array that has an entry for each row of X. New rows take their source's."""
        plan = self._fitted_plan
        return wrap_checked(values, "values", plan.n_rows).build(plan.copying_sources())

    def correct_proba(self, proba: Any) -> np.ndarray:
        """Turn the probabilities of a model trained on the result into ones for the original mix.

        Parameters
        ----------
        proba : array of shape (rows, classes)
            As from ``predict_proba``, with a column for each of `classes_`.
        """
        weights, proba = list(self.class_weight_.values()), np.asarray(proba, float)
        if proba.ndim != 2 or proba.shape[1] != len(weights):
            raise ValueError(
                f"proba needs a column for each of the classes {list_labels(self.class_weight_)}, "
                f"but has shape {proba.shape}"
            )
        weighted = proba * weights
        return weighted / weighted.sum(axis=1, keepdims=True)

    @cached_property
    def sample_indices_(self) -> np.ndarray:
        return self._fitted_plan.sources()

    @cached_property
    def partner_indices_(self) -> np.ndarray:
        return self._fitted_plan.partners()

    @cached_property
    def is_synthetic_(self) -> np.ndarray:
        return self.sample_indices_ != self.partner_indices_

    @property
    def class_weight_(self) -> dict[Label, float]:
        growth = len(self._fitted_plan) / self._fitted_plan.n_rows
        before, after = self._counts
        return {label: growth * before[label] / count for label, count in after.items() if count}

    @property
    def classes_(self) -> np.ndarray:
        labels = list(self.class_weight_)
        return np.array(labels, None if len(set(map(type, labels))) == 1 else object)

    def __sklearn_tags__(self) -> Tags:
        inputs = _InputTags(sparse=True, string=True, categorical=True, allow_nan=True)
        return _Tags("sampler", TargetTags(required=True), input_tags=inputs)

    @abstractmethod
    def _quotas(self, counts: Mapping[Label, int], y: Any = None) -> dict[Label, int]:
        """The final rows of each class that is resampled. Only a callable strategy reads `y`."""

    @abstractmethod
    def _draw(self, table: Table, quotas: dict[Label, int], rng: np.random.Generator) -> Plan:
        """The plan that meets `quotas`."""

    def _plan(self, table: Table) -> Plan:
        """The plan for this sampler's own amount and seed. It changes nothing in the sampler."""
        return self._decide(table)[1]

    def _build(self, table: Table, plan: Plan) -> tuple[Any, Any]:
        """X and y for a plan."""
        with thread_limit(getattr(self, "n_jobs", None)):
            return table.build(
                plan, self._categorical(table) if plan.partner is not None else frozenset()
            )

    def _categorical(self, table: Table) -> frozenset[int]:
        """The columns named as categorical, once X is known to be fit for distances."""
        categorical = table.categorical(getattr(self, "categorical_features", None))
        table.check_finite(categorical)
        return categorical

    def _decide(self, table: Table) -> tuple[dict[Label, int], Plan]:
        counts = table.classes.counts
        if len(counts) < 2:
            raise ValueError(
                f"y needs at least two classes, but has 1 class: {list_labels(counts)}"
            )
        n_jobs = getattr(self, "n_jobs", None)
        if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
            raise ValueError(f"n_jobs must be None or a whole number other than 0, got {n_jobs!r}")
        by_function = callable(getattr(self, "sampling_strategy", None))
        quotas = self._quotas(counts, table.y.to_numpy() if by_function else None)
        if self._sampling_type == "over-sampling":
            check_size(counts, quotas, table.X.values_per_row())
        with thread_limit(n_jobs):
            return quotas, self._draw(table, quotas, generator(getattr(self, "random_state", 0)))

    def _record(self, table: Table, quotas: dict[Label, int], plan: Plan) -> None:
        stale = ("sample_indices_", "partner_indices_", "is_synthetic_", "n_features_in_")
        for name in (*stale, "feature_names_in_"):
            vars(self).pop(name, None)
        before = table.classes.counts
        after = self._counts_after(table, quotas, plan)
        self._last_plan, self._counts = plan, (before, after)
        if self._sampling_type == "over-sampling":
            self.sampling_strategy_ = {label: quotas[label] - before[label] for label in quotas}
        else:
            self.sampling_strategy_ = {label: after[label] for label in quotas}
        if len(table.X.shape) > 1:
            self.n_features_in_ = table.X.shape[1]
        if table.X.names is not None:
            names = np.asarray(table.X.names, object)
            if set(map(type, names)) == {str}:
                self.feature_names_in_ = names.copy()

    def _counts_after(self, table: Table, quotas: dict[Label, int], plan: Plan) -> dict[Label, int]:
        return table.classes.taking(plan.sources()).counts

    @property
    def _fitted_plan(self) -> Plan:
        if "_last_plan" not in vars(self):
            raise NotFittedError(f"this {type(self).__name__} has not resampled a table yet")
        return self._last_plan


class AmountSampler(Sampler):
    """A sampler that brings each class to a quota."""

    _method: ClassVar[Direction]
    desired_dist: Mapping[Label, float] | None
    multiplier: float | None
    sampling_strategy: Any

    def _quotas(self, counts: Mapping[Label, int], y: Any = None) -> dict[Label, int]:
        strategy = self.sampling_strategy
        if callable(strategy):
            strategy = strategy(y)
        return amount_quotas(counts, self._method, self.desired_dist, self.multiplier, strategy)

    def _counts_after(self, table: Table, quotas: dict[Label, int], plan: Plan) -> dict[Label, int]:
        return table.classes.counts | quotas


def generator(random_state: Any) -> np.random.Generator:
    """A generator for a seed, a Generator, a RandomState, or None for numpy's global state."""
    if isinstance(random_state, Integral) and int(random_state) < 0:
        raise ValueError(f"random_state must not be negative, got {random_state}")
    if not isinstance(random_state, int | np.integer | np.random.Generator):
        random_state = check_random_state(random_state).randint(2**63, dtype=np.int64)
    return np.random.default_rng(random_state)


def check_size(counts: Mapping[Label, int], quotas: Mapping[Label, int], width: float) -> None:
    """Refuse to add more than a machine is likely to hold."""
    added = sum(quota - counts[label] for label, quota in quotas.items())
    if added > MAX_NEW_ROWS or added * width > MAX_NEW_VALUES:
        label = max(quotas, key=lambda label: quotas[label] - counts[label])
        raise ValueError(
            f"bringing class {label!r} from {counts[label]:,} rows to {quotas[label]:,} would add "
            f"{added:,} rows of {width:,.0f} values, past the limit of {MAX_NEW_ROWS:,} new rows "
            f"or {MAX_NEW_VALUES:,} new values"
        )


def wrap_checked(values: Any, name: str, n_rows: int) -> Any:
    container = wrap(values, name)
    if container.shape[0] != n_rows:
        raise ValueError(f"X has {n_rows:,} rows, but {name} has {container.shape[0]:,}")
    return container


def _aligned(values: Any, name: str, n_rows: int) -> Any:
    return None if values is None else wrap_checked(values, name, n_rows)
