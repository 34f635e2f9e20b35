"""The Platt scaling of many classes, without a call of Python for each.

Each class keeps its own regression, but all are read at once, as arrays. Of the classes that an
event is not of, most had next to no probability, and would learn next to nothing from it. So the
event, with its weight w, is shown to such a class with the chance

    min(4 w p(class), 1)

and then has w over that chance as its weight. That is about five classes, however many there are.
They are no fair sample for a class's spread, so that is measured here, on all the events.
"""

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from streamsample.core.labels import Label
from streamsample.online.platt import SPREAD_SAMPLE, STEPS_PER_ERROR, Platt, Proba

MANY = 100  # classes. Arrays gain nothing at 40, and make 1,000 three times as quick


class ArrayReading(NamedTuple):
    """What the models' answers say of all the classes."""

    evidence: np.ndarray  # a column for each class: its features, and last its log ratio
    shares: np.ndarray  # the calibrated probabilities,
    proba: dict[Label, float]  # and the same by class


class PlattArray(Platt):
    """Each of its numbers is an array. It holds until the priors are refreshed.

    `ratios` move each model's probabilities to the stream's prior.
    """

    functions = (np.log, np.asinh, np.tanh)

    def __init__(self, by_class: Mapping[Label, Platt], ratios: Sequence[Proba]) -> None:
        self.label = None
        self._place_of = {label: place for place, label in enumerate(by_class)}
        self._platts = platts = list(by_class.values())
        self._ratios = list(map(self._as_array, ratios))
        self._priors = np.array([platt._prior for platt in platts])
        self._training_priors = list(np.transpose([platt._training_priors for platt in platts]))
        self._matrix = np.transpose([platt.coefficients for platt in platts]).copy()
        self.coefficients = list(self._matrix)  # views of its rows
        self._moments = np.array([platt.moments for platt in platts])
        self._n_sampled = np.array([platt.n_sampled for platt in platts])

    @np.errstate(invalid="ignore")  # an answer that is not finite gives NaN, and is not learned
    def read_all(self, probas: Sequence[Proba]) -> ArrayReading:
        answers: list[Any] = [
            proba and {self.label: _shares(self._as_array(proba) * ratios)}
            for proba, ratios in zip(probas, self._ratios, strict=True)
        ]
        features, log_ratios = self.read(answers)
        shares = _shares(1 / (1 + np.exp(-(self._priors + log_ratios).clip(-30))))
        evidence = np.array(np.broadcast_arrays(*features, log_ratios))
        return ArrayReading(
            evidence, shares, dict(zip(self._place_of, shares.tolist(), strict=True))
        )

    def learn_some(self, reading: ArrayReading, y: Label, weight: float, coin: float) -> None:
        chances = np.minimum(STEPS_PER_ERROR * weight * np.nan_to_num(reading.shares), 1.0)
        is_own = np.arange(len(chances)) == self._place_of.get(y, -1)
        chances[is_own] = 1.0
        self._sample_spreads(reading.evidence, is_common=is_own != (self._priors < 0.0))
        # Evenly spaced points on the chances, laid end to end, need only one coin.
        (shown,) = np.diff((chances.cumsum() + coin).astype(int), prepend=0).nonzero()
        for place in shown.tolist():
            *features, log_ratio = reading.evidence[:, place].tolist()
            platt = self._platts[place]
            platt.learn((features, log_ratio), bool(is_own[place]), weight / float(chances[place]))
            self._matrix[:, place] = platt.coefficients

    def hand_over_spreads(self) -> None:
        """To the regressions, before they drift or are stored."""
        sampled = zip(self._platts, self._moments.tolist(), self._n_sampled.tolist(), strict=True)
        for platt, moments, n_sampled in sampled:
            platt.moments = moments
            platt.n_sampled = n_sampled

    def _sample_spreads(self, evidence: np.ndarray, is_common: np.ndarray) -> None:
        is_sampled = is_common & (self._n_sampled < SPREAD_SAMPLE) & ~np.isnan(evidence[-1])
        first_features = np.where(is_sampled, evidence[1:-1:2], 0.0).T
        self._moments[..., 0] += first_features
        self._moments[..., 1] += first_features**2
        self._n_sampled += is_sampled

    def _as_array(self, by_class: Proba) -> np.ndarray:
        return np.fromiter(map(by_class.get, self._place_of, repeat(0.0)), float)


def _shares(scores: np.ndarray) -> np.ndarray:
    return scores / (scores.sum() or 1.0)
