"""The recent events of one class, kept for replay."""

from __future__ import annotations

import random
from math import floor
from typing import Any

from streamsample._utils.state import stored_as

StoredEvent = tuple[Any, dict[str, Any]]
"""The features and the keywords of one call to `learn_one`."""


@stored_as("recent_events")
class RecentEvents:
    """The last `size` events of one class."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.events: list[StoredEvent] = []
        self.added = 0

    def add(self, event: StoredEvent) -> None:
        if self.added < self.size:
            self.events.append(event)
        else:
            self.events[self.added % self.size] = event
        self.added += 1

    def pick(self, rng: random.Random) -> StoredEvent:
        return self.events[floor(rng.random() * len(self.events))]
