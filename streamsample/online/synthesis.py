"""New events between the recent events of one class, for river's dicts as they come."""

from __future__ import annotations

import random
from collections.abc import Hashable, Mapping
from math import floor
from numbers import Integral, Real
from typing import Any

import numpy as np

from streamsample.core.interpolation import between, takes_partner, whole_between
from streamsample.core.labels import is_missing
from streamsample.core.state import stored_as
from streamsample.online.buffer import Event, RecentEvents

PICKS_PER_SEARCH = 2  # for each event; so a search costs each new event little, and stays recent
LARGEST_NUMBER = 1e150  # its square is still a float
WIDEST_DENSE = 128


@stored_as("neighbourhood")
class Neighbourhood(RecentEvents):
    """Recent events that are also points, with a column for each number and each category."""

    def __init__(self, size: int, k_neighbors: int) -> None:
        super().__init__(size)
        self.k_neighbors = k_neighbors
        self.columns: dict[Hashable, int] = {}
        self.rows: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # columns and values, by slot
        self.searched: list[Event] = []  # the events as of the last search
        self.neighbours: list[list[int]] = []
        self.searched_at = 0
        self.picks_left = 0

    def add(self, event: Event) -> None:
        self.rows.pop(self.added % self.size, None)
        super().add(event)

    def pick(self, rng: random.Random) -> Event:
        self.picks_left -= 1
        if self.picks_left < 0 and self.searched_at < self.added:
            self._search()
        events = self.searched
        source = floor(rng.random() * len(events))
        near = self.neighbours[source]
        if not near:
            return events[source]
        nearer, farther = events[source], events[near[floor(rng.random() * len(near))]]
        fraction = rng.random()
        if takes_partner(fraction):
            nearer, farther, fraction = farther, nearer, 1.0 - fraction
        return blend(nearer[0], farther[0], fraction), nearer[1]

    def _search(self) -> None:
        # scipy would treble the time of `import streamsample`.
        from scipy.sparse import csr_array

        from streamsample.core.neighbours import neighbours
        from streamsample.core.points import Points

        rows, columns, values = self._standardised()
        shape = len(self.events), len(self.columns) + 1
        if shape[1] <= WIDEST_DENSE:
            points = Points(np.zeros(shape))
            points.dense[rows, columns] = values
        else:
            sparse = csr_array((values, (rows, columns)), shape)
            points = Points.from_blocks(np.zeros((shape[0], 1)), sparse)
        self.neighbours = neighbours(points, self.k_neighbors).tolist()
        self.searched, self.searched_at = list(self.events), self.added
        self.picks_left = PICKS_PER_SEARCH * len(self.events)
        if len(self.columns) > 4 * len(values) + WIDEST_DENSE:  # mostly keys that have left
            self.columns, self.rows = {}, {}

    def _standardised(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The row, column and value of each coordinate that is present; the others are 0."""
        slots = range(len(self.events))
        for slot in sorted(slots - self.rows.keys()):
            self.rows[slot] = self._encode(self.events[slot][0])
        column_parts, value_parts = zip(*map(self.rows.__getitem__, slots), strict=True)
        columns, values = np.concatenate(column_parts), np.concatenate(value_parts)
        present = np.maximum(np.bincount(columns), 1)
        # A key that most events have is missing when it is not there; any other key is 0.
        centres = np.bincount(columns, values) / present * (2 * present > len(slots))
        values -= centres[columns]
        spreads = np.sqrt(np.bincount(columns, values**2) / present)
        values /= np.where(spreads > 1e-12 * np.abs(centres), spreads, np.inf)[columns]
        return np.repeat(slots, list(map(len, column_parts))), columns, values

    def _encode(self, x: Mapping[Hashable, Any] | str) -> tuple[np.ndarray, np.ndarray]:
        coordinates: dict[Hashable, float] = {}
        for key, value in () if isinstance(x, str) else x.items():
            if type(value) is float or _is_number(value):
                if -LARGEST_NUMBER < value < LARGEST_NUMBER:
                    coordinates[key] = value
            elif isinstance(value, str | bool | np.bool_) or _is_category(value):
                coordinates[key, value] = 1.0
        # Sorted, so that the order of a dict's keys cannot change how distances round.
        for key in sorted(coordinates.keys() - self.columns.keys(), key=repr):
            self.columns[key] = len(self.columns)
        columns = np.fromiter(map(self.columns.__getitem__, coordinates), np.intp)
        return columns, np.fromiter(coordinates.values(), float)


def blend(nearer: Any, farther: Any, fraction: float) -> Any:
    """The event that lies `fraction` of the way from its nearer parent to the farther one."""
    if isinstance(nearer, str):
        return nearer
    event = dict(nearer)
    for key, ours in nearer.items():
        theirs = farther.get(key)
        if type(ours) is float is type(theirs):
            value = between(ours, theirs, fraction)
        elif not (_is_number(ours) and _is_number(theirs)):
            continue
        elif isinstance(ours, Integral) and isinstance(theirs, Integral):
            value = whole_between(int(ours), int(theirs), fraction)
        else:
            value = between(float(ours), float(theirs), fraction)
        if value - value == 0.0:  # neither parent is NaN or infinite
            event[key] = value
    return event


def _is_number(value: object) -> bool:
    kind = type(value)
    return kind is int or (kind is not str and kind is not bool and isinstance(value, Real))


def _is_category(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return not is_missing(value)
