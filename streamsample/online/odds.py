"""From the probabilities of resampled models to those of the real stream.

A model's *evidence* for a class is how far its log odds lie above those of the mix it trains on.
Adding that to the real stream's log odds undoes the resampling, if the model is well calibrated.
Most are not, so a small online logistic regression learns how much the evidence is worth.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import asinh, exp, log, tanh
from operator import mul

import numpy as np

from streamsample.core.labels import Label
from streamsample.core.state import stored_as

Proba = Mapping[Label, float]

TINY = 1e-15
KNEE = 3.0  # evidence grows only logarithmically past this: trees claim certainty freely
START_VARIANCE = 0.5  # of the weights together; the intercept's is twice that
WEIGHT_DRIFT = 5e-4  # variance gained with each rare event, so that the fit follows change
INTERCEPT_DRIFT = 5e-3
LEAST_CURVATURE = 0.3  # times the error; a plain Newton step overshoots on a confident miss


def logit(p: float) -> float:
    return log((p + TINY) / (1.0 - p + TINY)) if p < 1.0 else -log(TINY)


@stored_as("class_odds")
class ClassOdds:
    """One class against the rest: a Kalman filter over the weights of the models' evidence."""

    def __init__(self, n_models: int) -> None:
        self.weights = [0.0] + [1 / n_models, 0.0] * n_models
        self.covariance = np.diag([2.0] + [1 / n_models] * 2 * n_models) * START_VARIANCE
        self.drift = np.diag([INTERCEPT_DRIFT] + [WEIGHT_DRIFT / n_models] * 2 * n_models)
        self.real = 0.0  # log odds in the stream,
        self.trained = [0.0] * n_models  # and in each model's training

    def features(self, label: Label, probas: Sequence[Proba]) -> list[float]:
        features = [1.0]
        for proba, trained in zip(probas, self.trained, strict=False):
            evidence = KNEE * asinh((logit(proba.get(label, 0.0)) - trained) / KNEE) if proba else 0
            features += evidence, tanh(evidence)  # the second can value the sign above the size
        return features

    def predict(self, features: list[float]) -> float:
        odds = self.real + sum(map(mul, self.weights, features))
        return 1.0 / (1.0 + exp(-odds if -30.0 < odds < 30.0 else 30.0 if odds < 0.0 else -30.0))

    def learn(self, features: list[float], truth: bool, weight: float) -> None:
        p = self.predict(features)
        if p != p:  # a model that predicts NaN must not spoil the fit for good
            return
        error = truth - p
        curvature = weight * max(p * (1.0 - p), LEAST_CURVATURE * abs(error))
        direction = self.covariance.dot(features)
        moves = direction.tolist()
        damping = 1.0 + curvature * sum(map(mul, moves, features))
        step = weight * error / damping
        self.weights = [w + step * move for w, move in zip(self.weights, moves, strict=False)]
        self.covariance -= direction[:, None] * (direction * (curvature / damping))
        if truth == (self.real < 0.0):
            self.covariance += self.drift

    def influence(self) -> list[float]:
        """How far moderate evidence from each model moves the log odds."""
        pairs = zip(self.weights[1::2], self.weights[2::2], strict=True)
        return [2 * size + tanh(2) * sign for size, sign in pairs]


@stored_as("odds")
class Odds:
    """`ClassOdds` for each class, or for the second of two."""

    def __init__(self, n_models: int) -> None:
        self.n_models = n_models
        self.real: dict[Label, float] = {}  # the stream's shares
        self.by_class: dict[Label, ClassOdds] = {}

    def set_mixes(self, real: Proba, trained: Sequence[Proba]) -> None:
        """Take the shares by class in the stream and in each model's training."""
        self.real = dict(real)
        for label in list(real)[len(real) <= 2 :]:
            if label not in self.by_class:
                self.by_class[label] = ClassOdds(self.n_models)
            odds = self.by_class[label]
            odds.real, odds.trained = logit(real[label]), [logit(mix[label]) for mix in trained]

    def predict(self, probas: Sequence[Proba]) -> dict[Label, float]:
        if len(self.real) == 2:
            first, second = self.real
            odds = self.by_class[second]
            p = odds.predict(odds.features(second, probas))
            return {first: 1.0 - p, second: p}
        return normalised({c: o.predict(o.features(c, probas)) for c, o in self.by_class.items()})

    def learn(self, probas: Sequence[Proba], y: Label, weight: float) -> None:
        for label, odds in self.by_class.items():
            odds.learn(odds.features(label, probas), bool(label == y), weight)


def normalised(scores: Proba) -> dict[Label, float]:
    total = sum(scores.values()) or 1.0
    return {label: score / total for label, score in scores.items()}
