"""Holds the join to `max_size` without biasing what is learned.

To drop the oldest events would leave none to reach `max_age`, and to cut their wait short would
miss labels. So an event is let in, or not, before its label is looked at, with the chance

    max_size / demand

where the demand is the number of events that would be waiting if there were no limit.
"""

import logging
from dataclasses import dataclass

from streamsample.service.join.tables import Row

log = logging.getLogger("streamsample.service")


@dataclass(slots=True)
class Admission:
    max_size: int | None
    labels: int = 0  # that wait for their events
    arrivals: int = 0  # of events
    departed: int = 0  # the number in `arrivals` of the newest event that has left
    has_warned: bool = False

    def state(self) -> dict[str, int]:
        return {"labels": self.labels, "arrivals": self.arrivals, "departed": self.departed}

    def is_full(self, n_waiting: int) -> bool:
        return self.max_size is not None and n_waiting - self.labels >= self.max_size

    def admits(self, key: int, is_event: bool, n_waiting: int) -> bool:
        """Count an arrival, and say whether it may wait."""
        self.arrivals += is_event
        if self.max_size is not None and not self._has_room(key, is_event, n_waiting):
            if not self.has_warned:
                self.has_warned = True
                log.warning("The join is full, and keeps a sample of the events; see max_size")
            return False
        self.labels += not is_event
        return True

    def _has_room(self, key: int, is_event: bool, n_waiting: int) -> bool:
        assert self.max_size
        if not is_event:
            return self.labels < self.max_size
        coin = key % 2**32 / 2**32  # the key is a hash, so a rerun decides alike
        demand = self.arrivals - self.departed
        return not self.is_full(n_waiting) and coin * demand < self.max_size

    def depart(self, row: Row) -> None:
        if row.body is None:
            self.labels -= 1
        elif row.arrival >= self.departed:
            self.departed = row.arrival + 1
