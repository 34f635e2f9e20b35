"""river's dicts as points, with a column for each number and each category."""

from __future__ import annotations

from collections.abc import Hashable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from streamsample._utils.state import stored_as
from streamsample.core.labels import is_missing
from streamsample.online.buffer import RecentEvents, StoredEvent

LARGEST_NUMBER = 1e150  # its square is still a float
SAMPLE_SIZE = 256
SAMPLE_STRIDE = 64


class Coordinates(NamedTuple):
    """The coordinates that are present, as parallel arrays, and each column's centre and spread."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    present: np.ndarray  # in how many rows
    centres: np.ndarray
    spreads: np.ndarray


class RecentPoints(RecentEvents):
    """Recent events, each turned into coordinates when they are first needed."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.columns: dict[Hashable, int] = {}
        self.not_floats: set[Hashable] = set()  # the columns that have held anything else
        self.rows: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # columns and values, by slot

    def add(self, event: StoredEvent) -> None:
        self.rows.pop(self.added % self.size, None)
        super().add(event)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"rows": list(self.rows)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.rows = {slot: self._encode(self.events[slot][0]) for slot in state["rows"]}

    def coordinates(self) -> Coordinates:
        slots = range(len(self.events))
        if len(self.columns) > 128 + 4 * sum(len(row[0]) for row in self.rows.values()):
            # Most columns are of keys that have left.
            self.columns = {}
            self.not_floats = set()
            self.rows = {}
        for slot in sorted(slots - self.rows.keys()):
            self.rows[slot] = self._encode(self.events[slot][0])
        column_parts, value_parts = zip(*map(self.rows.__getitem__, slots), strict=True)
        columns = np.concatenate(column_parts)
        values = np.concatenate(value_parts)
        width = len(self.columns)
        present = np.maximum(np.bincount(columns, minlength=width), 1)
        # A key that most events have is missing when it is not there; any other key is 0.
        centres = np.bincount(columns, values, width) / present * (2 * present > len(slots))
        spreads = np.sqrt(np.bincount(columns, (values - centres[columns]) ** 2, width) / present)
        spreads[spreads < 1e-12 * np.abs(centres)] = 0.0  # rounding, in a constant column
        rows = np.arange(len(slots)).repeat(list(map(len, column_parts)))
        return Coordinates(rows, columns, values, present, centres, spreads)

    def _encode(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        coordinates: dict[Hashable, float] = {}
        for key, value in x.items() if isinstance(x, dict) else ():
            if type(value) is not float:
                if not is_number(value):
                    if not _is_category(value):
                        continue
                    key = (key, value)  # one-hot
                    value = 1
                self.not_floats.add(key)
            if -LARGEST_NUMBER < value < LARGEST_NUMBER:
                coordinates[key] = value
        # Sorted, so that the order of a dict's keys cannot change how distances round.
        for key in sorted(coordinates.keys() - self.columns.keys(), key=repr):
            self.columns[key] = len(self.columns)
        columns = np.fromiter(map(self.columns.__getitem__, coordinates), np.intp)
        return columns, np.fromiter(coordinates.values(), float)


@stored_as("stream_sample")
class StreamSample(RecentPoints):
    """Every so many events of all classes, to tell how widely each feature varies."""

    def __init__(self) -> None:
        super().__init__(SAMPLE_SIZE)
        self.skips = 0
        self._spreads: dict[Hashable, float] = {}
        self._measured_at = 0

    def add(self, event: StoredEvent) -> None:
        super().add(event)
        self.skips = SAMPLE_STRIDE * self.added // (self.added + SAMPLE_SIZE)

    def spreads(self) -> dict[Hashable, float]:
        if self.added - self._measured_at > len(self.events) // 4:
            spreads = self.coordinates().spreads.tolist()
            self._spreads = dict(zip(self.columns, spreads, strict=True))
            self._measured_at = self.added
        return self._spreads


def is_number(value: object) -> bool:
    kind = type(value)
    return kind is int or kind is float or (kind not in (str, bool) and isinstance(value, Real))


def _is_category(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return not is_missing(value)
