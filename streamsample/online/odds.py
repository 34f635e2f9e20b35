"""From the probabilities of resampled models to those of the real stream.

A model's *evidence* for a class is how far its log odds lie above those of the mix it trains on.
Adding that to the real stream's log odds undoes the resampling, if the model is well calibrated.
Most are not, so a small online logistic regression learns how much the evidence is worth.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import asinh, copysign, exp, log, log2, tanh
from operator import mul

import numpy as np

from streamsample.core.labels import Label
from streamsample.core.state import stored_as

Proba = Mapping[Label, float]

TINY = 1e-15
LN2 = log(2)  # log2 is much quicker to call than log
KNEE = 3.0  # evidence grows only logarithmically past this: trees claim certainty freely
START_VARIANCE = 0.5  # of the weights together; the intercept's is twice that
WEIGHT_DRIFT = 5e-4  # variance gained with each rare event, so that the fit follows change
INTERCEPT_DRIFT = 2e-3
LEAST_CURVATURE = 0.3  # times the error; a plain Newton step overshoots on a confident miss
LARGEST_BATCH = 32  # of scored events for one step, as a step costs about the same for one
HEAVIEST = 6.0  # weight of a common event against a rare one
SURPLUS_MEMORY = 1_000  # rare events over which the mean prediction is held to the true rate
SURPLUS_SLACK = 0.06  # predicting this part too many of them lowers the log odds by 1


def logit(p: float) -> float:
    return log2((p + TINY) / (abs(1.0 - p) + TINY)) * LN2


def _sigmoid(odds: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * odds)


@stored_as("class_odds")
class ClassOdds:
    """One class against the rest: a Kalman filter over the weights of the models' evidence."""

    def __init__(self, label: Label, n_models: int) -> None:
        self.label = label
        self.weights = [0.0] + [KNEE / n_models, 0.0] * n_models
        scales = [KNEE**2 / n_models, 1 / n_models] * n_models
        self.covariance = np.diag([2.0, *scales]) * START_VARIANCE
        self.drift = np.diag([INTERCEPT_DRIFT, *np.multiply(scales, WEIGHT_DRIFT)])
        self.real = 0.0  # log odds in the stream,
        self.trained = [0.0] * n_models  # and in each model's training
        self.surplus = self.n_rare = self.trim = 0.0
        self.usual_weights = [1.0, 1.0]  # of a scored event on the common side, and on the rare
        self.batch: list[float] = []  # each event's features, then its truth and weight

    def features(self, probas: Sequence[Proba]) -> list[float]:
        features, label, trained = [1.0], self.label, iter(self.trained)
        for proba in probas:
            usual = next(trained)
            evidence = logit(proba.get(label, 0.0)) - usual if proba else 0.0
            features.append(asinh(evidence / KNEE))
            features.append(tanh(evidence))  # which can value its sign above its size
        return features

    def predict(self, probas: Sequence[Proba]) -> float:
        odds = self.real + self.trim + sum(map(mul, self.weights, self.features(probas)))
        return 1.0 / (1.0 + exp(-odds if -30.0 < odds < 30.0 else copysign(30.0, -odds)))

    def fit(self) -> None:
        """One Newton step on the batch."""
        batch, self.batch = np.array(self.batch).reshape(-1, len(self.weights) + 2), []
        batch = batch[~np.isnan(batch.sum(axis=1))]  # a model's NaN must not spoil the fit for good
        features, truths, weights = batch[:, :-2], batch[:, -2], batch[:, -1]
        fitted, rare = np.array(self.weights), truths == (self.real < 0)
        odds, n_rare = self.real + features @ fitted, int(np.count_nonzero(rare))
        of_common, of_rare = self._usual_weights(weights, rare)
        # Very heavy events would make the fit noisy, so part of their weight becomes a shift.
        weights, thinning = weights / of_rare, max(of_common / of_rare / HEAVIEST, 1.0)
        self._trim(float(weights @ (_sigmoid(odds + self.trim) - truths)), n_rare, thinning)
        weights[~rare] /= thinning
        probas = _sigmoid(odds + copysign(log(thinning), -self.real))
        errors = truths - probas
        curvatures = np.maximum(probas * (1 - probas), LEAST_CURVATURE * np.abs(errors))
        hessian = (features.T * (weights * curvatures)) @ features
        identity = np.eye(len(fitted))
        self.covariance = np.linalg.solve(identity + self.covariance @ hessian, self.covariance)
        self.weights = (fitted + self.covariance @ ((weights * errors) @ features)).tolist()
        self.covariance += self.drift * n_rare

    def _usual_weights(self, weights: np.ndarray, rare: np.ndarray) -> list[float]:
        for side, chosen in enumerate((weights[~rare], weights[rare])):
            if len(chosen):
                self.usual_weights[side] = float(chosen.sum()) / len(chosen)
        return self.usual_weights

    def _trim(self, surplus: float, n_rare: int, thinning: float) -> None:
        """Hold the mean prediction to the true rate: a fit that lags behind its model does not."""
        kept = exp(-n_rare / SURPLUS_MEMORY)
        self.surplus, self.n_rare = self.surplus * kept + surplus, self.n_rare * kept + n_rare
        slack = SURPLUS_SLACK * thinning**0.5  # the surplus is that much noisier
        self.trim = -self.surplus / (slack * (self.n_rare + SURPLUS_MEMORY / 5))

    def influence(self) -> list[float]:
        """How far moderate evidence from each model moves the log odds."""
        pairs = zip(self.weights[1::2], self.weights[2::2], strict=True)
        return [size * asinh(2 / KNEE) + sign * tanh(2) for size, sign in pairs]


