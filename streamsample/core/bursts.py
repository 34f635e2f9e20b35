"""Which classes come in bursts: in runs of two events or more, on average."""

from __future__ import annotations

from streamsample._utils.state import stored_as
from streamsample.core.labels import Label

# What is left of the counts after each run. With 1, a class that has had one burst of 500 passes
# for bursty over its next 500 single events, not 30.
FADE = 7 / 8


@stored_as("bursts")
class Bursts:
    """Keeps the mean length of a run, in `lengths`, for each class that comes in bursts."""

    def __init__(self) -> None:
        self.lengths: dict[Label, float] = {}
        self.running: Label = None  # the class of the present run; None ends it
        self.counts: dict[Label, tuple[float, float]] = {}  # of events, and of runs

    def count(self, y: Label) -> None:
        # One empty run to start with, so that a first pair of events is not yet a habit.
        events, runs = self.counts.get(y, (0.0, 1.0))
        if y != self.running:
            self.running = y
            events *= FADE
            runs = runs * FADE + 1.0
        events += 1.0
        self.counts[y] = (events, runs)
        if events >= 2.0 * runs:
            self.lengths[y] = events / runs
        else:
            self.lengths.pop(y, None)
