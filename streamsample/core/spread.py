"""Over-sampling that spreads the repeats over the stream instead of making them in a burst."""

from __future__ import annotations

from math import floor
from typing import Any

from streamsample.core.labels import Label
from streamsample.core.sampler import MAX_REPEATS, StreamSampler
from streamsample.core.state import stored_as
from streamsample.core.tally import Tally
from streamsample.core.targets import check_number, multiplied

LONGEST_LEAD = 100.0  # events that a class can be ahead of the pivot; more are forgotten
PIVOT_STRIDE = 16  # the pivot is replayed only if it turns rare, so few of its events are kept


@stored_as("spread_sampler")
class SpreadSampler(StreamSampler):
    """Uses each event once, and has the other classes keep step with the pivot through replays.

    That needs no estimate of how rare a class is, so it is exact from the class's first event.
    """

    __slots__ = ("_backlog", "_most_replays", "worth_keeping")

    def __init__(self, *, max_repeats: int, **options: Any) -> None:
        check_number(max_repeats, "max_repeats", at_least=1, whole=True)
        super().__init__(method="over", max_repeats=1, **options)
        self._most_replays = max_repeats - 1
        self._backlog: list[Tally] = []
        self.worth_keeping = True  # whether to keep the last event for replay

    def spread(self, y: Label) -> list[Tally] | None:
        """Count an event, and return the classes to replay one event of after it.

        Returns None for a class with share 0, whose own event is not to be used either.
        """
        if not self.draw(y):
            return None
        counts, due = self._counts, self._backlog
        arrived = counts.tallies[y]
        if arrived is not counts.fullest:
            self.worth_keeping = True
            arrived.owed -= 1.0
        else:
            self.worth_keeping = arrived.until_check % PIVOT_STRIDE == 1
            # A class that has only just become the pivot may still be behind the last one.
            lead = 1.0 - arrived.owed if arrived.owed > 0.0 else 1.0
            arrived.owed = 0.0
            swamped = due and len(due) > 4 * self._most_replays
            for tally in counts.tallies.values():
                if tally is arrived or not tally.kept or (tally.absent and self._is_stray(tally)):
                    continue
                share = self._raised(tally, arrived) if counts.multiplier else tally.share
                tally.owed = owed = tally.owed + lead * share / arrived.share
                # One event of slack, so that classes that merely take turns need no replays.
                if 2.0 <= owed < 3.0 and not swamped:
                    tally.owed = owed - 1.0
                    tally.kept += 1
                    due.append(tally)
                elif owed >= 2.0:
                    self._queue(tally, floor(owed) - 1, most=0 if swamped else MAX_REPEATS)
                elif owed < -LONGEST_LEAD:
                    tally.owed = -LONGEST_LEAD
        if len(due) > self._most_replays:
            due, self._backlog = due[: self._most_replays], due[self._most_replays :]
        else:
            self._backlog = []
        return due

    def _raised(self, tally: Tally, pivot: Tally) -> float:
        assert self._counts.multiplier
        return multiplied(tally.count, pivot.count, self._counts.multiplier) / pivot.count

    def _queue(self, tally: Tally, replays: int, most: int) -> None:
        queued = min(replays, most)
        tally.owed -= replays
        tally.kept += queued
        self._backlog += [tally] * queued
        if queued < replays:
            self._fall_short(tally, replays - queued)

    def _is_stray(self, tally: Tally) -> bool:
        """An absent class is replayed for as long as it is asked for by name, or awaited."""
        return self._shares is None and tally not in self._counts.active

    def _cap(self, tally: Tally, rate: float, events: int = 1) -> float:
        return 1.0  # and nothing falls short: `spread` makes up the rest

    def rate(self, label: Label) -> float:
        """How often an event of this class is used now, on average, replays included."""
        return self._counts.rate(label)
