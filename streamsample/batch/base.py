"""What all samplers share: the scikit-learn interface, and the way from a table to a plan.

Members with an underscore are no part of `fit_resample`'s interface, but Dask, the search and the
combined samplers call them.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin
from sklearn.utils import Tags

from streamsample._utils.threads import thread_limit
from streamsample.batch.amounts import amount_quotas, check_size
from streamsample.batch.containers import Container, wrap
from streamsample.batch.draws import as_generator
from streamsample.batch.plan import Plan
from streamsample.batch.provenance import Provenance
from streamsample.batch.table import Table
from streamsample.batch.tags import sampler_tags
from streamsample.core.labels import Label, list_labels
from streamsample.core.quotas import Direction


class Sampler(Provenance, OneToOneFeatureMixin, BaseEstimator, ABC):
    """A method of resampling tables.

    Attributes
    ----------
    sampling_strategy_ : dict
        For each class that was resampled, the rows added by over-sampling, or else left.
    n_features_in_ : int
        Columns in X.
    feature_names_in_ : ndarray
        Their names, if all are strings.
    """

    _sampling_type: ClassVar[str]  # imbalanced-learn's ensembles read it
    _on_dask: ClassVar[Literal["by partition", "by class"] | None] = None  # None needs all rows

    # What a method has in place of the parameters that it does not take.
    sampling_strategy: Any = "auto"
    categorical_features: Any = None
    random_state: Any = 0
    n_jobs: int | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if hasattr(cls, "_fit_resample"):
            raise TypeError(
                f"{cls.__name__} has imbalanced-learn's hook _fit_resample, which is never called "
                "here: override _draw(table, quotas, rng), and return the Plan of the rows"
            )

    def fit(self, X: Any, y: Any) -> Self:
        """Choose the rows and set the fitted attributes, without building the result."""
        if _is_dask(X):
            self.fit_resample(X, y)
            return self
        table = Table(X, y)
        self._record(table, *self._decide(table))
        return self

    def fit_resample(self, X: Any, y: Any, **aligned: Any) -> tuple[Any, ...]:
        """Resample a table.

        Parameters
        ----------
        X : array, sparse matrix, data frame or list
            The rows. They are not modified. The random samplers and `SMOTE` also take a Dask
            DataFrame, with Dask Series for the other arguments, and return lazy ones.
        y : array, series or list
            A label for each row.
        **aligned
            More arrays with an entry for each row, such as ``sample_weight`` or ``groups``.

        Returns
        -------
        tuple
            X, y and each aligned array in the order given, in the containers and dtypes that
            they came in. Original rows come first, in their order, and new rows after them.
            pandas objects keep their index if the method only drops rows, and are otherwise
            indexed from 0.
        """
        if _is_dask(X):
            from streamsample.batch.dask import resample

            return resample(self, X, y, aligned)
        table = Table(X, y)
        followers = [
            None if values is None else wrap(values, name, table.n_rows)
            for name, values in aligned.items()
        ]
        quotas, plan = self._decide(table)
        result = self._build(table, plan)
        self._record(table, quotas, plan)
        copies = plan.copying_sources()
        followed = [None if values is None else values.build(copies) for values in followers]
        return *result, *followed

    def __sklearn_tags__(self) -> Tags:
        return sampler_tags()

    @abstractmethod
    def _quotas(self, counts: Mapping[Label, int], y: Any = None) -> dict[Label, int]:
        """The final rows of each class that is resampled. Only a callable strategy reads `y`."""

    @abstractmethod
    def _draw(self, table: Table, quotas: dict[Label, int], rng: np.random.Generator) -> Plan:
        """The plan that meets `quotas`."""

    def _plan(self, table: Table) -> Plan:
        """For the sampler's own amount and seed. It changes nothing in the sampler."""
        _, plan = self._decide(table)
        return plan

    def _build(self, table: Table, plan: Plan) -> tuple[Any, Any]:
        categorical = frozenset() if plan.partner is None else self._categorical(table)
        with thread_limit(self.n_jobs):
            return table.build(plan, categorical)

    def _categorical(self, table: Table) -> frozenset[int]:
        categorical = table.categorical(self.categorical_features)
        table.check_finite(categorical)
        return categorical

    def _check_classes(self, counts: Mapping[Label, int]) -> None:
        if len(counts) < 2:
            raise ValueError(
                f"y needs at least two classes, but has 1 class: {list_labels(counts)}"
            )

    def _decide(self, table: Table) -> tuple[dict[Label, int], Plan]:
        counts = table.classes.counts
        self._check_classes(counts)
        n_jobs = self.n_jobs
        if n_jobs is not None and (not isinstance(n_jobs, int | np.integer) or n_jobs == 0):
            raise ValueError(f"n_jobs must be None or a whole number other than 0, got {n_jobs!r}")
        quotas = self._quotas(counts, self._labels_for_strategy(table))
        if self._sampling_type == "over-sampling":
            check_size(counts, quotas, table.X.values_per_row())
        with thread_limit(None if n_jobs is None else int(n_jobs)):
            return quotas, self._draw(table, quotas, as_generator(self.random_state))

    def _labels_for_strategy(self, table: Table) -> Any:
        return table.y.to_numpy() if callable(self.sampling_strategy) else None

    def _record(self, table: Table, quotas: dict[Label, int], plan: Plan) -> None:
        before = table.classes.counts
        after = self._counts_after(table, quotas, plan)
        self._record_counts(plan, quotas, before, after, table.X)

    def _record_counts(
        self,
        plan: Plan | None,
        quotas: dict[Label, int],
        before: dict[Label, int],
        after: dict[Label, int],
        X: Container,
    ) -> None:
        self._keep(plan, before, after)
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        if self._sampling_type == "over-sampling":
            self.sampling_strategy_ = {label: quotas[label] - before[label] for label in quotas}
        else:
            self.sampling_strategy_ = {label: after[label] for label in quotas}
        if len(X.shape) > 1:
            self.n_features_in_ = X.shape[1]
        if X.names is not None:
            names = np.asarray(X.names, object)
            if set(map(type, names)) == {str}:
                self.feature_names_in_ = names.copy()

    def _counts_after(self, table: Table, quotas: dict[Label, int], plan: Plan) -> dict[Label, int]:
        return table.classes.taking(plan.sources()).counts


class AmountSampler(Sampler):
    """A sampler that brings each class to a quota."""

    _method: ClassVar[Direction]
    desired_dist: Mapping[Label, float] | None
    multiplier: float | None

    def _quotas(self, counts: Mapping[Label, int], y: Any = None) -> dict[Label, int]:
        strategy = self.sampling_strategy
        if callable(strategy):
            strategy = strategy(y)
        return amount_quotas(counts, self._method, self.desired_dist, self.multiplier, strategy)

    def _counts_after(self, table: Table, quotas: dict[Label, int], plan: Plan) -> dict[Label, int]:
        return table.classes.counts | quotas


def _is_dask(X: Any) -> bool:
    return hasattr(type(X), "map_partitions")
