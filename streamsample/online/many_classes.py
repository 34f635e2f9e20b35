"""The Platt scaling of many classes, without a call of Python for each.

Each class keeps its own regression, but all are read at once, as arrays. Of the classes that an
event is not of, most had next to no probability, and would learn next to nothing from it. So the
event, with its weight w, is shown to such a class with the chance

    min(4 w p(class), 1)

and then has w over that chance as its weight. That is about five classes, however many there are.
"""

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from streamsample.core.labels import Label
from streamsample.online.platt import STEPS_PER_ERROR, Platt, Proba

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
        own = self._place_of.get(y)
        if own is not None:
            chances[own] = 1.0
        # Evenly spaced points on the chances, laid end to end, need only one coin.
        (shown,) = np.diff((chances.cumsum() + coin).astype(int), prepend=0).nonzero()
        for place in shown.tolist():
            *features, log_ratio = reading.evidence[:, place].tolist()
            platt = self._platts[place]
            platt.learn((features, log_ratio), place == own, weight / float(chances[place]))
            self._matrix[:, place] = platt.coefficients

    def _as_array(self, by_class: Proba) -> np.ndarray:
        return np.fromiter(map(by_class.get, self._place_of, repeat(0.0)), float)


def _shares(scores: np.ndarray) -> np.ndarray:
    return scores / (scores.sum() or 1.0)
