"""What a scorer gets in the place of a model."""

from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if

from streamsample.batch.estimators import decisions, probabilities


def _can(method: str) -> Any:
    return available_if(lambda self: method in self.given or hasattr(self.model, method))


class Answers(ClassifierMixin, BaseEstimator):
    """A model's answers for one fold's validation rows.

    With the `model`, it asks that, and keeps what is `given`. Without, it gives those again, so
    that a fold can be scored anew once its probabilities have been corrected.
    """

    def __init__(
        self, classes: np.ndarray, X: Any, given: dict[str, np.ndarray], model: Any = None
    ) -> None:
        self.classes = classes
        self.X = X
        self.given = given
        self.model = model
        self.classes_ = classes

    def predict(self, X: Any) -> np.ndarray:
        return self._answer("predict", X)

    @_can("predict_proba")
    def predict_proba(self, X: Any) -> np.ndarray:
        return self._answer("predict_proba", X)

    @_can("decision_function")
    def decision_function(self, X: Any) -> np.ndarray:
        return self._answer("decision_function", X)

    def _answer(self, method: str, X: Any) -> np.ndarray:
        if X is not self.X:
            raise ValueError("a scorer must predict on the X that it was given, as it stands")
        if method not in self.given:
            # A model may change its rows, as with copy=False, and may be asked again.
            self.given[method] = self._ask(method, deepcopy(X))
        return self.given[method]

    def _ask(self, method: str, X: Any) -> np.ndarray:
        if method == "predict":
            return decisions(self.model, X)
        if method == "predict_proba":
            return probabilities(self.model, X, self.classes)
        return self.model.decision_function(X)
