"""The stream sampler: how many times to use each event."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping
from math import floor, log, log2
from operator import itemgetter
from typing import Any, TypeVar, overload

import numpy as np

from streamsample._utils.checks import check_number
from streamsample._utils.seeds import generator
from streamsample._utils.state import stored_as
from streamsample.core import blocks
from streamsample.core.counts import Counts
from streamsample.core.labels import MAX_CLASSES, Label, check_label, unknown_label
from streamsample.core.rates import Method, acceptance_rates, check_method
from streamsample.core.review import review
from streamsample.core.summary import mix_table
from streamsample.core.tally import GAIN, THIN_COUNT, Tally
from streamsample.core.targets import as_shares, check_target, multiplier_shares

Event = TypeVar("Event")

MEMORY = 16
MAX_REPEATS = 10_000
LN2 = log(2)  # log2 is much quicker to call than log
CHECK_EVERY = 256  # arrivals of one class
LARGEST_UNIT = 1e100  # a review scales the counts back long before they overflow
ALWAYS_KEPT = 3  # of a class's first events


class ShortfallWarning(UserWarning):
    """A class needs more repeats than `max_repeats` allows, so it stays under its share."""


@stored_as("stream_sampler")
class StreamSampler:
    """Decides, event by event, how often to use each so that the classes come out as desired.

    Parameters
    ----------
    desired_dist
        Share by class, in any scale. Other labels are refused, and a class with share 0 is never
        used. None gives equal shares to the classes that come, up to 10,000 of them.
    method
        ``"under"`` drops events of the common classes, ``"over"`` repeats those of the rare
        ones, and ``"hybrid"`` does both.
    seed
        Makes the decisions repeatable.
    multiplier
        Instead of `desired_dist`: divide each class's imbalance ratio (the largest count over
        its own) by this, stopping at balance.
    actual_dist
        The stream's mix, if it is known. The rates are then fixed from the first event on.
    sampling_rate
        For ``"hybrid"``: events out for each event in.
    memory
        The counts reach back over about this many events of the rarest class, and up to six times
        as far while the classes are nearly in balance. At least 5; None never forgets.
    feedback
        Correct each class's rate for what it is owed. With ``memory=None, feedback=False``,
        `rates` is exactly `acceptance_rates` of the counts so far.
    max_repeats
        The most times that one event is used. What this cuts off is counted in `shortfall`.

    Examples
    --------
    >>> sampler = StreamSampler({"ok": 0.5, "fraud": 0.5}, seed=1)
    >>> events = [({"id": i}, "ok" if i % 50 else "fraud") for i in range(50_000)]
    >>> kept = list(sampler.resample(events))
    >>> sampler.pivot, sampler.kept["fraud"], round(sampler.kept["ok"], -2)
    ('fraud', 1000, 1000)
    """

    __slots__ = ("_actual", "_counts", "_gain", "_max_repeats", "_rng", "_shares", "_warned")

    def __init__(
        self,
        desired_dist: Mapping[Label, float] | None = None,
        *,
        method: Method = "under",
        seed: int | None = None,
        multiplier: float | None = None,
        actual_dist: Mapping[Label, float] | None = None,
        sampling_rate: float = 1.0,
        memory: float | None = MEMORY,
        feedback: bool = True,
        max_repeats: int = MAX_REPEATS,
    ) -> None:
        if memory is not None:
            check_number(memory, "memory", at_least=5)
        check_number(max_repeats, "max_repeats", at_least=1, whole=True)
        self._counts = Counts(method, memory, feedback)
        self._actual = None if actual_dist is None else as_shares(actual_dist, "actual_dist")
        self._gain = GAIN if feedback else 0.0
        self._max_repeats = float(max_repeats)
        self._rng = generator(seed)
        self._warned = False
        self.retarget(desired_dist, multiplier=multiplier, sampling_rate=sampling_rate)

    def retarget(
        self,
        desired_dist: Mapping[Label, float] | None = None,
        *,
        multiplier: float | None = None,
        sampling_rate: float | None = None,
    ) -> None:
        """Aim for another mix from the next event on. The counts carry over."""
        counts, actual = self._counts, self._actual
        sampling_rate = counts.sampling_rate if sampling_rate is None else sampling_rate
        check_method(counts.method, sampling_rate)
        check_target(desired_dist, multiplier)
        shares = None if desired_dist is None else as_shares(desired_dist)
        if actual:
            if multiplier:
                shares, multiplier = multiplier_shares(actual, multiplier), None
            shares = shares or {label: float(share > 0) for label, share in actual.items()}
            acceptance_rates(actual, shares)  # refuses two mixes that do not fit each other
        self._shares = shares
        counts.multiplier, counts.sampling_rate = multiplier, sampling_rate
        counts.aim(shares, actual)

    def draw(self, y: Label) -> int:
        """Count an event of class `y`, and return the number of times to use it."""
        counts = self._counts
        try:
            tally = counts.present[y]
        except (KeyError, TypeError):
            tally = None
        if tally is None:
            self.check(y)
            tally = counts.admit(y, 1.0 if self._shares is None else self._shares[y])

        unit = counts.unit
        tally.count = count = tally.count + unit
        load = counts.advance(count) if tally is counts.scarcest else count * tally.step
        if counts.level_moves:
            if load >= counts.largest and tally.share:
                counts.largest, counts.fullest = load, tally
            if counts.follows_largest:
                counts.level = counts.largest
            else:
                counts.total = total = counts.total + unit
                counts.level = total * counts.level_per_count
                if counts.multiplier:
                    load = counts.soften(tally)
        rate = counts.level / load
        tally.until_check = until_check = tally.until_check - 1
        if not until_check:
            rate = self._check_in(tally, rate)

        repeats = 0
        if rate >= 1.0:
            if rate == 1.0:
                tally.kept += 1
                return 1
            if rate > self._max_repeats:
                rate = self._cap(tally, rate)
            repeats = floor(rate)
            tally.kept += repeats
            rate -= repeats
        # Fractions add up until they cover a random wait, so most events need no random number.
        tally.wait = wait = tally.wait - rate
        if wait >= 0.0:
            return repeats
        # With a mean of 1 and this spread, the gaps are those of tossing a coin for each event.
        gap = rate - (1.0 - rate) * log2(1.0 - self._rng.random()) * LN2 / tally.nudge
        tally.wait = wait + gap
        tally.nudge += (gap - 1.0) * self._gain
        tally.kept += 1
        return repeats + 1

    def draw_many(self, labels: Iterable[Label]) -> np.ndarray:
        """`draw` for a list, array or series of labels at once, as an integer array.

        The guarantees are those of `draw`, but a large batch makes other random choices. One
        bad label refuses the whole batch.
        """
        return blocks.draw_many(self, labels)

    @overload
    def resample(
        self, events: AsyncIterable[Event], label: Callable[[Event], Label] | None = None
    ) -> AsyncIterator[Event]: ...

    @overload
    def resample(
        self, events: Iterable[Event], label: Callable[[Event], Label] | None = None
    ) -> Iterator[Event]: ...

    def resample(self, events: Any, label: Callable[[Any], Label] | None = None) -> Any:
        """Lazily yield each event as often as `draw` says. Async in gives async out.

        Events are ``(x, y)`` pairs, or anything at all if `label` gets the class from one.
        """
        label_of = label or itemgetter(1)
        if isinstance(events, AsyncIterable):
            return (e async for e in events if (n := self.draw(label_of(e))) for _ in range(n))
        return (e for e in events if (n := self.draw(label_of(e))) for _ in range(n))

    def check(self, *labels: Label) -> None:
        """Raise the error that `draw` would for these labels, without counting them."""
        counts = self._counts
        room = MAX_CLASSES - len(counts.tallies)
        for label in labels:
            if isinstance(label, (int, str)) and label in counts.present:
                continue
            check_label(label, known=self._shares)
            if self._actual and not self._actual.get(label):
                raise unknown_label(label, [c for c, p in self._actual.items() if p], "actual_dist")
            if self._shares is not None and label not in self._shares:
                raise unknown_label(label, self._shares, "desired_dist")
            room -= label not in counts.tallies
            if room < 0 and self._shares is None:
                raise ValueError(
                    f"label {label!r} would make more than {MAX_CLASSES:,} classes; "
                    "is this a regression target or an id?"
                )

    def _check_in(self, tally: Tally, rate: float) -> float:
        """The work that most events can skip: a class's first events, and reviews."""
        counts = self._counts
        interval = CHECK_EVERY
        if tally.check_at <= THIN_COUNT:
            interval, rate = 1, self._early_rate(tally, rate)
        tally.check_at += interval
        tally.until_check = interval
        counts.until_review -= interval
        if counts.until_review <= 0 or counts.unit > LARGEST_UNIT:
            review(counts)
        return rate

    def _early_rate(self, tally: Tally, rate: float) -> float:
        counts = self._counts
        if tally.seen == 1:
            tally.wait = self._rng.random()
        if not (counts.waits and counts.unit and tally.share):
            return rate
        if tally.absent:
            return 1.0
        if rate > 1 and counts.feedback and not counts.multiplier:
            owed = counts.fullest.kept * tally.share / counts.fullest.share - tally.kept
            return max(1.0, min(owed, 2 * rate))
        if rate < 1 and tally.kept < ALWAYS_KEPT:
            tally.wait += 1 - rate
            return 1.0
        return rate

    def _cap(self, tally: Tally, rate: float, events: int = 1) -> float:
        self._fall_short(tally, (rate - self._max_repeats) * events)
        return self._max_repeats

    def _fall_short(self, tally: Tally, repeats: float) -> None:
        tally.shortfall += repeats
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"class {tally.label!r} needs more repeats than max_repeats allows for one event, "
                "so it falls short of its share; the sampler's `shortfall` has the count",
                ShortfallWarning,
                stacklevel=4,
            )

    def rate(self, label: Label) -> float:
        """How often an event of this class is used now, on average; 1 if it has not come yet."""
        most = 1.0 if self._counts.method == "under" else self._max_repeats
        return min(self._counts.rate(label), most)

    @property
    def rates(self) -> dict[Label, float]:
        """`rate` for each class seen, or given in `actual_dist`."""
        return {label: self.rate(label) for label in self._actual or self.seen}

    @property
    def pivot(self) -> Label:
        """The class that sets the level: the fullest when over-sampling, else the scarcest.

        None while that is a class whose label is not known yet.
        """
        counts = self._counts
        return (counts.fullest if counts.method == "over" else counts.scarcest).label

    @property
    def method(self) -> Method:
        """``"under"``, ``"over"`` or ``"hybrid"``."""
        return self._counts.method

    @property
    def shares(self) -> dict[Label, float]:
        """The desired shares, scaled to sum to 1. Under a multiplier they follow the counts."""
        if self._shares is not None:
            return as_shares(self._shares)
        recent = self.recent
        if recent and self._counts.multiplier:
            return multiplier_shares(recent, self._counts.multiplier)
        return {label: 1 / len(recent) for label in recent}

    @property
    def recent(self) -> dict[Label, float]:
        """The shares of the classes seen, as far back as `memory` reaches, or `actual_dist`."""
        # A trace keeps a class that is long gone from fading to exactly 0.
        trace = self._counts.unit * 1e-9
        tallies = self._counts.tallies.items()
        counts = {c: t.count + trace for c, t in tallies if t.check_at > 1 or self._actual}
        total = sum(counts.values())
        return {label: count / total for label, count in counts.items() if count}

    @property
    def seen(self) -> Counter[Label]:
        """Events by class since the start."""
        return self._by_class("seen")

    @property
    def kept(self) -> Counter[Label]:
        """Uses by class since the start, repeats included."""
        return self._by_class("kept")

    @property
    def shortfall(self) -> Counter[Label]:
        """The repeats by class that `max_repeats` has cut off."""
        return +self._by_class("shortfall")

    @property
    def absent(self) -> set[Label]:
        """The classes that have stayed away for so long that the others go on without them."""
        return {label for label, t in self._counts.tallies.items() if t.absent and t.share}

    def _by_class(self, field: str) -> Counter[Label]:
        tallies = self._counts.tallies.items()
        return Counter({label: round(getattr(t, field)) for label, t in tallies if t.seen})

    def summary(self) -> str:
        """A table of the seen, desired and kept shares by class."""
        return mix_table(self.seen, self.shares, self.kept, self.absent, self.shortfall)

    def __repr__(self) -> str:
        totals = f"{self.seen.total():,} seen, {self.kept.total():,} kept"
        return f"StreamSampler({self.method}: {totals})\n{self.summary()}"
