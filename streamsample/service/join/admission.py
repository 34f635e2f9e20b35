"""Holds the join to `max_size` without biasing what is learned.

To drop the oldest events would leave none to reach `max_age`, and to cut their wait short would
miss labels. So an event is let in, or not, before its label is looked at, with the chance

    max_size / demand

where the demand is the number of events that would be waiting if there were no limit.
"""

from __future__ import annotations

import logging
from dataclasses import dataclass

from streamsample.service.records import Counters

log = logging.getLogger("streamsample.service")


@dataclass(slots=True)
class Admission:
    max_size: int | None
    counters: Counters
    labels: int = 0  # that wait for their events
    arrivals: int = 0  # of events
    departed: int = 0  # the number in `arrivals` of the newest event that has left
    has_warned: bool = False

    def state(self) -> dict[str, int]:
        return {"labels": self.labels, "arrivals": self.arrivals, "departed": self.departed}

    @property
    def is_full(self) -> bool:
        return self.max_size is not None and self.counters.waiting - self.labels >= self.max_size

    def admits(self, key: int, is_event: bool) -> bool:
        """Count an arrival, and say whether it may wait."""
        self.arrivals += is_event
        if self.max_size is not None and not self._has_room(key, is_event, self.max_size):
            self.count_overflow()
            return False
        self.labels += not is_event
        return True

    def _has_room(self, key: int, is_event: bool, max_size: int) -> bool:
        if not is_event:
            return self.labels < max_size
        coin = key % 2**32 / 2**32  # the key is a hash, so a rerun decides alike
        return not self.is_full and coin * (self.arrivals - self.departed) < max_size

    def count_overflow(self) -> None:
        self.counters.overflowed += 1
        if not self.has_warned:
            self.has_warned = True
            log.warning("The join is full, so it keeps a sample of the events; see Join's max_size")
