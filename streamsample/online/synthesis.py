"""New events between the recent events of one class."""

from __future__ import annotations

import random
from collections.abc import Hashable
from itertools import compress
from math import floor, isfinite
from numbers import Integral
from typing import Any

import numpy as np

from streamsample._utils.state import stored_as
from streamsample._utils.threads import unthreaded
from streamsample.neighbors.interpolation import between, takes_partner, whole_between
from streamsample.online.buffer import StoredEvent
from streamsample.online.coordinates import Coordinates, RecentPoints, StreamSample, is_number

WIDEST_DENSE = 128
CHILDREN_PER_EVENT = 3  # made in one go, so that the search for neighbours costs each one little
FEWEST_CHILDREN = 64
STALE = 0.7  # children are replaced once no more than this part of the events could parent them


@stored_as("neighbourhood")
class Neighbourhood(RecentPoints):
    """Recent events of one class, from which `pick` makes new ones."""

    def __init__(self, size: int, k_neighbors: int, sample: StreamSample) -> None:
        super().__init__(size)
        self.k_neighbors = k_neighbors
        self.sample = sample
        self.float_keys: list[Hashable] = []  # those under which every event has a float
        # The nearer parent, the farther, and the fraction of the way to it.
        self.children: list[tuple[StoredEvent, StoredEvent, float]] = []
        self.floats = np.zeros((0, 0))  # a row for each child

    def pick(self, rng: random.Random) -> StoredEvent:
        if len(self.events) == 1:
            return self.events[0]
        if not self.children or len(self.rows) <= STALE * len(self.events):
            self._generate(np.random.default_rng(rng.getrandbits(64)))
        slot = floor(rng.random() * len(self.events))
        (nearer, keywords), farther, fraction = self.children.pop()
        # An event that came after the children were made has none, so it is replayed as it is.
        if slot not in self.rows:
            return self.events[slot]
        if not isinstance(nearer, dict):  # such as a text, for a pipeline that starts with words
            return nearer, keywords
        floats = self.floats[len(self.children)].tolist()
        event = dict(zip(self.float_keys, floats, strict=False))
        if len(nearer) > len(event):
            for key, value in nearer.items():
                if key not in event:
                    event[key] = value_between(value, farther[0].get(key), fraction)
        return event, keywords

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        del state["floats"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.floats = np.empty((len(self.children), len(self.float_keys)))
        for row, ((nearer, _), (farther, _), fraction) in zip(
            self.floats, self.children, strict=True
        ):
            row[:] = [between(nearer[key], farther[key], fraction) for key in self.float_keys]

    def _generate(self, rng: np.random.Generator) -> None:
        """Choose the next parents, and blend their floats all at once."""
        found = self.coordinates()
        events = self.events
        near = self._neighbours(found)
        count = max(CHILDREN_PER_EVENT * len(events), FEWEST_CHILDREN)
        sources = rng.integers(len(events), size=count)
        partners = near[sources, rng.integers(near.shape[1], size=count)]
        fractions = rng.random(count)
        swap = takes_partner(fractions)
        nearer, farther = np.where(swap, (partners, sources), (sources, partners))
        fractions = np.where(swap, 1 - fractions, fractions)

        always_float = found.present == len(events)
        always_float[[self.columns[key] for key in self.not_floats & self.columns.keys()]] = False
        self.float_keys = list(compress(self.columns, always_float))
        chosen = always_float[found.columns]
        floats = np.empty((len(events), len(self.float_keys)))
        places = (always_float.cumsum() - 1)[found.columns[chosen]]
        floats[found.rows[chosen], places] = found.values[chosen]
        self.floats = between(floats[nearer], floats[farther], fractions[:, None])
        parents = (map(events.__getitem__, slots.tolist()) for slots in (nearer, farther))
        self.children = list(zip(*parents, fractions.tolist(), strict=True))

    def _neighbours(self, found: Coordinates) -> np.ndarray:
        # scipy would treble the time of `import streamsample`.
        from scipy.sparse import csr_array

        from streamsample.neighbors.points import Points
        from streamsample.neighbors.search import neighbours

        in_stream = self.sample.spreads()
        own = zip(self.columns, found.spreads.tolist(), strict=True)
        units = np.array([in_stream.get(key) or spread or np.inf for key, spread in own])
        values = (found.values - found.centres[found.columns]) / units[found.columns]
        shape = len(self.events), max(len(self.columns), 1)
        if shape[1] <= WIDEST_DENSE:
            points = Points(np.zeros(shape))
            points.dense[found.rows, found.columns] = values
        else:
            sparse = csr_array((values, (found.rows, found.columns)), shape)
            points = Points.from_blocks(np.zeros((shape[0], 1)), sparse)
        with unthreaded():  # a service's other threads would feel a change to BLAS
            return neighbours(points, self.k_neighbors)


def value_between(nearer: Any, farther: Any, fraction: float) -> Any:
    """The value that lies `fraction` of the way from the nearer parent's to the farther's."""
    if type(nearer) is int is type(farther):
        return whole_between(nearer, farther, fraction)
    if not (is_number(nearer) and is_number(farther)):
        return nearer
    if isinstance(nearer, Integral) and isinstance(farther, Integral):
        return whole_between(int(nearer), int(farther), fraction)
    value = between(float(nearer), float(farther), fraction)
    return value if isfinite(value) else nearer
