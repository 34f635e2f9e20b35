"""Keeps an outlier, such as 999999999 among amounts near 50, from being learned.

One such value would stay in a scaler's variance for good, and flatten the feature. A value is an
outlier if it is over about 30 times the largest so far. The first 20 values other than 0 say little
of the scale, so among those it must be over 1,000 times the largest, and the first over 10,000.
Outliers become the norm once 1,000 events have had ten different ones, or 100 in all. A code for
"unknown" is always the same, and a real shift is not. If the feature has had nothing but 0, its
second outlier is the norm, and if it has had nothing at all, its second different one.
"""

from dataclasses import dataclass, field
from math import inf
from typing import Any

REACH = 30
MARGIN = 0.1  # without it, each value of a growing feature is news, which takes four times as long
SETTLED_AFTER = 20
EARLY_REACH = 1_000
FIRST_LIMIT = 10_000
RECENT = 1_000  # events
DIFFERENT = 10
IN_ALL = 100


@dataclass(slots=True)
class Range:
    """The values of one numeric feature that have been learned."""

    low: Any = inf
    high: Any = -inf
    n_nonzero: int = 0  # up to `SETTLED_AFTER`
    outliers: list[tuple[int, Any]] = field(default_factory=list)  # with their events' numbers

    @property
    def usual(self) -> tuple[float, float]:
        """Values from the one to the other need not be shown to it."""
        if self.n_nonzero >= SETTLED_AFTER:
            margin = MARGIN * max(-self.low, self.high)
            return self.low - margin, self.high + margin
        return max(self.low, 0), min(self.high, 0)

    def nearest(self, value: Any) -> Any:
        return min(max(value, self.low), self.high) if self.low <= self.high else value

    def admit(self, value: Any, event_number: int) -> bool:
        """Take in a value, unless it is an outlier."""
        reach = REACH if self.n_nonzero >= SETTLED_AFTER else EARLY_REACH
        limit = reach * max(-self.low, self.high) if self.n_nonzero else FIRST_LIMIT
        if abs(value) > limit and not self._is_the_norm(value, event_number):
            return False
        self.low = min(self.low, value)
        self.high = max(self.high, value)
        if value and self.n_nonzero < SETTLED_AFTER:
            self.n_nonzero += 1
        return True

    def _is_the_norm(self, value: Any, event_number: int) -> bool:
        if self.low == self.high == 0:  # a sparse feature's values all look like this
            self.outliers = [] if self.outliers else [(event_number, value)]
            return not self.outliers
        recent = [outlier for outlier in self.outliers if outlier[0] > event_number - RECENT]
        recent.append((event_number, value))
        enough = DIFFERENT if self.n_nonzero else 2  # with no other value, nothing speaks against
        is_the_norm = len({abs(value) for _, value in recent}) >= enough or len(recent) >= IN_ALL
        self.outliers = [] if is_the_norm else recent
        return is_the_norm
