"""A weighted mean of forecasts, whose weights learn from the labels.

They take the Soft-Bayes step (Orseau, Lattimore and Legg 2017), with a small return to their start
(Herbster and Warmuth 1998):

    p(class) = sum over the forecasts of weight * forecast(class)
    gain = forecast(y) / p(y) - 1
    weight += step * weight * gain + RETURN * (1 - p(y)) * (start - weight)
    step = 0.6 / sqrt(4 + sum over the events and forecasts of weight * gain^2), at least 0.005

So the weights settle quickly, and then no single storm overturns them.
"""

from collections.abc import Sequence
from math import sqrt, sumprod

from streamsample._utils.state import stored_as
from streamsample.core.labels import Label
from streamsample.online.calibrator import normalised
from streamsample.online.platt import Proba

FIRST_STEP = 0.3  # a constant step of 0.01 loses 0.002 of average precision
LEAST_STEP = 0.005  # or old weights would not follow a change
RETURN = 1e-4  # or a weight that has reached 0 would stay there

Forecasts = Sequence[Proba]


@stored_as("blend")
class Blend:
    def __init__(self, start: list[float], returns: float = RETURN) -> None:
        self._returns = returns
        self._start = start
        self.weights = start
        self._squared_gains = 0.0

    def mean(self, forecasts: Forecasts) -> dict[Label, float]:
        """For the classes of the first forecast."""
        mixed = dict.fromkeys(forecasts[0], 0.0)
        for weight, proba in zip(self.weights, forecasts, strict=False):
            for label in mixed:
                mixed[label] += weight * proba.get(label, 0.0)
        return normalised(mixed)

    def learn(self, forecasts: Forecasts, y: Label, weight: float) -> None:
        of_y = [proba.get(y, 0.0) for proba in forecasts]
        if y not in forecasts[0] or not (p := sumprod(self.weights, of_y)) > 0.0:
            return
        gains = [forecast / p - 1.0 for forecast in of_y]
        self._squared_gains += weight * sumprod(self.weights, [gain * gain for gain in gains])
        step = max(FIRST_STEP / sqrt(1.0 + self._squared_gains / 4.0), LEAST_STEP)
        step = min(step * weight, 0.5)
        back = min(self._returns * weight, 0.5) * (1.0 - p)
        self.weights = [
            own + step * own * gain + back * (start - own)
            for own, gain, start in zip(self.weights, gains, self._start, strict=True)
        ]
