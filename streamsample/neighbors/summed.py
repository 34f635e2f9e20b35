"""Each query's summed distance to its k nearest, or farthest, references: NearMiss ranks by it.

A matrix product in single precision gives every sum a lower and an upper bound. To choose the
least n, a query is surely in if its upper bound is under the (n + 1)-th least lower bound, and
surely out in the opposite case. Only the rest are measured exactly.
"""

import numpy as np

from streamsample.neighbors.points import Points, distances_to
from streamsample.neighbors.products import Products
from streamsample.neighbors.search import nearest, tree_is_faster


class SummedDistances:
    """The bounds, which close in as they are measured.

    >>> line = np.array([[0.0], [4.0], [5.0], [9.0]])
    >>> summed = SummedDistances(Points(np.array([[6.0]])), Points(line), k=1)
    >>> summed.least(np.arange(4), 2).tolist()
    [1, 2]
    """

    def __init__(self, references: Points, queries: Points, k: int, *, far: bool = False) -> None:
        self.references = references
        self.queries = queries
        self.k = min(k, len(references))
        self.far = far
        self.low = np.zeros(len(queries))
        self.high = np.full(len(queries), np.inf)
        if not far and tree_is_faster(references, queries, self.k):
            return
        products = Products(references, queries, np.float32)
        if not products.overflows():
            _, squares = products.extremes(self.k, far=far)
            squares = squares.astype(float).clip(0)
            error = products.error(squares, slice(None))
            self.low = np.sqrt((squares - error).clip(0)).sum(axis=0)
            self.high = np.sqrt(squares + error).sum(axis=0)

    def least(self, rows: np.ndarray, count: int) -> np.ndarray:
        """The `count` queries at `rows` with the least sums, in order of position."""
        if not 0 < count < len(rows):
            return rows[:count]
        low = self.low[rows]
        high = self.high[rows]
        surely_in = high < np.partition(low, count)[count]
        surely_out = low > np.partition(high, count - 1)[count - 1]
        doubtful = rows[~(surely_in | surely_out)]
        room = count - np.count_nonzero(surely_in)
        best = self._exact(doubtful).argsort(kind="stable")[:room]
        return np.sort(np.concatenate([rows[surely_in], doubtful[best]]))

    def _exact(self, rows: np.ndarray) -> np.ndarray:
        """The sums of the queries at `rows`."""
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
