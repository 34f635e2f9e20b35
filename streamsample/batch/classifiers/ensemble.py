"""What bagging and boosting share: the members, and the rows in the form that they take."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from streamsample.batch.classifiers.samples import Sample
from streamsample.batch.containers import wrap
from streamsample.batch.plan import Plan, no_rows
from streamsample.batch.training import (
    check_classifier,
    check_data,
    fit_router,
    following,
    is_routing,
)


def default_tree(**settings: Any) -> DecisionTreeClassifier:
    """It asks for the weights, since the user has no hold of it."""
    tree = DecisionTreeClassifier(**settings)
    return tree.set_fit_request(sample_weight=True) if is_routing() else tree


class Rows:
    """X as a member takes it. For trees it is checked and converted once, as in a forest."""

    def __init__(self, X: Any, estimator: Any) -> None:
        self.is_for_trees = isinstance(estimator, DecisionTreeClassifier)
        self.options: dict[str, bool] = {}
        if self.is_for_trees:
            X = check_array(X, accept_sparse=True, dtype=np.float32, ensure_all_finite="allow-nan")
            if not issparse(X) and not np.isnan(X).any():  # the check is what finds the gaps
                self.options = {"check_input": False}
        self.X = X


class Training:
    """One fit's data, and the way from it to a fitted member."""

    def __init__(self, estimator: Any, X: Any, y: Any, fit_params: Mapping[str, Any]) -> None:
        check_classifier(estimator)
        self.estimator = clone(estimator)
        self.y, _ = check_data(X, y, sample_weight=fit_params.get("sample_weight"))
        self.classes, self.codes = np.unique(self.y, return_inverse=True)
        self.rows = Rows(X, self.estimator)
        self._container = wrap(self.rows.X, "X")
        self._seeds = [
            name for name in self.estimator.get_params() if name.endswith("random_state")
        ]
        self._is_checked = False

    def fit(self, sample: Sample, seed: int, fit_params: Mapping[str, Any]) -> Any:
        plan = Plan(len(self.y), no_rows(), sample.sources)
        X = self._container.build(plan) if sample.X is None else Rows(sample.X, self.estimator).X
        member = self._new_member(seed)
        with config_context(skip_parameter_validation=self._is_checked or None):
            member.fit(
                X, self.y[sample.sources], **following(fit_params, plan), **self.rows.options
            )
        self._is_checked = True
        return member

    def _new_member(self, seed: int) -> Any:
        if not self.rows.is_for_trees:
            return clone(self.estimator).set_params(**dict.fromkeys(self._seeds, seed))
        tree = copy(self.estimator)  # `clone` would be a quarter of a small forest's time
        tree.random_state = seed
        return tree


class Ensemble(ClassifierMixin, MetaEstimatorMixin, BaseEstimator, ABC):
    sampler: Any
    estimator: Any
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

    def get_metadata_routing(self) -> Any:
        return fit_router(self, self._member())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = replace(get_tags(self._member()).input_tags)
        return tags

    @abstractmethod
    def _member(self) -> Any:
        """The estimator, or the default one."""

    def _keep(self, members: list[Any], X: Any, training: Training) -> None:
        validate_data(self, X, skip_check_array=True)
        self.estimators_ = members
        self.classes_ = training.classes

    def _rows(self, X: Any) -> Rows:
        check_is_fitted(self)
        rows = Rows(X, self.estimators_[0])
        if rows.is_for_trees:  # other members get X as it is, and check its columns themselves
            validate_data(self, X, reset=False, skip_check_array=True)
        return rows
