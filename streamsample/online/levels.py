"""Keeps late labels from making a model predict a burst that is over.

The labels of a burst raise a forecast for all events alike: through the prior, the calibration and
the model's own intercept. If they come a *lag* late, that rise is for events a lag after the burst.

So a few past events are kept as *probes*, half of them of the commonest class, and are scored again
as the model learns. Their features stay the same, so what moves them is the learning alone:

    level(class) += mean over the probes of the change in log p(class), less its mean over classes
    excess = level - median of the level over the last three lags
    p(class) is divided by exp(garrote(excess)), and all are scaled to sum to 1

A change is thus believed once it has lasted for a lag and a half. What an event's own features say
is not touched, so a wave that shows in them is predicted as it happens.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamsample._utils.state import stored_as
from streamsample.core.labels import Label
from streamsample.online.calibrator import normalised
from streamsample.online.platt import Proba
from streamsample.online.priors import garrote

LEAST_LAG = 100  # events; sooner labels are prompt, as the prior is hardly refreshed more often
LEAST_RARE = 50  # events learned before; a younger level is no reference, and can be twice too high
PROBES = 8  # of the commonest class, and as many of the others
WINDOW = 3  # lags; with 2, the flights' log loss is 6% higher
STEPS = 4  # in a lag, at each of which the level is noted
# Of each kind of probe in a step, as each adds a little error. 1 costs 2% of the flights' loss.
EXCHANGES = 32
NOISE = 0.25  # of the excess; ignoring that much halves the loss on streams that have no bursts
SURPRISE = 2.0  # events of a class more or fewer than predicted, which make the level stale
_TINY = 1e-7

Factors = list[dict[Label, float]]
Rescore = Callable[[Any], Sequence[Proba]]
"""A probe's forecasts, as they are now."""


@stored_as("levels")
class Levels:
    """Of each of a model's forecasts. Arrays have a row for each, and a column for each class."""

    def __init__(self, prior: Proba, n_forecasts: int) -> None:
        self.n_classes = len(prior)
        self._labels = labels = list(prior)
        self._commonest = max(prior, key=prior.__getitem__)
        self._factors: Factors = [{} for _ in range(n_forecasts)]
        self._factors_back = self._factors
        self._level = np.zeros((n_forecasts, len(labels))).tolist()
        self._published = self._taken = self._level  # the level less its excess
        self._history: deque[Any] = deque(maxlen=WINDOW * STEPS)
        self._published_before: deque[Any] = deque(maxlen=STEPS + 1)
        self._until_step = 0.0
        self._n_measured = 0  # since the last step
        self._surprise = dict.fromkeys(labels, 0.0)
        # By whether they are of the commonest class: each probe with its last scores, and the next.
        self._probes: dict[bool, deque[list[Any]]] = {}
        self._next: dict[bool, Any] = {}

    def steadied(self, forecasts: Sequence[Proba]) -> list[Proba]:
        return _scaled(forecasts, self._factors)

    def a_lag_ago(self, forecasts: Sequence[Proba]) -> list[Proba]:
        """At the levels that were published for the event whose label comes now."""
        return _scaled(forecasts, self._factors_back)

    def note_outcome(self, proba: Proba, y: Label, weight: float) -> bool:
        """Take a scored event, and say whether the level must be measured again."""
        surprise = self._surprise
        for label in surprise:
            surprise[label] += weight * ((label == y) - proba.get(label, 0.0))
        return not max(map(abs, surprise.values())) < SURPRISE

    def note_event(self, probe: Any, y: Label, lag: float) -> bool:
        """Take a learned event, and say whether the level must be measured again."""
        self._next[y == self._commonest] = probe
        self._until_step -= STEPS / lag
        return self._until_step <= 0.0

    def measure(self, rescore: Rescore) -> None:
        level = np.array(self._level)
        for probes in self._probes.values():
            for entry in probes:
                before, entry[1] = entry[1], self._scores(rescore(entry[0]))
                change = np.nan_to_num(np.subtract(entry[1], before))
                level += change / (len(probes) * len(self._probes))
        self._level = level.tolist()
        self._surprise = dict.fromkeys(self._labels, 0.0)

        is_step = self._until_step <= 0.0
        if is_step:
            self._until_step = 1.0
            self._history.append(self._level)
        self._n_measured = 1 if is_step else self._n_measured + 1
        self._renew_probes(rescore)
        excess = garrote(level - np.median(self._history, axis=0), NOISE**2)
        self._published = (level - excess).tolist()
        if is_step:
            self._published_before.append(self._published)
        self._factors = self._removing(excess)
        self._factors_back = self._removing(level - self._published_before[0])

    def _removing(self, excess: np.ndarray) -> Factors:
        return [
            dict(zip(self._labels, np.exp(-row).tolist(), strict=True)) if row.any() else {}
            for row in excess
        ]

    def take_rise(self, label: Label, weights: Sequence[float]) -> float:
        """How far learning has raised a class's published log odds since this last gave any."""
        if label not in self._surprise:
            return 0.0
        column = self._labels.index(label)
        rows = zip(weights, self._published, self._taken, strict=False)
        rise = sum(weight * (now[column] - then[column]) for weight, now, then in rows)
        if abs(rise) < NOISE / 2:
            return 0.0
        self._taken = self._published
        return rise * self.n_classes / (self.n_classes - 1)  # the others have fallen

    def _renew_probes(self, rescore: Rescore) -> None:
        for is_common in list(self._next):
            probes = self._probes.setdefault(is_common, deque(maxlen=PROBES))
            if self._n_measured <= EXCHANGES or len(probes) < PROBES:
                probe = self._next.pop(is_common)
                probes.append([probe, self._scores(rescore(probe))])

    def _scores(self, forecasts: Sequence[Proba]) -> list[list[float]]:
        logs = np.log([[proba.get(y, 0.0) + _TINY for y in self._labels] for proba in forecasts])
        return (logs - logs.mean(axis=1, keepdims=True)).tolist()


def _scaled(forecasts: Sequence[Proba], factors: Factors) -> list[Proba]:
    return [
        normalised({y: p * of_it.get(y, 1.0) for y, p in proba.items()}) if of_it else proba
        for proba, of_it in zip(forecasts, factors, strict=True)
    ]
