"""Candidates for nearest neighbours, from matrix products in low precision.

References are dealt into groups. The k-th smallest of a query's group minima is at least its
k-th smallest distance, so that bound, widened by the worst rounding error, lets through every
true neighbour and little else.
"""

from __future__ import annotations

import threading
from typing import TypeAlias

import numpy as np

from streamsample.core.points import Points, squared_norms
from streamsample.core.threads import run_jobs, spans

Pairs: TypeAlias = tuple[np.ndarray, np.ndarray]
"""Positions of queries, and of their candidates among the references."""

_TILE = 2**18  # distances at a time, to stay in a core's cache


class Screen:
    """Approximate squared distances between `queries` and `references`, in `dtype`."""

    def __init__(self, references: Points, queries: Points, k: int, dtype: type) -> None:
        self.k, self.size, self.count = k, len(references), len(queries)
        self.crowd = 64 + 4 * k  # more candidates than this, and precision is too low
        self.width = references.dense.shape[1] + 2
        self.threaded = self.size * self.count * (self.width + 16) > 2**24
        self.mirrored = queries is references and self.size * self.width > 2**17
        # An odd number, so that data with a period rarely falls into one group.
        self.groups = min(max(min(self.size // 64, 127), 31, 4 * k) | 1, self.size)
        self.precision = np.finfo(dtype)
        sample = references.dense[:: max(self.size // 15, 1)]
        centre = np.sort(sample, axis=0)[len(sample) // 2].astype(float)  # outliers leave it be
        self.references = self._lift(references, centre)
        self.queries = self.references if queries is references else self._lift(queries, centre)

    def overflows(self) -> bool:
        """Whether the points are too far apart for this precision."""
        longest = max(self.references.dense[:, -2].max(), self.queries.dense[:, -2].max())
        return not longest < self.precision.max / 16

    def candidates(self) -> Pairs:
        """Pairs that hold the k nearest references of each query, or none if it has too many."""
        if self.mirrored or self.size > 2**13:
            found = self._in_two_passes()
        else:
            strips = spans(self.count, max(_TILE // self.size, 128))
            found = run_jobs(self._in_one_pass, strips, threaded=self.threaded)
        queries, references = map(np.concatenate, zip(*found, strict=True))
        return queries, references

    def distances(self, strip: slice) -> np.ndarray:
        """A row of distances to every reference, for each query in `strip`."""
        return np.ascontiguousarray(self._distances(self.references, self._factor(strip)).T)

    def _in_one_pass(self, strip: slice) -> Pairs:
        tile = self._distances(self.references, self._factor(strip))
        close = tile <= self._bounds(self._minima(tile).T, strip)
        references, queries = _places(self._without_crowds(close))
        return queries + strip.start, references

    def _in_two_passes(self) -> list[Pairs]:
        """Keep only group minima, then measure again the few groups that can hold a neighbour."""
        minima = self._all_minima()
        wanted = np.empty((self.groups, self.count), bool)
        bounds = np.empty(self.count, minima.dtype)

        def choose(span: slice) -> None:
            bounds[span] = self._bounds(minima[span], span)
            wanted[:, span] = self._without_crowds(minima[span].T <= bounds[span])

        run_jobs(choose, spans(self.count, 2048), threaded=self.count > 4096)
        crowded = np.zeros(self.count, bool)

        def revisit(group: int) -> Pairs:
            members = self.references[group :: self.groups]
            asking = np.flatnonzero(wanted[group])
            queries, references = [asking[:0]], [asking[:0]]
            for span in spans(len(asking), _TILE // len(members)):
                rows = asking[span]
                close = self._distances(members, self._factor(rows)) <= bounds[rows]
                if np.count_nonzero(close) > 8 * len(rows):
                    crowded[rows[close.sum(axis=0) > self.crowd // 8]] = True
                    close &= ~crowded[rows]
                member, query = _places(close)
                queries.append(rows[query])
                references.append(member * self.groups + group)
            return np.concatenate(queries), np.concatenate(references)

        found = run_jobs(revisit, range(self.groups), threaded=self.threaded)
        return [(query[~crowded[query]], other[~crowded[query]]) for query, other in found]

    def _all_minima(self) -> np.ndarray:
        """Each query's least distance to each group. A mirrored tile serves both its sides."""
        minima = np.full((self.count, self.groups), np.inf, self.precision.dtype)
        side = self.groups * max(min(self.size // 8, 1024) // self.groups, 1)
        blocks = spans(self.size, side)
        lock = threading.Lock()

        def lower(rows: slice, least: np.ndarray) -> None:
            known = minima[rows, : len(least)]
            with lock:
                np.minimum(known, least.T, out=known)

        def sweep(job: tuple[slice, list[slice]]) -> None:
            strip, others = job
            factor = self._factor(strip)
            least = np.full((self.groups, len(factor)), np.inf, minima.dtype)
            for block in others:
                tile = self._distances(self.references[block], factor)
                known = least[: len(tile)]
                np.minimum(known, self._minima(tile), out=known)
                if self.mirrored and block != strip:
                    lower(block, self._minima(tile.T))
            lower(strip, least)

        if self.mirrored:
            jobs = [(strip, blocks[place:]) for place, strip in enumerate(blocks)]
        else:
            strips = spans(self.count, 512)
            shares = 1 if len(strips) > 16 else 4
            jobs = [(strip, blocks[share::shares]) for strip in strips for share in range(shares)]
        run_jobs(sweep, jobs, threaded=self.threaded)
        return minima

    def _minima(self, tile: np.ndarray) -> np.ndarray:
        """The least row of each group, where row i is in group i modulo the number of groups."""
        whole = len(tile) - len(tile) % self.groups
        if not whole:
            return tile
        least = tile[:whole].reshape(-1, self.groups, tile.shape[1]).min(axis=0)
        rest = least[: len(tile) - whole]
        np.minimum(rest, tile[whole:], out=rest)
        return least

    def _bounds(self, minima: np.ndarray, rows: slice) -> np.ndarray:
        kth = np.sort(minima, axis=1)[:, self.k - 1]
        # A product is off by at most terms * eps * (|q|^2 + |r|^2), and a reference r at distance
        # d from the query q has |r|^2 <= 2 |q|^2 + 2 d^2. Both the bound and a candidate err.
        error = (self.width + 8) * self.precision.eps
        lengths = self.queries.dense[rows, -2]
        return kth + 2 * error * (3 * lengths + 2 * np.abs(kth)) + self.precision.tiny * self.width

    def _without_crowds(self, close: np.ndarray) -> np.ndarray:
        if np.count_nonzero(close) > 2 * self.k * close.shape[1]:
            close &= close.sum(axis=0) <= self.crowd
        return close

    def _lift(self, points: Points, centre: np.ndarray) -> Points:
        """Centred rows as (x, |x|^2, 1), so that one product gives whole distances."""
        lifted = np.ones((len(points), self.width), self.precision.dtype)

        def fill(span: slice) -> None:
            centred = lifted[span, :-2]
            with np.errstate(over="ignore"):
                centred[:] = points.dense[span] - centre
                lifted[span, -2] = np.einsum("ij,ij->i", centred, centred)

        run_jobs(fill, spans(len(points), 2**16 // self.width), threaded=lifted.size > 2**19)
        if points.sparse is not None:
            with np.errstate(over="ignore"):
                lifted[:, -2] += squared_norms(points.sparse)
        return Points(lifted, points.sparse)

    def _factor(self, rows: slice | np.ndarray) -> Points:
        """Queries as (-2 x, 1, |x|^2)."""
        lifted = self.queries[rows]
        factor = lifted.dense * -2
        factor[:, -2], factor[:, -1] = 1, lifted.dense[:, -2]
        return Points(factor, None if lifted.sparse is None else (lifted.sparse * -2).T.tocsr())

    @staticmethod
    def _distances(references: Points, factor: Points) -> np.ndarray:
        tile = references.dense @ factor.dense.T
        if references.sparse is not None:
            tile += (references.sparse @ factor.sparse).astype(tile.dtype).toarray()
        return tile


def _places(close: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.divmod(np.flatnonzero(close), close.shape[1])  # far faster than a 2-D nonzero
