"""How remote each query is: its summed distance to its k nearest, or farthest, references."""

from __future__ import annotations

import numpy as np

from streamsample.neighbors.points import Points, distances_to
from streamsample.neighbors.products import Products
from streamsample.neighbors.search import nearest, tree_is_faster


class Remoteness:
    """Bounds for every query, from single precision. Only close calls are measured exactly.

    >>> line = np.array([[0.0], [4.0], [5.0], [9.0]])
    >>> Remoteness(Points(np.array([[6.0]])), Points(line), k=1).least(np.arange(4), 2).tolist()
    [1, 2]
    """

    def __init__(self, references: Points, queries: Points, k: int, *, far: bool = False) -> None:
        self.references, self.queries = references, queries
        self.k, self.far = min(k, len(references)), far
        self.low, self.high = np.zeros(len(queries)), np.full(len(queries), np.inf)
        if not far and tree_is_faster(references, queries, self.k):
            return
        products = Products(references, queries, np.float32)
        if not products.overflows():
            squares = products.extremes(self.k, far=far)[1].astype(float).clip(0)
            error = products.error(squares, slice(None))
            self.low = np.sqrt((squares - error).clip(0)).sum(axis=0)
            self.high = np.sqrt(squares + error).sum(axis=0)

    def least(self, rows: np.ndarray, count: int) -> np.ndarray:
        """The `count` least remote of the queries at `rows`, in order of position."""
        if not 0 < count < len(rows):
            return rows[:count]
        low, high = self.low[rows], self.high[rows]
        surely_in = high < np.partition(low, count)[count]
        surely_out = low > np.partition(high, count - 1)[count - 1]
        doubtful = rows[~(surely_in | surely_out)]
        best = self._exact(doubtful).argsort(kind="stable")[: count - np.count_nonzero(surely_in)]
        return np.sort(np.concatenate([rows[surely_in], doubtful[best]]))

    def _exact(self, rows: np.ndarray) -> np.ndarray:
        """The remoteness of the queries at `rows`."""
        unknown = rows[self.low[rows] < self.high[rows]]
        if len(unknown):
            some = self.queries[unknown]
            if self.far:  # as long as the points are spread, so a product ranks them well
                products = Products(self.references, some, np.float64)
                chosen = products.extremes(self.k, far=True)[0].T
            else:
                chosen = nearest(self.references, some, self.k)
            exact = distances_to(self.references, some, chosen).sum(axis=1)
            self.low[unknown] = self.high[unknown] = exact
        return self.low[rows]
