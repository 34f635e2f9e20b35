"""The join's time. Events move it, and no few of them can move it far:

    now = max(now, min(stamp, earliest + 9 * shortest gap + max_age / 100))

where the earliest stamp and the shortest gap are among the last ten that were not behind the clock.
So it keeps up with a steady stream, but takes a leap only once ten events in a row have. If it has
got over `max_age` ahead all the same, it goes back once more events in a row are that far behind
than have agreed with it, and more than ten.

Without stamps it is the wall clock. After a restart, labels may have been waiting in the source,
so it goes on from where it stopped, at double speed, until the source has been read to its end.
"""

import logging
from collections import deque
from collections.abc import Mapping
from itertools import pairwise
from math import inf
from time import time as wall_clock
from typing import Any

from streamsample.service.times import UNDATED

log = logging.getLogger("streamsample.service")

RECENT = 10  # events. With a tenth of the stamps wrong, all of these are once in 10^10 events
SLACK = 0.01  # of `max_age`
LONG_BEHIND = 10_000  # events in a row, which are worth a warning


class Clock:
    def __init__(self, max_age: float, state: Mapping[str, Any]) -> None:
        self.now: float = state.get("now", -inf)
        self.n_stamps: int = state.get("n_stamps", 0)  # that have been among the last ten
        self.has_stamps: bool = state.get("has_stamps", False)
        self._max_age = max_age
        self._recent: deque[float] = deque(state.get("recent", ()), RECENT)
        self._n_agreed: int = state.get("n_agreed", 0)  # since it started, or leapt by `max_age`
        self._n_behind: int = state.get("n_behind", 0)
        self._caught_up_at = -inf  # by the wall clock

    def state(self) -> dict[str, Any]:
        return {
            "now": self.now,
            "n_stamps": self.n_stamps,
            "has_stamps": self.has_stamps,
            "recent": list(self._recent),
            "n_agreed": self._n_agreed,
            "n_behind": self._n_behind,
        }

    @property
    def is_catching_up(self) -> bool:
        return self._caught_up_at > -inf and not self.has_stamps

    def count(self, is_event: bool) -> float:
        """For a join whose ages are numbers of events."""
        self.now += is_event
        return self.now

    def tick(self, stamp: float | None, is_event: bool) -> float:
        """Take in a message's stamp, or None for the wall clock, and return the message's time."""
        if stamp is None:
            stamp = wall_clock()
            if not self.has_stamps:
                self.now = max(self.now, stamp - max(self._caught_up_at - stamp, 0.0))
                self._n_agreed += is_event
                return max(stamp, self.now)
        elif stamp == UNDATED:
            stamp = self.now if self.now > -inf else wall_clock()
        elif is_event:
            self.has_stamps = True
        if is_event and self.has_stamps:
            self._follow(stamp)
        return max(stamp, self.now)

    def _follow(self, stamp: float) -> None:
        if stamp >= self.now - self._max_age:
            self._n_agreed += 1
            self._n_behind = 0
            # A wrong stamp may have put the clock a slack ahead, so a right one can be that behind.
            if stamp >= self.now - 2 * SLACK * self._max_age:
                self._advance(stamp)
            return
        self._n_behind += 1
        if self._n_behind == LONG_BEHIND:
            log.warning("Events are over max_age behind the join's clock, and wait until it moves")
        if self._n_behind > max(self._n_agreed, RECENT):
            log.warning("The join's clock was %.0f seconds ahead, and goes back", self.now - stamp)
            self.now = stamp
            self._recent = deque([stamp], RECENT)
            self._n_agreed = self._n_behind
            self._n_behind = 0

    def _advance(self, stamp: float) -> None:
        self._recent.append(stamp)
        self.n_stamps += 1
        reach = min(self._recent) + SLACK * self._max_age
        if reach < stamp and len(self._recent) == RECENT:
            reach += (RECENT - 1) * min(b - a for a, b in pairwise(sorted(self._recent)))
        reach = min(reach, stamp)
        if reach > self.now + self._max_age:
            self._n_agreed = 1
        self.now = max(self.now, reach)

    def expect_backlog(self) -> None:
        """A source is opened, and what came while it was closed is still in it."""
        if not self.has_stamps and self.now > -inf:
            self._caught_up_at = 2 * wall_clock() - self.now

    def catch_up(self) -> None:
        if self.is_catching_up:
            self.now = max(self.now, wall_clock())
        self._caught_up_at = -inf
