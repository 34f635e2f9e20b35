"""What bagging and boosting share: the members, and the rows in the form that they take."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import issparse
from sklearn import config_context
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from streamsample.batch.containers import wrap
from streamsample.batch.estimators import cloned, is_routing, seed_names, train
from streamsample.batch.meta import MetaClassifier
from streamsample.batch.plan import Plan
from streamsample.batch.samples import Sample
from streamsample.batch.training import check_classifier, check_data, following


class Rows:
    """X as a member takes it. For trees it is checked and converted once, as in a forest."""

    def __init__(self, X: Any, estimator: Any) -> None:
        # A subclass may take other rows, and need not know `check_input`.
        self.is_for_trees = type(estimator) in (DecisionTreeClassifier, ExtraTreeClassifier)
        self.options: dict[str, bool] = {}
        if self.is_for_trees:
            X = check_array(X, accept_sparse=True, dtype=np.float32, ensure_all_finite="allow-nan")
            if not issparse(X) and not np.isnan(X).any():  # the check is what finds the gaps
                self.options = {"check_input": False}
        self.X = X

    def taking(self, positions: np.ndarray) -> Rows:
        container = wrap(self.X, "X")
        taken = copy(self)
        taken.X = container.build(Plan.copying(container.shape[0], positions))
        return taken


class Training:
    """One fit's data, and the way from it to a fitted member."""

    def __init__(self, estimator: Any, X: Any, y: Any, sample_weight: Any) -> None:
        check_classifier(estimator)
        self.estimator = cloned(estimator)
        self.y, _ = check_data(X, y, sample_weight=sample_weight)
        self.classes, self.codes = np.unique(self.y, return_inverse=True)
        self.rows = Rows(X, self.estimator)
        self._seeds = seed_names(self.estimator)
        self._is_checked = False

    def rows_of(self, sample: Sample) -> Rows:
        if sample.X is not None:
            return Rows(sample.X, self.estimator)
        assert sample.sources is not None
        return self.rows.taking(sample.sources)

    def codes_of(self, sample: Sample) -> np.ndarray:
        if sample.sources is None:
            return np.searchsorted(self.classes, sample.y)
        return self.codes[sample.sources]

    def fit(self, sample: Sample, seed: int, fit_params: Mapping[str, Any], **own: Any) -> Any:
        """`fit_params` are for the table's rows, and `own` for those of the sample."""
        rows = self.rows_of(sample)
        plan = None if sample.sources is None else Plan.copying(len(self.y), sample.sources)
        params = following(fit_params, len(self.y), plan) | own | rows.options
        with config_context(skip_parameter_validation=self._is_checked or None):
            member = train(self._new_member(seed), rows.X, sample.y, params)
        self._is_checked = True
        return member

    def _new_member(self, seed: int) -> Any:
        if not self.rows.is_for_trees:
            return cloned(self.estimator).set_params(**dict.fromkeys(self._seeds, seed))
        tree = copy(self.estimator)  # `clone` would be a quarter of a small forest's time
        tree.random_state = seed
        return tree


class Ensemble(MetaClassifier, ABC):
    _default_tree: ClassVar[dict[str, Any]]  # its parameters
    sampler: Any
    n_estimators: int
    random_state: Any
    estimators_: list[Any]
    classes_: np.ndarray

    def predict(self, X: Any) -> np.ndarray:
        """The members' decision, which favours the classes that resampling has raised."""
        proba = self.predict_proba(X)
        return self.classes_[proba.argmax(axis=1)]

    @abstractmethod
    def predict_proba(self, X: Any) -> np.ndarray: ...

    @property
    def feature_importances_(self) -> np.ndarray:
        """The mean of the members', if they have any."""
        check_is_fitted(self)
        each = [member.feature_importances_ for member in self.estimators_]
        return np.average(each, axis=0, weights=getattr(self, "estimator_weights_", None))

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Those such as ``estimator__max_depth`` also reach the default tree."""
        is_default = params.get("estimator", self.estimator) is None
        if is_default and any(name.startswith("estimator__") for name in params):
            with config_context(enable_metadata_routing=True):  # it may be, by the time of the fit
                params["estimator"] = self._new_tree()
        return super().set_params(**params)

    def _estimator(self) -> Any:
        return self._new_tree() if self.estimator is None else self.estimator

    def _new_tree(self) -> DecisionTreeClassifier:
        """It asks for the weights, since the user has no hold of it."""
        tree = DecisionTreeClassifier(**self._default_tree)
        return tree.set_fit_request(sample_weight=True) if is_routing() else tree

    def _keep(self, members: list[Any], X: Any, training: Training) -> None:
        validate_data(self, X, skip_check_array=True)
        self._keep_columns(X, members[0])
        self.estimators_ = members
        self.classes_ = training.classes

    def _rows(self, X: Any) -> Rows:
        self._check_columns(X)
        rows = Rows(X, self.estimators_[0])
        if rows.is_for_trees:  # they are told not to check
            validate_data(self, X, reset=False, skip_check_array=True)
        return rows
