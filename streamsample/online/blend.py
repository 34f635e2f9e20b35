"""A weighted mean of forecasts, which learns from them as they were published.

When a late label comes, a quick learner has already seen the events around it, and would seem to
have known. So the weights learn only from what each forecast said before, by the Soft-Bayes step
(Orseau, Lattimore and Legg 2017), with a small return to their start (Herbster and Warmuth 1998):

    p(class) = sum over the forecasts of weight * forecast(class)
    gain = forecast(y) / p(y) - 1
    weight += step * weight * gain + RETURN * (1 - p(y)) * (start - weight)
    step = 0.6 / sqrt(4 + sum over the events and forecasts of weight * gain^2), at least 0.005

So the weights settle quickly, and then no single storm overturns them.

The last forecast is the classes' shares since the start, to fall back on if all others mislead.
"""

import pickle
from collections.abc import Sequence
from hashlib import blake2b
from math import sqrt, sumprod
from typing import Any

from streamsample._utils.state import stored_as
from streamsample.core.labels import Label
from streamsample.online.calibrator import normalised
from streamsample.online.models import are_equal, own_copy
from streamsample.online.platt import Proba

FIRST_STEP = 0.3  # a constant step of 0.01 loses 0.002 of average precision
LEAST_STEP = 0.005  # or old weights would not follow a change
RETURN = 1e-4  # or a weight that has reached 0 would stay there
FALLBACK = 0.03  # its first weight
REMEMBERED = 100_000  # events times classes; up to twice as many are held

Forecasts = dict[Label, tuple[float, ...]]
"""For each class, its probability in each forecast."""


@stored_as("blend")
class Blend:
    def __init__(self, n_forecasts: int) -> None:
        self._start = [(1.0 - FALLBACK) / n_forecasts] * n_forecasts + [FALLBACK]
        self.weights = self._start
        self._squared_gains = 0.0
        self._counts: dict[Label, float] = {}

    def forecasts(self, first: Proba, others: Sequence[Proba]) -> Forecasts:
        """Of the classes in `first`. The classes' shares stand in for one that has no answer."""
        shares = normalised(self._counts) if len(self._counts) > 1 else first
        probas = [first, *(proba or shares for proba in others), shares]
        return {label: tuple([proba.get(label, 0.0) for proba in probas]) for label in first}

    def mean(self, forecasts: Forecasts) -> dict[Label, float]:
        return normalised({y: sumprod(self.weights, of_y) for y, of_y in forecasts.items()})

    def learn(self, published: Forecasts | None, y: Label, weight: float) -> None:
        self._counts[y] = self._counts.get(y, 0.0) + weight
        of_y = published.get(y) if published else None
        if not of_y or not (p := sumprod(self.weights, of_y)) > 0.0:
            return
        gains = [forecast / p - 1.0 for forecast in of_y]
        self._squared_gains += weight * sumprod(self.weights, [gain * gain for gain in gains])
        step = max(FIRST_STEP / sqrt(1.0 + self._squared_gains / 4.0), LEAST_STEP)
        step = min(step * weight, 0.5)
        back = min(RETURN * weight, 0.5) * (1.0 - p)
        self.weights = [
            own + step * own * gain + back * (start - own)
            for own, gain, start in zip(self.weights, gains, self._start, strict=True)
        ]


@stored_as("published")
class Published:
    """The forecasts that wait for their labels. An event is known by its features.

    Of equal events, the oldest gets the first label. To ask about one twice in a row counts once.
    """

    def __init__(self) -> None:
        self._latest: tuple[Any, Forecasts] | None = None  # with prompt labels, none needs a key
        self._waiting: dict[bytes, list[bytes]] = {}  # as pickles, in under half the memory
        self._older: dict[bytes, list[bytes]] = {}
        self.handed_back: Forecasts | None = None  # by a caller who knows the next event's own
        self._size = 0  # of `_waiting`
        self._has_waited = False

    @property
    def may_be_late(self) -> bool:
        """Whether a label has come for a forecast that had to wait, or too many wait to tell."""
        return self._has_waited or bool(self._older)

    @property
    def _is_empty(self) -> bool:
        return not (self._waiting or self._older)

    def keep(self, x: Any, forecasts: Forecasts) -> None:
        if self._latest and not are_equal(self._latest[0], x):
            self._file_latest()
        self._latest = (own_copy(x), forecasts)

    def take_latest(self) -> Forecasts | None:
        latest, self._latest = self._latest, None
        return latest[1] if latest else None

    def take(self, x: Any) -> Forecasts | None:
        if (forecasts := self.handed_back) is not None:
            self.handed_back = None
            return forecasts
        if self._latest and self._is_empty and are_equal(self._latest[0], x):
            return self.take_latest()
        self._file_latest()
        if self._is_empty:
            return None
        key = _key_of(x)
        holder = self._older if key in self._older else self._waiting
        if key not in holder:
            return None
        self._has_waited = True
        forecasts = pickle.loads(holder[key].pop(0))
        if not holder[key]:
            del holder[key]
        if holder is self._waiting:
            self._size -= len(forecasts) or 1
        return forecasts

    def _file_latest(self) -> None:
        if self._latest is None:
            return
        x, forecasts = self._latest
        self._latest = None
        if self._size >= REMEMBERED:
            self._older, self._waiting, self._size = self._waiting, {}, 0
        self._waiting.setdefault(_key_of(x), []).append(pickle.dumps(forecasts))
        self._size += len(forecasts) or 1


def _key_of(x: Any) -> bytes:
    """The same in each process, which `hash` is not."""
    text = "".join(sorted(map(repr, x.items()))) if hasattr(x, "items") else repr(x)
    return blake2b(text.encode(errors="backslashreplace"), digest_size=8).digest()
