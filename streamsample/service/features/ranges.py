"""Keeps a wild value, such as 999999999 among amounts near 50, from being learned.

One such value would stay in a scaler's variance for good, and flatten the feature. It is
winsorised: with w the width of the feature's range so far, a value more than `REACH` * w outside
the range is learned as w outside it. A nearer one extends the range, so a heavy tail gets through.
So does a real shift, once more than one recent event in a hundred has been out of reach.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import exp
from typing import Any

LARGEST = 1e100  # a scaler squares its input, and infinity would stay in it for good

SETTLED_AFTER = 20  # values other than 0, as a sparse feature's zeros say nothing of its scale
REACH = 10
EARLY_REACH = 1_000  # times the largest magnitude, while the range has not settled
RECENT = 1_000  # events
SHIFT_AFTER = 10  # wild values among the recent events


@dataclass(slots=True)
class Range:
    """One numeric feature. Values from `floor` to `ceiling` need not be shown to it."""

    low: Any = 0
    high: Any = 0
    count: int = 0
    wild: float = 0.0  # a fading count, as it was at event number `wild_at`
    wild_at: int = 0
    floor: float = 0.0
    ceiling: float = 0.0

    def tame(self, value: Any, event_number: int) -> Any:
        """Take in a value, and return what to learn in its place."""
        if not self.count:
            self.low = self.high = value
        magnitude = max(abs(self.low), abs(self.high))
        width = self.high - self.low or magnitude
        reach = REACH * width if self.count >= SETTLED_AFTER else EARLY_REACH * magnitude
        is_wild = not self.low - reach <= value <= self.high + reach
        if is_wild and not self._has_shifted(event_number):
            return self.high + width if value > self.high else self.low - width
        self._extend(value)
        return value

    def _has_shifted(self, event_number: int) -> bool:
        self.wild = self.wild * exp(-max(event_number - self.wild_at, 0) / RECENT) + 1
        self.wild_at = event_number
        if self.wild <= SHIFT_AFTER:
            return False
        self.wild = 0.0
        return True

    def _extend(self, value: Any) -> None:
        self.low = min(self.low, value)
        self.high = max(self.high, value)
        self.count += 1
        if self.count >= SETTLED_AFTER:
            width = self.high - self.low
            self.floor = max(float(self.low - width), -LARGEST)
            self.ceiling = min(float(self.high + width), LARGEST)
