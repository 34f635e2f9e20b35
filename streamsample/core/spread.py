"""Over-sampling that spreads the repeats over the stream instead of making them in a burst."""

from __future__ import annotations

from math import floor
from typing import Any

from streamsample._utils.checks import check_number
from streamsample._utils.state import stored_as
from streamsample.core.labels import Label
from streamsample.core.sampler import MAX_REPEATS, StreamSampler
from streamsample.core.tally import Tally
from streamsample.core.targets import multiplied

LONGEST_LEAD = 100.0  # events that a class can be ahead of the pivot; more are forgotten
PIVOT_STRIDE = 32  # the pivot is replayed only if it turns rare, so few of its events are kept


@stored_as("spread_sampler")
class SpreadSampler(StreamSampler):
    """Uses each event once, and has the other classes keep step with the pivot through replays.

    That needs no estimate of how rare a class is, so it is exact from the class's first event.
    """

    __slots__ = ("_backlog", "_followers", "_leader", "_most_replays", "_swamped", "worth_keeping")

    def __init__(self, *, max_repeats: int, **options: Any) -> None:
        check_number(max_repeats, "max_repeats", at_least=1, whole=True)
        super().__init__(method="over", max_repeats=1, **options)
        self._most_replays = max_repeats - 1
        self._backlog: list[Tally] = []
        self._swamped = False
        self._leader: Tally | None = None  # the pivot that `_followers` is up to date for
        self._followers: list[tuple[Tally, float]] = []
        self.worth_keeping = True  # whether to keep the last event for replay

    def spread(self, y: Label) -> list[Tally] | None:
        """Count an event, and return the classes to replay one event of after it.

        Returns None for a class with share 0, whose own event is not to be used either.
        """
        if not self.draw(y):
            return None
        arrived, due = self._counts.tallies[y], self._backlog
        if arrived is not self._counts.fullest:
            self.worth_keeping = True
            arrived.owed -= 1.0
            if arrived.kept <= 2 or arrived is self._leader:
                self._leader = None
        else:
            self.worth_keeping = now_and_then = arrived.until_check % PIVOT_STRIDE == 1
            if now_and_then or arrived is not self._leader:
                self._follow(arrived)
            for tally, ratio in self._followers:
                owed = tally.owed + ratio
                # One event of slack, so that classes that merely take turns need no replays.
                if owed < 2.0:
                    tally.owed = owed
                elif owed < 3.0 and not self._swamped:
                    tally.owed = owed - 1.0
                    tally.kept += 1
                    due.append(tally)
                else:
                    self._queue(tally, owed)
        if len(due) > self._most_replays:
            due, self._backlog = due[: self._most_replays], due[self._most_replays :]
            self._swamped = len(self._backlog) > 4 * self._most_replays
        else:
            self._backlog, self._swamped = [], False
        return due

    def _follow(self, pivot: Tally) -> None:
        """Work out how many events of each other class go with one of the pivot."""
        counts = self._counts
        self._leader, self._followers = pivot, []
        for tally in counts.tallies.values():
            if tally is pivot or not tally.kept or (tally.absent and self._is_stray(tally)):
                continue
            ratio = tally.share / pivot.share
            if counts.multiplier:
                ratio = multiplied(tally.count, pivot.count, counts.multiplier) / pivot.count
            # A class that has only just become the pivot may still be behind the last one.
            tally.owed = max(tally.owed - max(pivot.owed, 0.0) * ratio, -LONGEST_LEAD)
            self._followers.append((tally, ratio))
        pivot.owed = 0.0

    def _queue(self, tally: Tally, owed: float) -> None:
        replays = floor(owed) - 1
        queued = 0 if self._swamped else min(replays, MAX_REPEATS)
        tally.owed = owed - replays
        tally.kept += queued
        self._backlog += [tally] * queued
        if queued < replays:
            self._fall_short(tally, replays - queued)

    def retarget(self, *args: Any, **kwargs: Any) -> None:
        super().retarget(*args, **kwargs)
        self._leader = None

    def _is_stray(self, tally: Tally) -> bool:
        """An absent class is replayed for as long as it is asked for by name, or awaited."""
        return self._shares is None and tally not in self._counts.active

    def _cap(self, tally: Tally, rate: float, events: int = 1) -> float:
        return 1.0  # and nothing falls short: `spread` makes up the rest

    def rate(self, label: Label) -> float:
        """How often an event of this class is used now, on average, replays included."""
        return self._counts.rate(label)
