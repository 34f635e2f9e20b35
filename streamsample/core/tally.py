"""What a stream sampler knows about one class."""

from __future__ import annotations

import math
from dataclasses import dataclass

from streamsample._utils.state import stored_as
from streamsample.core.labels import Label

PATIENCE = 5_000  # no class is absent before it has stayed away for this many events
THIN_COUNT = 20  # up to this many events, a class's count is too noisy to repeat it by
GAIN = 1 / 16  # each event that chance owes a class shortens its waits by this part


@stored_as("tally")
@dataclass(slots=True, eq=False)
class Tally:
    label: Label
    share: float = 0.0  # desired; not normalised
    step: float = math.inf  # load = count * step: 1 / share, but for the tilt of a review
    count: float = 0.0  # recent arrivals, in the growing unit of `Counts`
    wait: float = 0.0  # how much rate must add up before the next chance use
    nudge: float = 1.0  # above 1 while chance owes the class events

    check_at: int = 1  # the arrival that next interrupts `draw` for housekeeping
    until_check: int = 1  # a small number, as Python counts those without allocating
    kept: int = 0
    shortfall: float = 0.0
    owed: float = 0.0  # replays, which only a `SpreadSampler` makes
    written_off: int = 0  # `kept` when debts were last cancelled

    reviewed: int = 0  # `seen` at the last review
    paces: tuple[float, ...] = ()  # its part of the stream in the last two periods
    first_at: int = 0  # stream positions, as of the reviews
    last_at: int = 0
    longest_wait: int = 0
    absent: bool = False

    @property
    def seen(self) -> int:
        return self.check_at - self.until_check

    @property
    def load(self) -> float:
        return self.count * self.step if self.share else math.inf

    def set_share(self, share: float) -> None:
        self.share = share
        self.step = 1 / share if share else math.inf

    def review(self, position: int) -> int:
        """Decide whether the class is absent, and return its arrivals since the last review."""
        arrivals, self.reviewed = self.seen - self.reviewed, self.seen
        waited = position - self.last_at
        if arrivals == 0:
            self.absent = self.absent or waited > self._patience()
            return 0
        if arrivals == self.seen:
            self.first_at = position
        else:
            self.longest_wait = max(self.longest_wait, waited)
        self.last_at = position
        return arrivals

    def _patience(self) -> float:
        """A wait too long to be chance, or the usual pause between two bursts."""
        if self.seen < 2:
            return 2 * PATIENCE
        mean_wait = (self.last_at - self.first_at) / (self.seen - 1)
        return max(PATIENCE, 20 * mean_wait, 3 * self.longest_wait)
