"""Approximate squared distances from one matrix product, with a bound on their error.

    |q - r|^2 = |q|^2 + |r|^2 - 2 q.r = (r, |r|^2, 1) . (-2 q, 1, |q|^2)

So once each row is *lifted* by two columns, one product gives a *tile* of squared distances. A dot
product of n terms is off by at most about n eps (|q|^2 + |r|^2). That grows with the distance from
the origin, so the points are centred first.
"""

import math

import numpy as np

from streamsample._utils.threads import run_jobs, spans
from streamsample.neighbors.points import Points, squared_norms


class Products:
    """`references` and `queries` in `dtype`, centred, each row as (x, |x|^2, 1)."""

    def __init__(self, references: Points, queries: Points, dtype: type) -> None:
        self.precision = np.finfo(dtype)
        self.width = references.dense.shape[1] + 2
        centre = _centre(references)
        self.references = self._lift(references, centre)
        self.queries = self.references if queries is references else self._lift(queries, centre)
        self._lengths = self.queries.dense[:, -2].copy()

    def overflows(self) -> bool:
        """Whether the points are too far apart for this precision."""
        longest = max(self.references.dense[:, -2].max(), self._lengths.max())
        return not longest < self.precision.max / 16

    def error(self, squares: np.ndarray, rows: slice) -> np.ndarray:
        """The most by which squared distances of this size, from the queries at `rows`, are off."""
        terms = self.width + 8  # the rest are for the rounding of the inputs and of their lengths
        # A reference r at distance d from the query q has |r|^2 <= 2 |q|^2 + 2 d^2.
        scale = 3 * self._lengths[rows] + 2 * squares
        return terms * self.precision.eps * scale + terms * self.precision.tiny

    def extremes(self, k: int, *, far: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The positions and squared distances of each query's nearest, or farthest, references.

        Line i of each array is for the i-th of them. It takes `k` passes, so `k` should be small.
        """
        size = len(self.references)
        places = np.empty((k, len(self.queries)), np.intp)
        squares = np.empty(places.shape, self.precision.dtype)
        factor = self.factor(self.references)

        def search(strip: slice) -> None:
            tile = self.tile(self.queries[strip], factor)
            starts = np.arange(0, tile.size, size)
            flat = tile.ravel()
            # As integers, floats keep their order and compare faster. Below 0 is rounding error.
            bits = tile.view(f"i{tile.itemsize}")
            for place, square in zip(places[:, strip], squares[:, strip], strict=True):
                place[:] = tile.argmax(axis=1) if far else bits.argmin(axis=1)
                taken = starts + place
                square[:] = flat[taken]
                flat[taken] = -np.inf if far else np.inf  # so the next pass finds the next

        run_jobs(search, self.strips(2**20, 32), threaded=True)
        return places, squares

    def strips(self, tile: int, least: int) -> list[slice]:
        """Runs of queries with about `tile` distances, in an even number for two threads."""
        count = len(self.queries)
        size = len(self.references)
        if count * size * (self.width + 30) < 2**25:  # too little to share
            return [slice(0, count)]
        pairs = math.ceil(count / max(tile // size, least) / 2)
        return spans(count, math.ceil(count / pairs / 2))

    @staticmethod
    def factor(lifted: Points) -> Points:
        """Rows as (-2 x, 1, |x|^2), with the sparse block transposed: the right side of `tile`."""
        dense = lifted.dense * -2
        dense[:, -2] = 1
        dense[:, -1] = lifted.dense[:, -2]
        return Points(dense, None if lifted.sparse is None else (lifted.sparse * -2).T.tocsr())

    @staticmethod
    def tile(lifted: Points, factor: Points) -> np.ndarray:
        """The squared distance between each row of `lifted` and each row of `factor`."""
        tile = lifted.dense @ factor.dense.T
        if lifted.sparse is not None:
            shared = lifted.sparse @ factor.sparse
            starts = np.arange(0, tile.size, tile.shape[1]).repeat(np.diff(shared.indptr))
            tile.ravel()[starts + shared.indices] += shared.data
        return tile

    def _lift(self, points: Points, centre: np.ndarray | None) -> Points:
        lifted = np.empty((len(points), self.width), self.precision.dtype)
        lengths = np.zeros(len(points)) if points.sparse is None else squared_norms(points.sparse)

        def fill(span: slice) -> None:
            centred = lifted[span, :-2]
            with np.errstate(over="ignore"):
                centred[:] = points.dense[span] if centre is None else points.dense[span] - centre
                lifted[span, -2] = lengths[span] + np.einsum("ij,ij->i", centred, centred)
            lifted[span, -1] = 1

        run_jobs(fill, spans(len(points), 2**16 // self.width), threaded=lifted.size > 2**17)
        return Points(lifted, points.sparse)


def _centre(points: Points) -> np.ndarray | None:
    """The median of a few points, which no outlier moves. None if the origin is as good."""
    sample = points.dense[:: max(len(points) // 15, 1)]
    median = np.sort(sample, axis=0)[len(sample) // 2].astype(float)
    with np.errstate(over="ignore"):
        is_near_origin = median @ median < np.square(sample - median).sum(axis=1).min()
    return None if is_near_origin else median
