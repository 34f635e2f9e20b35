"""Scoring trials, each with the probabilities that the search would give if it won."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import check_scoring

from streamsample.batch.search.calibration import Calibration
from streamsample.batch.search.folds import Fold
from streamsample.batch.search.trials import Trainer, Trial


def average_precision(hits: np.ndarray, scores: np.ndarray, weights: Any = None) -> float:
    """scikit-learn's ``average_precision_score``, whose checks cost more than a small model's fit.

    >>> average_precision(np.array([True, False, False, True]), np.array([0.9, 0.5, 0.5, 0.5]))
    0.75
    """
    order = np.argsort(scores)[::-1]
    ranked = scores[order]
    if not len(ranked) or np.isnan(ranked[0]):
        return np.nan
    weights = np.ones(len(order)) if weights is None else np.asarray(weights, float)[order]
    ends = np.append(ranked[1:] != ranked[:-1], True)  # tied rows share one threshold
    found = (weights * hits[order]).cumsum()[ends]
    flagged = weights.cumsum()[ends]
    if not found[-1]:
        return np.nan
    precision = found / np.where(flagged > 0, flagged, 1)
    return float(np.diff(found, prepend=0) @ precision / found[-1])


@dataclass(frozen=True)
class AveragePrecision:
    """A scorer: the mean average precision of every class but the one at `largest`."""

    largest: int

    def __call__(self, model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        scores = _scores_by_class(model, X)
        y = np.asarray(y).ravel()
        each = [
            average_precision(y == label, scores[:, column], sample_weight)
            for column, label in enumerate(model.classes_)
            if column != self.largest
        ]
        return sum(each) / len(each)


def _scores_by_class(model: Any, X: Any) -> np.ndarray:
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)
    scores = model.decision_function(X)
    if scores.ndim == 1:
        return np.column_stack([-scores, scores])
    for name, value in model.get_params().items():
        if name.endswith("function_shape") and value == "ovo":
            raise ValueError("average precision needs a score for each class, not for each pair")
    return scores


def make_scorer(scoring: Any, estimator: Any, sizes: np.ndarray) -> Callable[..., float]:
    """The scorer for a name or a function, given the rows of each class."""
    if not isinstance(scoring, str) and not callable(scoring):
        raise TypeError(f"scoring must be one scorer, by name or as a function, got {scoring!r}")
    if scoring == "average_precision":
        return AveragePrecision(int(sizes.argmax()))
    return check_scoring(estimator, scoring)


class FoldScorer:
    """Scores the trials of a search. ``trials[i]`` is always one model's trial on fold i."""

    def __init__(self, trainer: Trainer, folds: Sequence[Fold]) -> None:
        self.trainer = trainer
        self.folds = folds
        self.classes, codes = np.unique(trainer.y, return_inverse=True)
        self.rows = np.concatenate([fold.validation for fold in folds])
        self.codes = codes[self.rows]
        weights = trainer.fit_params.get("sample_weight")
        self.weights = (
            np.ones(len(self.rows)) if weights is None else np.asarray(weights)[self.rows]
        )

    def calibration(self, trials: Sequence[Trial], among: Any = slice(None)) -> Calibration | None:
        """The way back to the original mix, learned from `among` the validation rows.

        None if there is no need, or no probabilities.
        """
        proba = [trial.proba for trial in trials if trial.proba is not None]
        if len(proba) < len(trials) or not any(trial.rows_changed for trial in trials):
            return None
        return Calibration.fit(np.concatenate(proba)[among], self.codes[among], self.weights[among])

    def scores(self, every: Sequence[Sequence[Trial]]) -> np.ndarray:
        """A row of scores by fold for each list of trials."""
        # With two classes, calibration keeps the order of the rows, and so their precision.
        by_rank = isinstance(self.trainer.scorer, AveragePrecision) and len(self.classes) == 2
        scores = np.empty((len(every), len(self.folds)))
        for column, fold in enumerate(self.folds):
            validation = self.trainer.rows(fold.validation)
            others = self._outside(fold)
            for row, trials in enumerate(every):
                calibration = None if by_rank else self.calibration(trials, others)
                scores[row, column] = self._score(trials[column], validation, calibration)
        return scores

    def dry_run(self, trial: Trial) -> None:
        """Score a trial of the first fold, so that a faulty scorer stops the search early."""
        self._score(trial, self.trainer.rows(self.folds[0].validation), None)

    def _score(self, trial: Trial, validation: Any, calibration: Calibration | None) -> float:
        if trial.proba is None:
            return trial.score
        proba = trial.proba if calibration is None else calibration.apply(trial.proba)
        model = Predictions(self.classes, validation[0], proba)
        return float(self.trainer.score(model, *validation))

    def _outside(self, fold: Fold) -> np.ndarray:
        """The validation rows to learn a fold's correction from, so as not to be scored on them.

        If the other folds lack a class, as when there is only one fold, all have to serve.
        """
        others = ~np.isin(self.rows, fold.validation)
        sizes = np.bincount(self.codes[others], self.weights[others], len(self.classes))
        return others if sizes.all() else np.ones_like(others)


class Predictions(ClassifierMixin, BaseEstimator):
    """What a scorer gets in place of a model: its answers for one fold's validation rows."""

    def __init__(self, classes: np.ndarray, X: Any, proba: np.ndarray) -> None:
        self.classes = classes
        self.X = X
        self.proba = proba
        self.classes_ = classes

    def predict_proba(self, X: Any) -> np.ndarray:
        if X is not self.X:
            raise ValueError("a scorer must predict on the X that it was given, as it stands")
        return self.proba

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
