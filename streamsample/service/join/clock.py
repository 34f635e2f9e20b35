"""The join's time, which follows the messages' timestamps but takes no leap on the word of one.

A timestamp within `USUAL_STEPS` mean steps of the clock is believed. One further ahead is in
doubt until two more agree, and the clock then moves to the median of the three. A believed
timestamp ends all doubt, and one that is far behind says nothing. So a wrong timestamp costs at
most about `USUAL_STEPS` messages' worth of time, and a real pause counts from the third message.

If the clock has got more than `max_age` ahead all the same, as by the wall clock before a backfill,
it goes back once more events in a row speak against it than have spoken for it.
"""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from math import inf
from time import time as wall_clock

from streamsample.service.errors import BadEvent
from streamsample.service.times import UNDATED, looks_like_a_date

log = logging.getLogger("streamsample.service")

USUAL_STEPS = 10
WITNESSES = 3
LEAST_DISSENT = 10  # events
MOST_DISSENT = 10_000  # a clock with more support is right, and old events are being replayed


@dataclass(slots=True)
class Clock:
    now: float = -inf
    travelled: float = 0.0  # over `steps` believed timestamps
    steps: int = 0
    doubted: list[float] = field(default_factory=list)
    has_timestamps: bool = False
    support: int = 0  # believed times since it started, or leapt by over `max_age`
    dissent: int = 0  # events in a row that are that far behind

    @property
    def is_sure(self) -> bool:
        return not self.doubted and self.now > -inf

    def check(self, stamp: float) -> None:
        """Refuse 20240101, unless the stream counts seconds from 0 and has come that far."""
        if looks_like_a_date(stamp) and not stamp / 2 < self.now < stamp * 2:
            raise BadEvent(
                f"time {stamp:.0f} could be a date or seconds since 1970; "
                "write a date as text, such as '2024-01-01'"
            )

    def tick(self, stamp: float | None, max_age: float) -> float:
        """Take in a message's timestamp, or None for the wall clock. Return the message's time."""
        if stamp is None:
            stamp = wall_clock()
            if not self.has_timestamps:
                self.now = max(self.now, stamp)
                self.support += 1
                return self.now
        elif stamp == UNDATED:
            return self.now if self.now > -inf else wall_clock()
        self.has_timestamps = True
        tolerance = min(USUAL_STEPS * self.travelled / (self.steps + 1), max_age)
        if stamp > self.now + tolerance:
            self._doubt(stamp, max_age)
        elif stamp >= self.now - tolerance:
            self._believe(stamp, max_age)
        return max(stamp, self.now)

    def goes_back_for(self, stamp: float | None, max_age: float) -> bool:
        """Take in an event's timestamp after `tick`, and say whether the clock has gone back."""
        if stamp is None or not UNDATED < stamp < self.now - max_age:
            self.dissent = 0
            return False
        self.dissent += 1
        if self.dissent == MOST_DISSENT:
            log.warning("Events are over max_age behind the join's clock, and wait until it moves")
        if not max(self.support, LEAST_DISSENT) < self.dissent < MOST_DISSENT:
            return False
        log.warning("The join's clock was %.0f seconds ahead, and goes back", self.now - stamp)
        self.now = stamp
        self.doubted.clear()
        self.support = self.dissent
        self.dissent = 0
        return True

    def _doubt(self, stamp: float, max_age: float) -> None:
        self.doubted.append(stamp)
        if len(self.doubted) == WITNESSES:
            _, median, latest = sorted(self.doubted)
            self._believe(median, max_age)
            self.tick(latest, max_age)

    def _believe(self, stamp: float, max_age: float) -> None:
        self.doubted.clear()
        self.steps += 1
        self.support = 1 if stamp > self.now + max_age else self.support + 1
        if stamp > self.now:
            if self.now > -inf:
                self.travelled += min(stamp - self.now, max_age)  # a pause is no usual step
            self.now = stamp
