"""One classifier behind one resample."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from streamsample._utils.state import stored_as
from streamsample.batch.estimators import classes_of, cloned, decisions, probabilities, train
from streamsample.batch.meta import AroundOneModel, estimator_has
from streamsample.batch.samples import cloned_steps, resampled
from streamsample.batch.training import check_classifier, check_data, weights_as_params


@stored_as("batch.resampled")
class Resampled(AroundOneModel):
    """A classifier that trains on resampled rows, and predicts for rows as they are.

    It resamples in `fit` alone, so it is safe in cross-validation, and can be the last step of
    scikit-learn's own ``Pipeline``. Its decisions and probabilities hold for the resampled mix;
    ``CalibratedClassifierCV(model)`` gives those for the real one.

    Parameters
    ----------
    sampler : sampler, list of samplers or None
        Any object with ``fit_resample``, or a function of X and y that returns both. Those of a
        list are applied in turn. None resamples nothing.
    estimator : classifier
        Any scikit-learn classifier or pipeline. It is cloned, never fitted itself.

    Attributes
    ----------
    estimator_ : classifier
        Fitted on the resampled rows.
    sampler_ : sampler, list of samplers or None
        The fitted copy of `sampler`. A pickle leaves out its row positions.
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **fit_params: Any) -> Self:
        """Resample, and train.

        Parameters
        ----------
        X : array, sparse matrix, data frame or list
            The rows. The estimator gets them in the same container.
        y : array, series or list
            A label for each row.
        sample_weight : array, optional
            A weight for each row, for the estimator or the last step of a pipeline. Weights
            follow their rows. A row of weight 0 is left out before the sampler sees it.
        **fit_params
            For the estimator's ``fit``. Those with an entry for each row follow their rows,
            unless they are named as validation data, as ``X_val`` and ``eval_set`` are.
        """
        check_classifier(self.estimator)
        steps = cloned_steps(self.sampler)
        y, _ = check_data(X, y, sample_weight=sample_weight)
        fit_params = self._routed(fit_params | weights_as_params(sample_weight))
        model = train(cloned(self.estimator), *resampled(steps, X, y, fit_params))

        self._keep_columns(X, model)
        self.estimator_ = model
        self.sampler_ = steps if isinstance(self.sampler, list | tuple) else next(iter(steps), None)
        self.classes_ = np.sort(classes_of(model))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The estimator's decision, which favours the classes that resampling has raised."""
        self._check_columns(X)
        return decisions(self.estimator_, X)

    @estimator_has("predict_proba")
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability in the resampled mix."""
        self._check_columns(X)
        return probabilities(self.estimator_, X, self.classes_)

    @estimator_has("decision_function")
    def decision_function(self, X: Any) -> np.ndarray:
        """The estimator's scores."""
        self._check_columns(X)
        return self.estimator_.decision_function(X)

    def _model(self) -> Any:
        check_is_fitted(self)
        return self.estimator_
