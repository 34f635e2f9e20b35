"""The class priors of a stream, and of the training of each model on it.

Both come from counts that forget, kept twice. The *quick* counts reach back over 16 events of the
rarest class. They follow a change at once, but every prediction would swing with their noise. The
*slow* counts reach back over 128. A model takes about that long to follow a new mix, so they give
its training prior. With d = log(quick share / slow share), the stream's prior is

    prior = slow share * exp(d * max(0, 1 - noise^2 / d^2)),   noise = 2 / sqrt(quick count + 1)

This is the non-negative garrote (Breiman 1995). It ignores a deviation that chance explains, and
follows a larger one almost in full.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamsample._migrations.calibrators import upgraded_priors
from streamsample._utils.state import stored_as
from streamsample.core.labels import Label
from streamsample.core.sampler import StreamSampler

# The figures are from ``python -m benchmarks ablation``.
QUICK_MEMORY = 16  # when the rate jumps, the mean prediction is off by 0.33 in logs, not 0.40
SLOW_MEMORY = 128  # 0.002 of average precision on the twenty pairs, against the quick counts alone
NOISE = 2.0  # standard errors; as much again, against believing every deviation

# The rows of the counts: events, their importance weights, and then each model's uses.
EVENTS = 0
WEIGHTS = 1
USES = slice(2, None)

_ARRAYS = ("totals", "quick", "slow")
_TINY = 1e-12  # keeps a class that is long gone from fading to exactly 0

Trainings = Sequence[StreamSampler | None]
"""What resamples for each model. One that has None learns every event."""


@stored_as("priors")
class Priors:
    """Counts, with a column for each class in `labels`."""

    def __init__(self, n_models: int) -> None:
        self.labels: list[Label] = []
        self.window_classes: list[int] = []  # by column; their rarest sets the counts' window
        self.extra_weights: dict[Label, float] = {}  # beyond 1 for each event, since the start
        self.discounts: dict[Label, float] = {}  # short of 1 for each event, since the last update
        self.totals = np.zeros((2 + n_models, 0))  # since the start, as of the last update
        self.quick = self.totals
        self.slow = self.totals

    def add_weight(self, y: Label, weight: float) -> None:
        """Note an event that may not stand for exactly one."""
        if weight != 1.0:
            self.extra_weights[y] = self.extra_weights.get(y, 0.0) + weight - 1.0

    def discount(self, y: Label, worth: float) -> None:
        """Note an event that was picked by its score, and so is worth only a part of one.

        Unlike the thinning of a class, that moves no model's odds. So it holds for all the counts.
        """
        self.discounts[y] = self.discounts.get(y, 0.0) + 1.0 - worth

    def update(self, stream: StreamSampler, trainings: Trainings) -> None:
        """Take in what the samplers have counted since the last time."""
        events = stream.seen
        known = {*self.labels, *events}
        self._lay_out([label for label in stream.classes if label in known])
        # Neither a class that is gone nor a stray label may set the window.
        balanced = stream.balanced
        self.window_classes = [i for i, label in enumerate(self.labels) if label in balanced]
        if len(self.window_classes) < 2:
            self.window_classes = list(range(len(self.labels)))

        seen = self._in_columns(events)
        extra = [self.extra_weights.get(label, 0.0) for label in self.labels]
        uses = [self._in_columns(training.kept) if training else seen for training in trainings]
        totals = np.array([seen, extra, *uses], float)
        totals[WEIGHTS] += totals[EVENTS]
        news = totals - self.totals
        self.totals = totals
        if self.discounts:
            discounts = [self.discounts.get(label, 0.0) for label in self.labels]
            news *= 1 - discounts / news[EVENTS].clip(1)
            self.discounts = {}
        self.quick = self._faded(self.quick + news, QUICK_MEMORY)
        self.slow = self._faded(self.slow + news, SLOW_MEMORY)

    def start_from(self, stream: StreamSampler, trainings: Trainings) -> None:
        """Begin with what the sampler knows: the mix that it was given, or its recent counts."""
        counts = stream.recent_counts
        if actual := stream.target.actual:
            rarest = min(filter(None, actual.values()))
            counts = {label: SLOW_MEMORY * p / rarest for label, p in actual.items() if p}
        self._lay_out(list(counts))
        self.update(stream, trainings)
        rates = np.ones_like(self.totals)
        for row, training in zip(rates[USES], trainings, strict=True):
            if training:
                row[:] = [training.base_rate(label) for label in self.labels]
        self.slow = self._faded(rates * [counts[c] for c in self.labels], SLOW_MEMORY)
        self.quick = self._faded(self.slow, QUICK_MEMORY)

    def of_stream(self) -> np.ndarray:
        slow = _shares(self.slow[WEIGHTS] + _TINY)
        deviation = np.log(_shares(self.quick[WEIGHTS] + _TINY) / slow)
        noise_squared = NOISE**2 / (self.quick[EVENTS] + 1)
        return _shares(slow * np.exp(garrote(deviation, noise_squared)))

    def of_training(self) -> np.ndarray:
        """A row for each model. Half a use is added, as a class may have had none yet."""
        return _shares(self.slow[USES] + 0.5)

    def mean_weights(self) -> list[tuple[float, float]]:
        """For each class, the mean importance weight of the others' events and of its own."""
        if not self.extra_weights:
            return [(1.0, 1.0)] * len(self.labels)
        own = self.slow[[WEIGHTS, EVENTS]]
        rest = own.sum(axis=1, keepdims=True) - own
        weights, events = np.stack([rest, own], axis=2).clip(_TINY)
        return list(map(tuple, (weights / events).tolist()))

    def rarities(self) -> np.ndarray:
        """The rarest class's recent events over each class's."""
        if len(self.labels) == 1:
            return np.zeros(1)  # the rarest has yet to come
        events = self.quick[EVENTS] + _TINY
        return events[self.window_classes].min() / events

    def n_rarest(self) -> float:
        """The rarest class's events in the slow counts, or 0 before the second class."""
        return self.slow[EVENTS, self.window_classes].min() if len(self.labels) > 1 else 0.0

    def _in_columns(self, counts: Counter[Label]) -> list[int]:
        return [counts[label] for label in self.labels]

    def _lay_out(self, labels: list[Label]) -> None:
        """Have a column for each of `labels`. Those of new classes are empty."""
        if labels == self.labels:
            return
        column_of = {label: column for column, label in enumerate(self.labels)}
        columns = [column_of.get(label, -1) for label in labels]
        for name in _ARRAYS:
            with_empty = np.pad(getattr(self, name), ((0, 0), (0, 1)))
            setattr(self, name, with_empty[:, columns])
        self.labels = labels

    def _faded(self, counts: np.ndarray, memory: float) -> np.ndarray:
        if len(self.window_classes) < 2:  # how long one class stays alone is what tells of the next
            return counts
        events = counts[EVENTS].tolist()
        rarest = min(events[column] for column in self.window_classes)
        return counts * (memory / rarest) if rarest > memory else counts

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {name: getattr(self, name).tolist() for name in _ARRAYS}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgraded_priors(state)
        vars(self).update(state | {name: np.array(state[name], float) for name in _ARRAYS})


def garrote(deviation: np.ndarray, noise_squared: np.ndarray | float) -> np.ndarray:
    return deviation * np.maximum(1 - noise_squared / (deviation**2 + _TINY), 0)


def _shares(counts: np.ndarray) -> np.ndarray:
    return counts / counts.sum(axis=-1, keepdims=True)
