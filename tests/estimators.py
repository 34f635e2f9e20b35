"""Stand-in estimators for `Refitted`. The stored checkpoints name this module."""

import threading
from typing import ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin


class Centroids(ClassifierMixin, BaseEstimator):
    """Linear discriminant analysis with unit variance. It is quick, and counts its calls."""

    calls: ClassVar = []

    def fit(self, X, y, sample_weight=None):
        weights = np.eye(y.max() + 1)[y] * sample_weight[:, None]
        self.log_priors_ = np.log(weights.sum(axis=0))
        self.means_ = weights.T @ np.nan_to_num(X) / weights.sum(axis=0)[:, None]
        return self

    def predict_proba(self, X):
        self.calls.append(len(X))
        distances = ((np.nan_to_num(X)[:, None] - self.means_) ** 2).sum(axis=2)
        scores = self.log_priors_ - distances / 2
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def __getstate__(self):
        return vars(self)  # with no version of scikit-learn


class Gated(Centroids):
    """A fit waits while the gate is shut, and fails while `is_broken` is set."""

    gate = threading.Event()
    is_broken = threading.Event()

    def fit(self, X, y, sample_weight=None):
        if not self.gate.wait(30) or self.is_broken.is_set():
            raise MemoryError("no room")
        return super().fit(X, y, sample_weight)