@stored_as("odds")
class Odds:
    """`ClassOdds` for each class, or for the second of two."""

    def __init__(self, n_models: int) -> None:
        self.n_models = n_models
        self.real: dict[Label, float] = {}  # the stream's shares
        self.by_class: dict[Label, ClassOdds] = {}
        self.factors: list[dict[Label, float]] = []  # for each model, if there are over two classes
        self.n_scored = self.fit_at = 0

    def set_mixes(self, real: Proba, trained: Sequence[Proba]) -> None:
        """Take the shares by class in the stream and in each model's training."""
        self.real = dict(real)
        if len(real) > 2:
            # "The rest" is another blend of classes in training, so an offset cannot undo that.
            self.factors = [{c: real[c] / mix[c] for c in real if mix[c]} for mix in trained]
            trained = [real] * len(trained)
        for label in list(real)[len(real) <= 2 :]:
            if label not in self.by_class:
                self.by_class[label] = ClassOdds(label, self.n_models)
            odds = self.by_class[label]
            odds.real, odds.trained = logit(real[label]), [logit(mix[label]) for mix in trained]

    def predict(self, probas: Sequence[Proba]) -> dict[Label, float]:
        if len(self.real) == 2:
            first, second = self.real
            p = self.by_class[second].predict(probas)
            return {first: 1.0 - p, second: p}
        probas = self._reweighted(probas)
        return normalised({label: odds.predict(probas) for label, odds in self.by_class.items()})

    def remember(self, probas: Sequence[Proba], y: Label, weight: float) -> bool:
        """Add a scored event to the batch, and return whether it is time to `fit`."""
        if self.factors:
            probas = self._reweighted(probas)
        for odds in self.by_class.values():
            odds.batch += odds.features(probas)
            odds.batch += (odds.label == y, weight)
        self.n_scored += 1
        return self.n_scored >= self.fit_at

    def _reweighted(self, probas: Sequence[Proba]) -> list[Proba]:
        return [
            normalised({c: p * factors.get(c, 0.0) for c, p in proba.items()})
            for proba, factors in zip(probas, self.factors, strict=True)
        ]

    def fit(self) -> None:
        for odds in self.by_class.values():
            odds.fit()
        self.fit_at = self.n_scored + min(1 + self.n_scored // 16, LARGEST_BATCH)


def normalised(scores: Proba) -> dict[Label, float]:
    total = sum(scores.values()) or 1.0
    return {label: score / total for label, score in scores.items()}
