"""Running class counts that forget, and the pivot and level that follow from them.

Old events fade because each new one adds a larger `unit`, so forgetting touches no count. The
unit grows just enough to hold the smallest load at a fixed `horizon`. That makes the counts
correct themselves: a class that comes in a burst is matched, event for event, afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush, heappushpop

from streamsample._utils.state import stored_as
from streamsample.core.labels import Label
from streamsample.core.rates import Method, pick_level
from streamsample.core.tally import PATIENCE, Tally
from streamsample.core.targets import multiplied

AWAITED_COUNT = 0.25  # lets the other classes trickle through until an awaited one comes


def review_period(n_classes: int) -> int:
    """Events between two reviews. A review visits every class, so the period grows with them."""
    return 128 * max(8, n_classes)


def _nobody() -> Tally:
    return Tally(None)


@stored_as("counts")
@dataclass(slots=True, eq=False)
class Counts:
    """`StreamSampler.draw` adds each event to these fields; the methods do the rarer work."""

    method: Method
    memory: float | None
    feedback: bool
    multiplier: float | None = None
    sampling_rate: float = 1.0

    tallies: dict[Label, Tally] = field(default_factory=dict)
    present: dict[Label, Tally] = field(default_factory=dict)  # their arrival needs no `admit`
    active: list[Tally] = field(default_factory=list)  # those that the rates balance
    stranger: Tally = field(default_factory=_nobody)  # the second class of an open stream, awaited

    unit: float = 1.0  # 0 when the mix is known in advance
    total: float = 0.0
    level: float = 0.0
    level_moves: bool = False  # with other arrivals than the scarcest's
    follows_largest: bool = False
    level_per_count: float = 0.0  # of the hybrid method
    largest: float = 0.0
    fullest: Tally = field(default_factory=_nobody)  # the class with the largest load
    scarcest: Tally = field(default_factory=_nobody)  # and with the smallest
    scarcest_index: int = 0  # in `active`
    queue: list[tuple[float, int]] = field(default_factory=list)  # a heap of the other loads
    runner_up: float = 0.0  # its top; like the rest, it may be out of date and too low

    horizon: float = math.inf
    stretch: float = 1.0  # of the memory, while the classes are nearly in balance
    next_stretch: float = 1.0
    wake: float = 0.0  # reviews until a sudden change is behind us
    unrest: float = 0.0  # and for how many we have been in such a wake
    position: int = 0  # of the last review
    until_review: int = review_period(0)

    @property
    def waits(self) -> bool:
        """Whether classes that have not come count; in the bare formula they do not."""
        return bool(self.memory or self.feedback)

    def aim(
        self, shares: Mapping[Label, float] | None, actual: Mapping[Label, float] | None
    ) -> None:
        """Set the desired shares; None gives an equal one to each class that comes."""
        for label in (*(shares or ()), *(actual or ())):
            self.tallies.setdefault(label, Tally(label, last_at=self.position))
        for label, tally in self.tallies.items():
            if actual:
                tally.count, self.unit = actual.get(label, 0.0), 0.0
            elif not tally.seen:
                tally.count = 0.0
            tally.set_share(float(tally.seen > 0) if shares is None else shares.get(label, 0.0))
        self.stranger.set_share(float(shares is None))
        self.level_moves = self.method != "under" or bool(self.multiplier)
        self.follows_largest = self.method == "over" and not self.multiplier
        self.present = {}
        self.write_off()
        self.rebuild()

    def write_off(self) -> None:
        """Cancel what the classes are owed from before now."""
        for tally in self.tallies.values():
            tally.written_off = tally.kept
            tally.set_share(tally.share)

    def admit(self, label: Label, share: float) -> Tally:
        """Prepare for the arrival of a class that is new or was away."""
        tally = self.tallies.setdefault(label, Tally(label))
        self.present[label] = tally
        was_absent, tally.absent = tally.absent, False
        if not self.unit or not share or (tally.seen and not was_absent):
            return tally
        was_awaited = tally.count > 0
        if not tally.seen and self._is_late():
            # One stray label must not hold back the others: it counts from its second event.
            tally.set_share(share)
            tally.absent = True
            return self.present.pop(label)
        if not tally.seen:
            tally.count = 0.0
            tally.set_share(share)
        if was_absent or len(self.active) <= 2:
            self._shorten_wait(tally)
            if was_absent:
                self.write_off()
            self.rebuild(arriving=tally)
        elif not was_awaited:
            # As `rebuild` would, but in constant time: thousands of classes may come in a row.
            heappush(self.queue, (self.scarcest.load, self.scarcest_index))
            self.scarcest, self.scarcest_index = tally, len(self.active)
            self.runner_up = self.queue[0][0]
            self.active.append(tally)
            if self.stranger.share:
                self.level_per_count = self.sampling_rate / len(self.active)
        return tally

    def _is_late(self) -> bool:
        """Whether a stream without named classes has had ample time to show all that it has."""
        settled = self.stranger.share and self.waits and self.stranger not in self.active
        return bool(settled) and self.position >= 250 * len(self.active)

    def _shorten_wait(self, arriving: Tally) -> None:
        """Keep the others' long lead over a class that was away from delaying the recovery."""
        others = [tally for tally in self.tallies.values() if tally is not arriving]
        lead = sum(tally.count for tally in others) / (arriving.count + self.unit)
        if self.memory and lead > 2 * PATIENCE:
            for tally in others:
                tally.count *= 2 * PATIENCE / lead

    def advance(self, count: float) -> float:
        """Take in the scarcest class's new count and return its load.

        Only that class's own arrival can change the smallest load.
        """
        tally = self.scarcest
        load = smallest = count * tally.step
        while smallest > self.runner_up:
            self.scarcest_index = heappushpop(self.queue, (smallest, self.scarcest_index))[1]
            self.scarcest, self.runner_up = self.active[self.scarcest_index], self.queue[0][0]
            smallest = self.scarcest.count * self.scarcest.step
        growth = smallest / self.horizon - self.unit
        if growth > 0.0:
            self.unit += growth
            if not self.level_moves and tally is self.scarcest:
                # Other classes are drawn between arrivals, when all the forgetting that this one
                # causes is done. Undoing half of it for this event keeps their rates unbiased.
                tally.count = count = count + 0.5 * growth
                load = smallest = count * tally.step
        self.level = smallest  # for under-sampling; `draw` sets the other methods' level
        return load

    def soften(self, tally: Tally) -> float:
        """Under a multiplier, set the level and return the tally's load; both follow the counts."""
        largest, multiplier = self.largest, self.multiplier
        assert multiplier
        if self.method == "hybrid":
            raised = sum(multiplied(t.count, largest, multiplier) for t in self.active)
            self.level = self.sampling_rate * self.total / raised
        elif self.method == "under":
            self.level = self.scarcest.count / multiplied(self.scarcest.count, largest, multiplier)
        else:
            self.level = 1.0
        return tally.count / multiplied(tally.count, largest, multiplier)

    def rate(self, label: Label) -> float:
        """The class's rate now, with no cap; 1 for a class that is wanted but not there."""
        tally = self.tallies.get(label)
        if tally is None or not tally.count:
            return 1.0 if tally is None or tally.share else 0.0
        if tally.absent and tally.share and tally not in self.active:
            return 1.0
        load = self.soften(tally) if self.multiplier else tally.load
        return self.level / load

    def rebuild(self, arriving: Tally | None = None) -> None:
        """Work out the active classes, the pivot and the level from the counts alone."""
        unit = self.unit or 1.0
        self.total = 0.0
        for tally in self.tallies.values():
            tally.count /= unit
            self.total += tally.count
        self.unit /= unit

        self.active = active = self._to_balance(arriving)
        if not active:
            self.scarcest = self.fullest = self.stranger
            return
        shared = sum(tally.share for tally in active) if self.waits or self.stranger.share else 1
        self.level_per_count = self.sampling_rate / shared
        self.queue = [(tally.load, index) for index, tally in enumerate(active)]
        self.largest, fullest_index = max(self.queue)
        heapify(self.queue)
        smallest, self.scarcest_index = heappop(self.queue)
        self.runner_up = self.queue[0][0] if self.queue else math.inf
        self.scarcest, self.fullest = active[self.scarcest_index], active[fullest_index]
        if self.memory and self.unit:
            rarest = min(active, key=lambda tally: tally.count)
            self.horizon = self.memory * self.stretch / rarest.share
        hybrid = self.total * self.level_per_count
        self.level = pick_level(self.method, smallest, self.largest, hybrid)

    def _to_balance(self, arriving: Tally | None) -> list[Tally]:
        wanted = [tally for tally in self.tallies.values() if tally.share]
        if not self.waits or not self.unit:
            return [tally for tally in wanted if tally.count or tally is arriving]
        active = [tally for tally in wanted if not tally.absent]
        if len(active) < 2:  # one class alone teaches a classifier nothing: go on waiting
            active = wanted
        if len(active) < 2 and self.stranger.share:
            active.append(self.stranger)
        for tally in active:
            if tally is not arriving and (tally.absent or not tally.seen):
                tally.count = max(tally.count, AWAITED_COUNT)
        return active
