"""Online Platt scaling: the probability of one class, from models that train on other mixes.

A model's log-likelihood ratio for the class is how far its log odds lie above its training prior:

    r = logit p(class | x) - logit training prior

If the model were well calibrated, adding r to the log odds of the stream's prior would undo the
resampling. Few are, so a logistic regression learns what each model's ratio is worth:

    logit P(class | x) = logit prior + b + sum over the models of (u asinh(r / 3) + v tanh r)

The coefficients t = (b, u, v, ...) start at b = v = 0 and u = 3 / models, which is that plain
correction while r is small. They are the state of an extended Kalman filter with covariance S. An
event with features f, label y and importance weight w, for which p was predicted, makes the step

    h = w max(p (1 - p), 0.2 |y - p|)
    S = S - h S f f' S / (1 + h f' S f)
    t = t + w (y - p) S f

S grows with each rare event, so that the fit follows a model that changes. The slopes get 5e-4 of
their first variance. They turn about the mean features, which are the first row of the inverse of
S over its first entry, so that their freedom does not make the mean prediction swing. With the
n-th rare event, b gets 5e-5 + 30 / (n + 30)^2, as a young model changes most.

A model that grows surer of itself spreads its ratios out. The rare events would show that only
slowly, and meanwhile small probabilities would be far too small. The common events show it at once,
so a model's slopes are divided by the growth of its spread on those, to the power of 0.75.

Beside each constant is what it saves on the twenty pairs, from ``python -m benchmarks ablation``.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from math import asinh, exp, isnan, log, sumprod, tanh
from typing import Any

import numpy as np

from streamsample._migrations.calibrators import upgraded_platt
from streamsample._utils.state import stored_as
from streamsample.core.labels import Label

Proba = Mapping[Label, float]
Evidence = tuple[list[float], float]
"""An event's features, and what they add to the log odds. It holds until the fit changes."""

KNEE = 3.0  # past this, a ratio counts by its logarithm, as trees claim certainty: 5% of the loss
SIGN_VARIANCE = 1.0  # of v, which can value a ratio's sign above its size: 2%
SLOPE_DRIFT = 5e-4  # 0.6%, and 0.005 of average precision
# Nothing there, but an old fit would freeze: 2,000 events after its model's odds have shifted, its
# mean is 4% off, not 25%.
INTERCEPT_DRIFT = 5e-5
YOUTH = 30  # 0.6%, and a third of the error of the mean after a new target
LEAST_CURVATURE = 0.2  # a plain Newton step overshoots on a confident miss: 10%
STEPS_PER_ERROR = 4.0  # no loss, and a quarter of the time to learn an event
# With fixed slopes and 0.05% rare, probabilities under 1e-4 are half the truth. It costs 0.3%.
SPREAD_STEP = 0.05
SPREAD_POWER = 0.75  # 1 overshoots, as a model that spreads out has also got better
SPREAD_SAMPLE = 200  # common events for each step
LEAST_SPREAD = 0.05  # a model that gave one answer to all has grown no surer by giving two

_TINY = 1e-15


def logit(p: float, log: Callable[[float], float] = log) -> float:
    return log((p + _TINY) / (abs(1.0 - p) + _TINY))


def sigmoid(log_odds: float) -> float:
    return 1.0 / (1.0 + exp(30.0 if log_odds < -30.0 else -log_odds))


