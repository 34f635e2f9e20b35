"""The recent events of one class, kept for replay."""

from __future__ import annotations

import random
from copy import copy
from math import floor
from typing import Any

from streamsample._utils.state import stored_as

Event = tuple[Any, dict[str, Any]]
"""The features and the keywords of one call to `learn_one`."""


def snapshot(x: Any, keywords: dict[str, Any]) -> Event:
    """An event that the caller can no longer change."""
    return dict(x) if isinstance(x, dict) else copy(x), keywords


@stored_as("recent_events")
class RecentEvents:
    """The last `size` events of one class."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.events: list[Event] = []
        self.added = 0

    def add(self, event: Event) -> None:
        if self.added < self.size:
            self.events.append(event)
        else:
            self.events[self.added % self.size] = event
        self.added += 1

    def pick(self, rng: random.Random) -> Event:
        return self.events[floor(rng.random() * len(self.events))]
