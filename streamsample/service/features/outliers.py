"""Keeps an outlier, such as 999999999 among amounts near 50, from being learned.

One such value would stay in a scaler's variance for good, and flatten the feature. A value is an
outlier if it is over 30 times the largest so far, and it is learned as the nearest value so far,
or as missing if there is none.
The first 20 values other than 0 say little of the scale, so an outlier among them must also be over
100,000. Outliers become the norm once 1,000 events have had ten different ones, or 100 in all. A
code for "unknown" is always the same, and a real shift is not.
"""

from dataclasses import dataclass, field
from math import inf
from typing import Any

REACH = 30
SETTLED_AFTER = 20
ALWAYS_PLAUSIBLE = 100_000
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
        """Values from the one to the other change nothing here."""
        if self.n_nonzero >= SETTLED_AFTER:
            return self.low, self.high
        return max(self.low, 0), min(self.high, 0)

    def clip(self, value: Any, event_number: int) -> Any:
        """Take in a value, and return what to learn in its place: None if nothing is known."""
        is_blank = self.low > self.high
        limit = 0 if is_blank else REACH * max(-self.low, self.high)
        if self.n_nonzero < SETTLED_AFTER:
            limit = max(limit, ALWAYS_PLAUSIBLE)
        if abs(value) > limit and not self._is_the_norm(value, event_number, is_blank):
            return None if is_blank else min(max(value, self.low), self.high)
        self.low = min(self.low, value)
        self.high = max(self.high, value)
        if value and self.n_nonzero < SETTLED_AFTER:
            self.n_nonzero += 1
        return value

    def _is_the_norm(self, value: Any, event_number: int, is_blank: bool) -> bool:
        recent = [outlier for outlier in self.outliers if outlier[0] > event_number - RECENT]
        recent.append((event_number, value))
        enough = 2 if is_blank else DIFFERENT  # with no other value, there is none to doubt them
        is_the_norm = len({value for _, value in recent}) >= enough or len(recent) >= IN_ALL
        self.outliers = [] if is_the_norm else recent
        return is_the_norm
