"""SMOTE on a stream: new events between the recent ones of a class, which are river's dicts."""

import random
from collections.abc import Hashable, Mapping
from itertools import compress
from math import floor, isfinite
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from streamsample._utils.checks import check_number
from streamsample._utils.state import stored_as
from streamsample._utils.threads import unthreaded
from streamsample.core.labels import Label, is_missing
from streamsample.core.sampler import MEMORY
from streamsample.neighbors.interpolation import between, takes_partner, whole_between
from streamsample.online.models import own_copy
from streamsample.online.replay import (
    BUFFER_SIZE,
    MAX_UPDATES,
    RecentEvents,
    ReplayOverSampler,
    StoredEvent,
)

LARGEST_NUMBER = 1e150  # its square is still a float
SAMPLE_SIZE = 256
SAMPLE_STRIDE = 64
WIDEST_DENSE = 128
CHILDREN_PER_EVENT = 3  # made in one go, so that the search for neighbours costs each one little
FEWEST_CHILDREN = 64
STALE = 0.7  # children are replaced once no more than this part of the events could parent them


@stored_as("smote")
class SMOTE(ReplayOverSampler):
    """Trains on every event, and between them on new rare ones, each made from two recent ones.

    The method of Chawla, Bowyer, Hall and Kegelmeyer (2002), for a stream. Floats lie on the
    segment between the two parents, and whole numbers stay whole. Text, booleans, and keys that
    only one parent has come from the nearer parent. Distances are measured in standard deviations
    of the stream, so features need no scaling. Neighbours are found for a few hundred new events
    at a time; until then, a fresh event is replayed as it is.

    Parameters
    ----------
    classifier
        A river classifier, or a pipeline that ends in one.
    desired_dist
        Each class's share of the training, in any scale. By default, equal shares.
    seed
        Makes the training repeatable.
    multiplier
        Instead of `desired_dist`: divide each class's imbalance ratio by this, stopping at balance.
    buffer_size
        How many recent events of each rare class are kept as parents.
    memory
        The counts reach back over about this many events of the rarest class. None never forgets.
    max_repeats
        The most model updates for one event, its own included. Two equal shares need 2.
    k_neighbors
        Among how many nearest events of its class an event finds its partner.

    Attributes
    ----------
    sampler
        The `StreamSampler`. Its `kept` includes the new events.

    Examples
    --------
    >>> from river import datasets, tree
    >>> model = SMOTE(tree.HoeffdingTreeClassifier(), {0: 0.75, 1: 0.25}, seed=1)
    >>> for x, y in datasets.Shuttle().take(2_000):
    ...     model.learn_one(x, y)
    >>> round(model.sampler.kept[1] / model.sampler.kept.total(), 2)
    0.25
    """

    k_neighbors: int
    _fixed = ReplayOverSampler._fixed | {"k_neighbors"}

    def __init__(
        self,
        classifier: Any,
        desired_dist: Mapping[Label, float] | None = None,
        k_neighbors: int = 5,
        seed: int | None = None,
        *,
        multiplier: float | None = None,
        buffer_size: int = BUFFER_SIZE,
        memory: float | None = MEMORY,
        max_repeats: int = MAX_UPDATES,
    ) -> None:
        check_number(k_neighbors, "k_neighbors", at_least=1, whole=True)
        super().__init__(
            classifier,
            desired_dist,
            seed,
            multiplier=multiplier,
            buffer_size=buffer_size,
            memory=memory,
            max_repeats=max_repeats,
        )
        self._fix(k_neighbors=k_neighbors)
        self._sample = StreamSample()

    def learn_one(self, x: Any, y: Label, **kwargs: Any) -> None:
        """Train on the event, then on the new events that it makes due."""
        if self._sample.skips:
            super().learn_one(x, y, **kwargs)
            self._sample.skips -= 1
        else:
            features = own_copy(x)
            super().learn_one(x, y, **kwargs)
            self._sample.add((features, {}))

    def _new_buffer(self) -> Neighbourhood:
        return Neighbourhood(self.buffer_size, self.k_neighbors, self._sample)


class Coordinates(NamedTuple):
    """The coordinates that are present, as parallel arrays, and each column's centre and spread."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    present: np.ndarray  # in how many rows
    centres: np.ndarray
    spreads: np.ndarray


class RecentPoints(RecentEvents):
    """Recent events, with a column for each number and each category once those are needed."""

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


def is_number(value: object) -> bool:
    kind = type(value)
    return kind is int or kind is float or (kind not in (str, bool) and isinstance(value, Real))


def _is_category(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return not is_missing(value)
