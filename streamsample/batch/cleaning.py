"""Under-sampling that drops the rows which lie badly, however many those are."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamsample._utils.checks import check_number
from streamsample._utils.state import stored_as
from streamsample.batch.amounts import named_classes
from streamsample.batch.base import Sampler
from streamsample.batch.classes import RowClasses
from streamsample.batch.plan import Plan
from streamsample.batch.table import Table
from streamsample.batch.warnings import warn
from streamsample.core.labels import Label, unknown_label
from streamsample.neighbors.points import Points
from streamsample.neighbors.search import neighbours


class Cleaner(Sampler):
    """A sampler without an amount. It never drops the last rows of a class."""

    _sampling_type = "clean-sampling"

    def _quotas(self, counts: Mapping[Label, int], y: Any = None) -> dict[Label, int]:
        strategy = self.sampling_strategy
        if isinstance(strategy, str):
            labels = named_classes(counts, strategy, "under")
        elif callable(strategy):
            labels = list(strategy(y))
        elif isinstance(strategy, list | tuple | set):
            labels = list(strategy)
        else:
            raise TypeError(
                f"{type(self).__name__} has no amount: sampling_strategy must be a string or a "
                f"list of the classes to clean, got {strategy!r:.80}"
            )
        for label in labels:
            if label not in counts:
                raise unknown_label(label, counts, "the classes of y")
        return {label: count for label, count in counts.items() if label in labels}

    def _draw(self, table: Table, quotas: dict[Label, int], rng: np.random.Generator) -> Plan:
        self._check_parameters()
        classes = table.classes
        labels = list(quotas)
        points = table.points(self._categorical(table))
        dropped = self._unwanted(points, classes, labels, rng) & classes.among(labels)
        for label, count in classes.taking(dropped.nonzero()[0]).counts.items():
            if count == classes.counts[label]:
                warn(f"cleaning would drop all {count:,} rows of class {label!r}: it keeps them")
                dropped &= ~classes.mask(label)
        return Plan(table.n_rows, (~dropped).nonzero()[0])

    def _check_parameters(self) -> None:
        """Refuse bad parameters."""

    @abstractmethod
    def _unwanted(
        self, points: Points, classes: RowClasses, labels: list[Label], rng: np.random.Generator
    ) -> np.ndarray:
        """A mask of the rows to drop. It only counts for the classes in `labels`."""


@stored_as("batch.tomek_links")
class TomekLinks(Cleaner):
    """Drop rows that form a link: two of different classes, each the other's nearest.

    The method of Tomek (1976).

    Parameters
    ----------
    sampling_strategy : str, list or callable
        The classes that may lose rows. By default, all but the smallest.
    categorical_features : list of names, positions or booleans, optional
        Columns that are categories although their dtype is numeric.
    n_jobs : int, optional
        At most this many threads. By default, as many as BLAS uses.

    Examples
    --------
    >>> TomekLinks().fit_resample([[0.0], [1.0], [4.9], [5.0]], [0, 0, 0, 1])
    ([[0.0], [1.0], [5.0]], [0, 0, 1])
    """

    def __init__(
        self,
        *,
        sampling_strategy: Any = "auto",
        categorical_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs

    def _unwanted(
        self, points: Points, classes: RowClasses, labels: list[Label], rng: np.random.Generator
    ) -> np.ndarray:
        return in_tomek_link(points, classes)


@stored_as("batch.edited_nearest_neighbours")
class EditedNearestNeighbours(Cleaner):
    """Drop rows whose nearest rows are of other classes (Wilson, 1972).

    Parameters
    ----------
    n_neighbors : int
        How many nearest rows judge each row.
    kind_sel : {"all", "mode"}
        A row stays if all of them are of its class, or if its class wins their vote.
    sampling_strategy : str, list or callable
        The classes that may lose rows. By default, all but the smallest.
    categorical_features : list of names, positions or booleans, optional
        Columns that are categories although their dtype is numeric.
    n_jobs : int, optional
        At most this many threads. By default, as many as BLAS uses.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [8.0], [8.5], [9.0]], [0, 0, 0, 1, 0, 1]
    >>> EditedNearestNeighbours(n_neighbors=2).fit_resample(X, y)[0]
    [[0.0], [1.0], [2.0], [8.0], [9.0]]
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 3,
        kind_sel: str = "all",
        sampling_strategy: Any = "auto",
        categorical_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.kind_sel = kind_sel
        self.sampling_strategy = sampling_strategy
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        check_number(self.n_neighbors, "n_neighbors", whole=True)
        if self.kind_sel not in ("all", "mode"):
            raise ValueError(f"kind_sel must be 'all' or 'mode', got {self.kind_sel!r}")

    def _unwanted(
        self, points: Points, classes: RowClasses, labels: list[Label], rng: np.random.Generator
    ) -> np.ndarray:
        unwanted = classes.among(labels)
        rows = unwanted.nonzero()[0]
        near = neighbours(points, self.n_neighbors, rows)
        codes = classes.codes
        if self.kind_sel == "all":
            unwanted[rows] = (codes.take(near) != codes[rows, None]).any(axis=1)
        else:
            unwanted[rows] = classes.vote(near) != codes[rows]
        return unwanted


def in_tomek_link(points: Points, classes: RowClasses) -> np.ndarray:
    """Whether each row is one end of a Tomek link."""
    # Every link has an end outside the largest class, so the search can start from those.
    largest = max(classes.counts, key=classes.counts.__getitem__)
    starts = (~classes.mask(largest)).nonzero()[0]
    ends = neighbours(points, 1, starts).ravel()
    across = classes.codes[starts] != classes.codes[ends]
    starts = starts[across]
    ends = ends[across]
    mutual = neighbours(points, 1, ends).ravel() == starts
    linked = np.zeros(len(points), bool)
    linked[starts[mutual]] = linked[ends[mutual]] = True
    return linked
