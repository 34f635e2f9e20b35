"""A table and its labels, read once and resampled any number of times."""

from collections.abc import Callable, Hashable, Iterable
from numbers import Integral
from typing import Any

import numpy as np

from streamsample.batch.classes import RowClasses
from streamsample.batch.containers import wrap
from streamsample.batch.plan import Plan
from streamsample.batch.space import as_points, check_finite
from streamsample.batch.suspects import warn_of_numbers_as_text, warn_of_swamping
from streamsample.core.labels import Label, list_labels
from streamsample.neighbors.points import Points
from streamsample.neighbors.search import MOST_OF_ALL, neighbours

MAX_ROWS = 2**31 - 1
"""Positions are kept in 32 bits."""


class Table:
    """Rows with their classes. It remembers neighbours, so samplers that share it search once."""

    def __init__(self, X: Any, y: Any) -> None:
        if y is None:
            raise ValueError("resampling requires y to be passed, but the target y is None")
        self.X = wrap(X, "X")
        self.n_rows = self.X.shape[0]
        self.y = wrap(y, "y", self.n_rows)
        if not 0 < self.n_rows <= MAX_ROWS:
            raise ValueError(f"X has {self.n_rows:,} rows; it needs from 1 to {MAX_ROWS:,}")
        self.classes = RowClasses.read(self.y)
        self._memory: dict[Hashable, Any] = {}

    def build(self, plan: Plan, categorical: frozenset[int] = frozenset()) -> tuple[Any, Any]:
        """X and y for a plan, in the user's containers."""
        return self.X.build(plan, categorical), self.y.build(plan.copying_sources())

    def remember[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """The result of `compute`, which runs only the first time that `key` is asked for."""
        if key not in self._memory:
            self._memory[key] = compute()
        return self._memory[key]

    def categorical(self, features: Any) -> frozenset[int]:
        """The positions of the columns that `features` gives by name, position or mask."""
        if len(self.X.shape) != 2 or not self.X.shape[1]:
            raise ValueError(
                f"X has shape {self.X.shape}, but distances need rows and at least one column. "
                "RandomOverSampler and RandomUnderSampler take rows of any kind"
            )
        if features is None or (isinstance(features, str) and features == "auto"):
            return frozenset()
        if isinstance(features, str) or not isinstance(features, Iterable):
            raise TypeError(f"categorical_features must be a list of columns, got {features!r}")
        features = list(features)
        width = self.X.shape[1]
        if features and all(isinstance(feature, bool | np.bool_) for feature in features):
            if len(features) != width:
                raise ValueError(
                    f"categorical_features is a mask of {len(features)}, but X has {width} columns"
                )
            return frozenset(np.flatnonzero(features).tolist())
        return frozenset(position for feature in features for position in self._positions(feature))

    def check_finite(self, categorical: frozenset[int]) -> None:
        """Refuse a value from which no distance can be measured."""
        self.remember(("finite", categorical), lambda: check_finite(self.X, categorical))

    def points(self, categorical: frozenset[int], rows: np.ndarray | None = None) -> Points:
        """All rows, or some, as points. Not remembered, since they can be as large as X."""
        count = self.n_rows if rows is None else len(rows)
        blocks = list(self.X.blocks(rows, categorical))
        points = as_points(blocks, count)

        def look_for_suspects() -> None:
            if sum(block.kind == "category" for block in blocks) > len(categorical):
                warn_of_numbers_as_text(self.X, categorical, rows)
            warn_of_swamping(self.X, categorical, blocks, rows)

        self.remember(("suspects", categorical), look_for_suspects)
        return points

    def class_neighbours(
        self, label: Label, k: int, categorical: frozenset[int], needed: np.ndarray | None = None
    ) -> np.ndarray:
        """For each row of a class, its `k` nearest others in the class, as positions in X.

        Only the rows where the mask `needed` is true are sure to be filled in. A small class
        has fewer neighbours, and a class of one row has that row.
        """
        rows = self.classes.rows(label)
        if len(rows) == 1:
            return rows[:, None].astype(np.int32)
        k = min(k, len(rows) - 1)
        key = ("class neighbours", label, k, categorical)
        found = self.remember(key, lambda: np.full((len(rows), k), -1, np.int32))
        unknown = found[:, 0] < 0
        asked = np.flatnonzero(unknown if needed is None else unknown & needed)
        if len(asked) > MOST_OF_ALL * len(rows):
            found[:] = rows[neighbours(self.points(categorical, rows), k)]
        elif len(asked):
            found[asked] = rows[neighbours(self.points(categorical, rows), k, asked)]
        return found

    def neighbours_in_any_class(
        self, label: Label, k: int, categorical: frozenset[int]
    ) -> np.ndarray:
        """For each row of a class, its `k` nearest other rows of any class."""

        def search() -> np.ndarray:
            points = self.points(categorical)
            return neighbours(points, k, self.classes.rows(label)).astype(np.int32)

        return self.remember(("neighbours_in_any_class", label, k, categorical), search)

    def _positions(self, feature: Any) -> list[int]:
        width = self.X.shape[1]
        names = [] if self.X.names is None else list(self.X.names)
        if isinstance(feature, Integral):
            if -width <= int(feature) < width:
                return [int(feature) % width]
        elif feature in names:
            return [position for position, name in enumerate(names) if name == feature]
        known = f"columns {list_labels(names)}" if names else f"{width} columns without names"
        raise ValueError(f"categorical_features has {feature!r}, but X has {known}")
