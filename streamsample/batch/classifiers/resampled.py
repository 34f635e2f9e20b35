"""One classifier behind one resample."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from streamsample._utils.state import stored_as
from streamsample.batch.classifiers.samples import cloned_steps
from streamsample.batch.training import (
    check_classifier,
    check_data,
    estimator_has,
    fit_router,
    following,
    routed,
)


@stored_as("batch.resampled")
class Resampled(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """A classifier that trains on resampled rows, and predicts for rows as they are.

    It resamples in `fit` alone, so it is safe in cross-validation, and can be the last step of
    scikit-learn's own ``Pipeline``. Its decisions and probabilities hold for the resampled mix;
    ``CalibratedClassifierCV(model)`` gives those for the real one.

    Parameters
    ----------
    sampler : sampler, list of samplers or None
        Any from `streamsample.batch`. Those of a list are applied in turn. None resamples nothing.
    estimator : classifier
        Any scikit-learn classifier or pipeline. It is cloned, never fitted itself.

    Attributes
    ----------
    estimator_ : classifier
        Fitted on the resampled rows.
    sampler_ : sampler, list of samplers or None
        The fitted copy of `sampler`.
    classes_ : ndarray
        The labels, in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from streamsample.batch import SMOTE
    >>> X, y = make_classification(200, weights=[0.9], flip_y=0, random_state=0)
    >>> model = Resampled(SMOTE(random_state=0), GaussianNB()).fit(X, y)
    >>> model.estimator_.class_prior_
    array([0.5, 0.5])
    """

    def __init__(self, sampler: Any, estimator: Any) -> None:
        self.sampler = sampler
        self.estimator = estimator

    def fit(self, X: Any, y: Any, **fit_params: Any) -> Self:
        """Resample, and train.

        Parameters
        ----------
        X : array, sparse matrix, data frame or list
            The rows. The estimator gets them in the same container.
        y : array, series or list
            A label for each row.
        **fit_params
            For the estimator's ``fit``. Those with an entry for each row, such as
            ``sample_weight``, follow their rows.
        """
        check_classifier(self.estimator)
        steps = cloned_steps(self.sampler)
        y, _ = check_data(X, y, sample_weight=fit_params.get("sample_weight"))
        fit_params = routed(self, fit_params)
        for step in steps:
            X, y = step.fit_resample(X, y)
            fit_params = following(fit_params, step._fitted_plan)
        self.estimator_ = clone(self.estimator).fit(X, y, **fit_params)
        self.sampler_ = steps if isinstance(self.sampler, list | tuple) else next(iter(steps), None)
        self.classes_ = self.estimator_.classes_
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The estimator's decision, which favours the classes that resampling has raised."""
        check_is_fitted(self)
        return self.estimator_.predict(X)

    @estimator_has("predict_proba")
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability in the resampled mix."""
        check_is_fitted(self)
        return self.estimator_.predict_proba(X)

    @estimator_has("decision_function")
    def decision_function(self, X: Any) -> np.ndarray:
        """The estimator's scores."""
        check_is_fitted(self)
        return self.estimator_.decision_function(X)

    @property
    def n_features_in_(self) -> int:
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.estimator_.feature_names_in_

    def get_metadata_routing(self) -> Any:
        return fit_router(self, self.estimator)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = replace(get_tags(self.estimator).input_tags)
        return tags
