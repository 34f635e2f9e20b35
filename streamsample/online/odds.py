"""From the probabilities of resampled models to those of the real stream.

A model's *evidence* for a class is how far its log odds lie above those of the mix it trains on.
Adding that to the real stream's log odds undoes the resampling, if the model is well calibrated.
Most are not, so a small online logistic regression learns how much the evidence is worth.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from math import asinh, copysign, exp, log, log2, tanh
from operator import mul

import numpy as np

from streamsample._utils.state import stored_as
from streamsample.core.labels import Label
from streamsample.core.sampler import LN2

Proba = Mapping[Label, float]

TINY = 1e-15
KNEE = 3.0  # evidence grows only logarithmically past this: trees claim certainty freely

START_VARIANCE = 0.5  # of the weights together; the intercept's is twice that
WEIGHT_DRIFT = 5e-5  # variance gained with each rare event, so that the fit follows change
# The intercept's is this over the square of the rare events remembered, as a young model changes
# most. It ends at 3e-5; with a constant 1e-3, the mean prediction swings nearly twice as much.
INTERCEPT_DRIFT = 35
LAG_DRIFT = 0.02  # more while the model follows a new mix; without, the mean is up to 4 times off
LEAST_CURVATURE = 0.3  # times the error; a plain Newton step overshoots on a confident miss
HEAVIEST = 6.0  # weight of a common event against a rare one
STEPS_PER_ERROR = 4.0  # a step is the costly part, so a well predicted event seldom gets one

SLACK = 0.3  # predicting this part too many rare events lowers the log odds by 1
SURPLUS_MEMORY = 1_000  # rare events over which the mean prediction is held to the true rate


def logit(p: float) -> float:
    return log2((p + TINY) / (abs(1.0 - p) + TINY)) * LN2


def sigmoid(odds: float) -> float:
    return 1.0 / (1.0 + exp(30.0 if odds < -30.0 else -odds))


@cache
def weight_variances(n_models: int) -> np.ndarray:
    """How a variance of 1 is shared among the weights, of which the intercept gets none."""
    return np.diag([0.0, *[KNEE**2 / n_models, 1 / n_models] * n_models])


@stored_as("class_odds")
class ClassOdds:
    """One class against the rest: a Kalman filter over the weights of the models' evidence."""

    def __init__(self, label: Label, n_models: int) -> None:
        self.label = label
        self.weights = [0.0] + [KNEE / n_models, 0.0] * n_models
        self.covariance = weight_variances(n_models) * START_VARIANCE
        self.covariance[0, 0] = 2 * START_VARIANCE

        self.real = 0.0  # log odds in the stream,
        self.trained = [0.0] * n_models  # and in each model's training
        self.rare_weight = self.common_weight = 1.0  # of recent scored events on either side
        self.steps_due = 0.0
        self.surplus = self.n_rare = self.trim = 0.0
        self.new_rare = 0

    def features(self, probas: Sequence[Proba]) -> list[float]:
        features, label, trained = [1.0], self.label, iter(self.trained)
        for proba in probas:
            usual = next(trained)
            evidence = logit(proba.get(label, 0.0)) - usual if proba else 0.0
            features.append(asinh(evidence / KNEE))
            features.append(tanh(evidence))  # which can value its sign above its size
        return features

    def predict(self, probas: Sequence[Proba]) -> float:
        return sigmoid(self.real + self.trim + sum(map(mul, self.weights, self.features(probas))))

    def learn(self, probas: Sequence[Proba], truth: bool, weight: float) -> None:
        """Learn from a scored event that stands for `weight` events of the real stream."""
        features = self.features(probas)
        odds = self.real + sum(map(mul, self.weights, features))
        if odds != odds:  # a model's NaN must not spoil the fit for good
            return
        rare = truth == (self.real < 0.0)
        if rare:
            self.rare_weight += (weight - self.rare_weight) / 8
            self.new_rare += 1
        else:
            self.common_weight += (weight - self.common_weight) / 8
        weight /= self.rare_weight
        self.surplus += weight * (sigmoid(odds + self.trim) - truth)

        # Very heavy events would make the fit noisy, so part of their weight becomes a shift.
        if (thinning := self.common_weight / self.rare_weight / HEAVIEST) > 1.0:
            odds += copysign(log(thinning), -self.real)
            weight /= 1.0 if rare else thinning
        p = sigmoid(odds)
        chance = 0.02 + STEPS_PER_ERROR * weight * abs(truth - p)
        if chance < 1.0:
            self.steps_due += chance
            if self.steps_due < 1.0:
                return
            self.steps_due, weight = self.steps_due - 1.0, weight / chance
        self._step(features, p, truth - p, weight)

    def _step(self, features: list[float], p: float, error: float, weight: float) -> None:
        curvature = weight * max(p * (1.0 - p), LEAST_CURVATURE * abs(error))
        direction = self.covariance.dot(features)
        moves = direction.tolist()
        damping = 1.0 + curvature * sum(map(mul, moves, features))
        step = weight * error / damping
        self.weights = [w + step * move for w, move in zip(self.weights, moves, strict=False)]
        self.covariance -= direction[:, None] * (direction * (curvature / damping))

    def refresh(self, real: float, trained: Iterable[float], lag: float) -> None:
        """Take the class's share in the stream and in each training, and do the slow updates."""
        self.real, self.trained = logit(real), list(map(logit, trained))
        if self.new_rare:
            of_intercept = INTERCEPT_DRIFT / (self.n_rare + 25) ** 2 + LAG_DRIFT * lag**2
            self.covariance += weight_variances(len(self.trained)) * WEIGHT_DRIFT * self.new_rare
            self.covariance[0, 0] += of_intercept * self.new_rare
            kept = exp(-self.new_rare / SURPLUS_MEMORY)
            self.surplus, self.n_rare = self.surplus * kept, self.n_rare * kept + self.new_rare
            self.new_rare = 0
        # A fit that lags behind its model is biased, so a trim holds the mean to the true rate.
        self.trim = -self.surplus / (SLACK * (self.n_rare + SURPLUS_MEMORY / 5))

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

    def set_mixes(self, real: Proba, trained: Sequence[Proba], lag: float) -> None:
        """Take the priors of the stream and of each model's training, and how unsure those are."""
        self.real = dict(real)
        if len(real) > 2:
            # "The rest" is another blend of classes in training, so an offset cannot undo that.
            self.factors = [{c: real[c] / mix[c] for c in real if mix[c]} for mix in trained]
            trained = [real] * len(trained)
        for label in list(real)[len(real) <= 2 :]:
            if label not in self.by_class:
                self.by_class[label] = ClassOdds(label, self.n_models)
            self.by_class[label].refresh(real[label], (mix[label] for mix in trained), lag)

    def predict(self, probas: Sequence[Proba]) -> dict[Label, float]:
        if len(self.real) == 2:
            first, second = self.real
            p = self.by_class[second].predict(probas)
            return {first: 1.0 - p, second: p}
        probas = self._reweighted(probas)
        return normalised({label: odds.predict(probas) for label, odds in self.by_class.items()})

    def learn(self, probas: Sequence[Proba], y: Label, weight: float) -> None:
        if self.factors:
            probas = self._reweighted(probas)
        for label, odds in self.by_class.items():
            odds.learn(probas, bool(label == y), weight)

    def _reweighted(self, probas: Sequence[Proba]) -> list[Proba]:
        return [
            normalised({c: p * factors.get(c, 0.0) for c, p in proba.items()})
            for proba, factors in zip(probas, self.factors, strict=True)
        ]


def normalised(scores: Proba) -> dict[Label, float]:
    total = sum(scores.values()) or 1.0
    return {label: score / total for label, score in scores.items()}
