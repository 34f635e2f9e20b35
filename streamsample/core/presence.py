"""One class of a stream, and whether it is there to be balanced.

A class is *present* once it has had 8 events within 10,000, and until it stays away for 10,000
events, or for three times its longest gap if that is more. A class that the user names needs no 8
events. Only present classes are balanced, so neither typos nor a class that has gone can hold back
the others.

One class alone teaches a classifier nothing. So while fewer than two are present, the commonest of
the others are waited for.
"""

from collections.abc import Collection
from dataclasses import dataclass
from math import nan

from streamsample.core.labels import Label

# The figures are from ``python -m benchmarks ablation``, for under-sampling.
ESTABLISHED = 8  # with 1, four typos in 100,000 events cost 70% of the rare ones
# Without it, a class that has gone stops the training. With 1,000, a class of 1 in 2,000 is taken
# for gone, and the distance from the mix is 0.164, not 0.008.
PATIENCE = 10_000
GAP_MARGIN = 3  # without it, a class that comes every 30,000 events leaves 0.309, not 0.000


@dataclass(slots=True, eq=False)
class Tally:
    """What a sampler knows about one class. The counts are floats, which Python adds quicker."""

    label: Label
    share: float = 0.0  # desired, in any scale
    count: float = 0.0  # recent events
    forgotten: float = 0.0  # and all the earlier ones
    kept: float = 0.0  # uses since the start
    credit: float = 0.0  # what is owed, beyond the quota less the uses
    shortfall: float = 0.0

    balanced: bool = False
    preset: float | None = 1.0  # a base rate that does not follow the pivot
    rate: float = nan  # applied to the latest event,
    stale_at: float = 0.0  # and good until the pivot has this load

    present_from: int = 0  # the event of its own that makes it present; 0 if it is named
    counted_from: int = 0  # where in the stream its run-up to that began
    away: bool = False
    reviewed: int = 0  # events at the last review
    last_at: int = 0  # the last review that found a new one
    longest_gap: int = 0

    @property
    def seen(self) -> int:
        return round(self.count + self.forgotten)

    @property
    def load(self) -> float:
        return self.count / self.share

    @property
    def present(self) -> bool:
        return self.reviewed >= self.present_from and not self.away

    def scale(self, factor: float) -> None:
        """Take more or fewer of its events for recent."""
        seen = self.seen
        self.count *= factor
        self.forgotten = seen - self.count

    def forget_rate(self) -> None:
        self.rate = nan
        self.stale_at = 0.0

    def review(self, seen: int, start: int, end: int) -> None:
        """Take in how many events it has had, after the part of the stream from start to end."""
        is_enough = seen >= self.present_from
        if seen > self.reviewed:
            if is_enough and self.reviewed:
                self.longest_gap = max(self.longest_gap, start - self.last_at)
            self.reviewed = seen
            self.last_at = end
            self.away = False
        elif end - self.last_at > max(PATIENCE, GAP_MARGIN * self.longest_gap):
            self.away = True
        is_too_slow = not is_enough and end - self.counted_from > PATIENCE
        if self.present_from and (self.away or is_too_slow):
            self.present_from = seen + ESTABLISHED
            self.counted_from = end


def to_balance(tallies: Collection[Tally], *, wait: bool) -> list[Tally]:
    """The wanted classes that are present or waited for. Without `wait`, all that have come."""
    wanted = [tally for tally in tallies if tally.share]
    if not wait:
        return [tally for tally in wanted if tally.reviewed]
    present = [tally for tally in wanted if tally.present]
    if len(present) >= 2:
        return present
    return sorted(wanted, key=lambda tally: (tally.present, tally.reviewed), reverse=True)[:2]