@stored_as("platt")
class Platt:
    """One class against the rest."""

    functions: Any = (log, asinh, tanh)  # `PlattArray` reads with numpy's

    def __init__(self, label: Label, n_models: int) -> None:
        self.label = label
        self.coefficients = [0.0] + [KNEE / n_models, 0.0] * n_models
        self.covariance = start_covariance(n_models).copy()
        self.n_rare = 0  # events of the rarer side,
        self.n_drifted = 0  # and how many of them the covariance has grown for
        self.steps_due = 0.0
        self.spreads: list[float] = []  # of each model's first feature, on common events
        self.moments = [(0.0, 0.0)] * n_models  # its sum and its sum of squares, for the next step
        self.n_sampled = 0
        self.set_priors(0.5, [0.5] * n_models, (1.0, 1.0))

    def set_priors(
        self, prior: float, training_priors: Sequence[float], mean_weights: tuple[float, float]
    ) -> None:
        """Take the class's priors, and the mean importance weight of the rest and of the class."""
        self._prior = logit(prior)
        self._training_priors = [logit(p) for p in training_priors]
        self._rest_weight, self._own_weight = mean_weights
        # Thinning a class moves only the intercept, as in a case-control study. So the fit is to
        # the events as they arrive, without a relay's heavy weights: 3% less loss behind one.
        self._arriving_prior = self._prior + log(self._rest_weight / self._own_weight)

    def read(self, probas: Sequence[Proba]) -> Evidence:
        log, asinh, tanh = self.functions
        features = [1.0]
        for place, proba in enumerate(probas):
            ratio = 0.0  # of a model that has no answer yet
            if proba:
                ratio = logit(proba.get(self.label, 0.0), log) - self._training_priors[place]
            features.append(asinh(ratio / KNEE))
            features.append(tanh(ratio))
        return features, sumprod(self.coefficients, features)

    def predict(self, evidence: Evidence) -> float:
        return sigmoid(self._prior + evidence[1])

    def learn(self, evidence: Evidence, truth: bool, weight: float) -> None:
        features, log_ratio = evidence
        p = sigmoid(self._arriving_prior + log_ratio)
        if isnan(p):  # a model's NaN must not spoil the fit for good
            return
        if truth == (self._prior < 0.0):
            self.n_rare += 1
        elif self.n_sampled < SPREAD_SAMPLE:
            self.n_sampled += 1
            pairs = zip(self.moments, features[1::2], strict=False)
            self.moments = [(total + f, squares + f * f) for (total, squares), f in pairs]
        weight /= self._own_weight if truth else self._rest_weight
        error = truth - p
        # Small errors take turns at a step, and each step stands for all since the last.
        part_of_step = STEPS_PER_ERROR * weight * abs(error)
        if part_of_step < 1.0:
            self.steps_due += part_of_step
            if self.steps_due < 1.0:
                return
            self.steps_due -= 1.0
            weight /= part_of_step
        self._step(features, p, error, weight)

    def drift(self) -> None:
        """Grow the covariance for the rare events since the last call."""
        n_new = self.n_rare - self.n_drifted
        if not n_new:
            return
        self.n_drifted = self.n_rare
        moves = np.eye(len(self.coefficients))
        information = np.linalg.solve(self.covariance, moves[0])
        moves[0] = -information / information[0]  # less the mean features, so the mean stays put
        moves[0, 0] = 0.0
        if self.n_sampled == SPREAD_SAMPLE:
            self.coefficients = (self.coefficients + moves @ self._rescaling()).tolist()
        of_slopes = moves @ start_covariance(len(self._training_priors)) @ moves.T
        self.covariance += of_slopes * (n_new * SLOPE_DRIFT)
        self.covariance[0, 0] += n_new * (INTERCEPT_DRIFT + YOUTH / (self.n_rare + YOUTH) ** 2)

    def _rescaling(self) -> np.ndarray:
        """The change of the coefficients that makes up for that of the spreads."""
        means, mean_squares = np.transpose(self.moments) / SPREAD_SAMPLE
        latest = np.sqrt(np.abs(mean_squares - means**2)) + LEAST_SPREAD
        self.moments = [(0.0, 0.0)] * len(self.moments)
        self.n_sampled = 0
        old = np.array(self.spreads) if self.spreads else latest
        new = old + SPREAD_STEP * (latest - old)
        self.spreads = new.tolist()
        return self.coefficients * np.append(0.0, ((old / new) ** SPREAD_POWER - 1.0).repeat(2))

    def reset_drift(self) -> None:
        """A model that follows a new mix changes as quickly as a new one."""
        self.n_rare = 0
        self.n_drifted = 0

    def influence(self) -> list[float]:
        """How far a moderate ratio from each model moves the log odds."""
        pairs = zip(self.coefficients[1::2], self.coefficients[2::2], strict=True)
        return [u * asinh(2 / KNEE) + v * tanh(2) for u, v in pairs]

    def _step(self, features: list[float], p: float, error: float, weight: float) -> None:
        curvature = weight * max(p * (1.0 - p), LEAST_CURVATURE * abs(error))
        direction = self.covariance.dot(features)
        moves = direction.tolist()
        damping = 1.0 + curvature * sumprod(moves, features)
        step = weight * error / damping
        self.coefficients = [t + step * d for t, d in zip(self.coefficients, moves, strict=False)]
        self.covariance -= direction[:, None] * (direction * (curvature / damping))

    def __getstate__(self) -> dict[str, Any]:
        """All but the priors, which the calibrator sets again."""
        state = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return state | {"covariance": self.covariance.tolist()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(upgraded_platt(state), covariance=np.array(state["covariance"]))


@cache
def start_covariance(n_models: int) -> np.ndarray:
    """A variance of 1 for the intercept, and of 1 for the models' slopes together."""
    return np.diag([1.0, *[KNEE**2 / n_models, SIGN_VARIANCE / n_models] * n_models])
