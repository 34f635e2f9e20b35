"""Scoring trials, each with the probabilities that the search would give if it won."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring
from sklearn.utils.metadata_routing import MetadataRequest

from streamsample._utils.state import stored_as
from streamsample.batch.search.answers import Answers
from streamsample.batch.search.calibration import Calibration
from streamsample.batch.search.folds import Fold
from streamsample.batch.search.trials import Trainer, Trial
from streamsample.batch.warnings import warn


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


@stored_as("batch.average_precision")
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

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        return request


def _scores_by_class(model: Any, X: Any) -> np.ndarray:
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)
    scores = model.decision_function(X)
    if scores.ndim == 1:
        return np.column_stack([-scores, scores])
    return scores


def make_scorer(scoring: Any, estimator: Any, largest: int = 0) -> Callable[..., float]:
    """The scorer for a name or a function, given the place of the largest class."""
    if not isinstance(scoring, str) and not callable(scoring):
        raise TypeError(f"scoring must be one scorer, by name or as a function, got {scoring!r}")
    if scoring == "average_precision":
        return AveragePrecision(largest)
    return check_scoring(estimator, scoring)


def taking_weights(scorer: Callable[..., float]) -> Callable[..., float]:
    """A scorer that has no ``sample_weight`` goes without, as in ``GridSearchCV``."""
    parameters = signature(scorer).parameters.values()
    if any(p.name == "sample_weight" or p.kind == p.VAR_KEYWORD for p in parameters):
        return scorer
    warn("scoring takes no sample_weight, so the models are weighted, but not their scores")
    return partial(_unweighted, scorer)


def _unweighted(scorer: Any, model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    return scorer(model, X, y)


class FoldScorer:
    """Scores the trials of a search. ``trials[i]`` is one entry's trial on fold i."""

    def __init__(self, trainer: Trainer, folds: Sequence[Fold]) -> None:
        self.trainer = trainer
        self.folds = folds
        self.classes, self.codes = np.unique(trainer.y, return_inverse=True)
        self._is_imbalanced = np.ptp(np.bincount(self.codes)) > 0
        weights = trainer.score_params.get("sample_weight")
        self.weights = np.ones(len(trainer.y)) if weights is None else np.asarray(weights)

    def calibration(
        self, trials: Mapping[int, Trial], without: int | None = None
    ) -> Calibration | None:
        """The way back to the original mix. None if there is no need, or no probabilities.

        It is learned `without` the rows of that fold, so as not to be scored on them. If the other
        folds lack a class, as when there is only one fold, all have to serve.
        """
        each = [trial.proba for trial in trials.values() if trial.proba is not None]
        # Also without resampling, or the others would be credited with the calibration's gain.
        is_needed = self._is_imbalanced or any(trial.rows_changed for trial in trials.values())
        if len(each) < len(trials) or not is_needed:
            return None
        proba = np.concatenate(each)
        rows = np.concatenate([self.folds[fold].validation for fold in trials])
        if without is not None:
            others = ~np.isin(rows, self.folds[without].validation)
            if np.bincount(self.codes[rows], self.weights[rows] * others, len(self.classes)).all():
                proba = proba[others]
                rows = rows[others]
        return Calibration.fit(proba, self.codes[rows], self.weights[rows])

    def scores(self, trials: Mapping[int, Trial]) -> np.ndarray:
        """An entry's score on each fold, which is NaN where it has no trial."""
        # With two classes, calibration keeps the order of the rows, and so their precision.
        by_rank = isinstance(self.trainer.scorer, AveragePrecision) and len(self.classes) == 2
        scores = np.full(len(self.folds), np.nan)
        for fold, trial in trials.items():
            scores[fold] = trial.score
            needs_correction = "predict_proba" in trial.asked and not by_rank
            if needs_correction and (calibration := self.calibration(trials, without=fold)):
                scores[fold] = self._corrected_score(trial, self.folds[fold], calibration)
        return scores

    def _corrected_score(self, trial: Trial, fold: Fold, calibration: Calibration) -> float:
        X, y, score_params = self.trainer.rows(fold.validation, self.trainer.score_params)
        proba = calibration.apply(trial.answers["predict_proba"])
        answers = Answers(self.classes, X, {**trial.answers, "predict_proba": proba})
        return float(self.trainer.scorer(answers, X, y, **score_params))
