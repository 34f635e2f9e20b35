"""Candidates for nearest neighbours, from matrix products in low precision.

References are dealt into groups. The k-th smallest of a query's group minima is at least its
k-th smallest distance, so that bound, widened by the worst rounding error, lets through every
true neighbour and little else.
"""

from __future__ import annotations

import math
import threading
from typing import TypeAlias

import numpy as np

from streamsample._utils.threads import run_jobs, spans
from streamsample.neighbors.points import Points
from streamsample.neighbors.products import Products

Pairs: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Positions of queries, positions of references, and their approximate squared distances."""

_TILE = 2**21  # distances that a thread holds at a time


class Screen(Products):
    """A search for the `k` nearest `references` of each query, in `dtype`."""

    def __init__(self, references: Points, queries: Points, k: int, dtype: type) -> None:
        super().__init__(references, queries, dtype)
        self.k, self.size, self.count = k, len(references), len(queries)
        self.crowd = 64 + 4 * k  # more candidates than this, and precision is too low
        # Using each distance for both its ends needs two passes, which only large searches repay.
        symmetric = queries is references and references.sparse is None
        self.mirrored = symmetric and self.size > max(4096, 800_000 / (self.width + 64))
        self.two_passes = self.mirrored or self.size > 2**15
        groups = min(self.size // 64, 127) if self.two_passes else math.isqrt(2 * k * self.size)
        # An odd number, so that data with a period rarely falls into one group.
        self.groups = min(max(groups, 31, 4 * k) | 1, self.size)

    def candidates(self) -> tuple[np.ndarray, np.ndarray]:
        """Queries and references, paired: each query's k nearest, and any that may tie with them.

        A query with too many near ties is left out.
        """
        if self.two_passes:
            found = self._in_two_passes()
        else:
            found = run_jobs(self._in_one_pass, self.strips(_TILE, 128), threaded=True)
        queries, references, distances = map(np.concatenate, zip(*found, strict=True))
        # One sort of (query, leading bits of distance) gives each query's own k-th distance.
        leading = np.maximum(distances, 0, dtype=float).view(np.int64) >> 32
        ordered = np.sort(queries << 32 | leading)
        counts = np.bincount(queries, minlength=self.count)
        present = counts > 0
        kth = np.zeros(self.count, np.int64)
        kth[present] = ordered[(counts.cumsum() - counts)[present] + self.k - 1]
        close = distances <= self._widen(((kth + 1) << 32).view(float), slice(None))[queries]
        return queries[close], references[close]

    def _in_one_pass(self, strip: slice) -> Pairs:
        """Keep the whole tile, and read again only the groups that can hold a neighbour."""
        tile = self.tile(self.references, self.factor(self.queries[strip]))
        minima = self._minima(tile)
        bounds = self._bounds(minima.T, strip)
        group, query, _ = _pairs(minima, self._without_crowds(minima <= bounds))
        # The last layer may be short: clipping reads something, and the next step discards it.
        layers = np.arange(0, self.size, self.groups)[:, None] * tile.shape[1]
        members = tile.take(layers + (group * tile.shape[1] + query), mode="clip")
        close = members <= bounds[query]
        close[-1] &= group < self.size - self.groups * (len(layers) - 1)
        layer, pair, distances = _pairs(members, close)
        found = query[pair] + strip.start, layer * self.groups + group[pair], distances
        if len(pair) <= 2 * self.k * len(bounds):
            return found
        return _where(found, (np.bincount(query[pair]) <= self.crowd)[query[pair]])

    def _in_two_passes(self) -> list[Pairs]:
        """Keep only group minima, then measure again the few groups that can hold a neighbour."""
        minima = self._all_minima()
        wanted = np.empty((self.groups, self.count), bool)
        bounds = np.empty(self.count, minima.dtype)

        def choose(span: slice) -> None:
            bounds[span] = self._bounds(minima[span], span)
            wanted[:, span] = self._without_crowds(bounds[span] >= minima[span].T)

        run_jobs(choose, spans(self.count, 2048), threaded=self.count > 4096)
        crowded = np.zeros(self.count, bool)

        def revisit(job: tuple[int, np.ndarray]) -> Pairs:
            group, rows = job
            tile = self.tile(self.references[group :: self.groups], self.factor(self.queries[rows]))
            close = tile <= bounds[rows]
            if np.count_nonzero(close) > 2 * len(rows):
                crowded[rows[close.sum(axis=0) > self.k + 8]] = True
                close &= ~crowded[rows]
            members, asking, distances = _pairs(tile, close)
            return rows[asking], members * self.groups + group, distances

        jobs = [
            (group, rows[span])
            for group, rows in enumerate(map(np.flatnonzero, wanted))
            for span in spans(max(len(rows), 1), min(_TILE * self.groups // self.size, 1024))
        ]
        found = run_jobs(revisit, jobs, threaded=True)
        return [_where(pairs, ~crowded[pairs[0]]) for pairs in found] if crowded.any() else found

    def _all_minima(self) -> np.ndarray:
        """Each query's least distance to each group. A mirrored tile serves both its sides."""
        minima = np.full((self.count, self.groups), np.inf, self.precision.dtype)
        side = self.groups * max(min(self.size // 4, 1024) // self.groups, 1)
        blocks = spans(self.size, side)
        lock = threading.Lock()

        def lower(rows: slice, least: np.ndarray) -> None:
            known = minima[rows, : len(least)]
            with lock:
                np.minimum(known, least.T, out=known)

        def sweep(job: tuple[slice, list[slice]]) -> None:
            strip, others = job
            factor = self.factor(self.queries[strip])
            least = np.full((self.groups, len(factor)), np.inf, minima.dtype)
            for block in others:
                tile = self.tile(self.references[block], factor)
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
        run_jobs(sweep, jobs, threaded=True)
        return minima

    def _minima(self, tile: np.ndarray) -> np.ndarray:
        """The least row of each group, where row i is in group i modulo the number of groups."""
        whole = len(tile) - len(tile) % self.groups
        if not whole:
            return tile
        # As integers, floats keep their order and compare faster. Below 0 is rounding error.
        bits = tile.view(f"i{tile.itemsize}")
        least = bits[:whole].reshape(-1, self.groups, tile.shape[1]).min(axis=0)
        rest = least[: len(tile) - whole]
        np.minimum(rest, bits[whole:], out=rest)
        return least.view(tile.dtype)

    def _bounds(self, minima: np.ndarray, rows: slice) -> np.ndarray:
        ordered = minima.copy()
        ordered.sort(axis=1)
        return self._widen(np.maximum(ordered[:, self.k - 1], 0), rows)

    def _widen(self, kth: np.ndarray, rows: slice) -> np.ndarray:
        """The most that a true neighbour's distance can appear to be, if the k-th appears so."""
        return kth + 2 * self.error(kth, rows)  # both the k-th and a candidate err

    def _without_crowds(self, close: np.ndarray) -> np.ndarray:
        if np.count_nonzero(close) > 2 * self.k * close.shape[1]:
            close &= close.sum(axis=0) <= self.crowd
        return close


def _where(pairs: Pairs, kept: np.ndarray) -> Pairs:
    return pairs[0][kept], pairs[1][kept], pairs[2][kept]


def _pairs(tile: np.ndarray, close: np.ndarray) -> Pairs:
    places = np.flatnonzero(close)  # far faster than a 2-D nonzero
    rows = places // tile.shape[1]
    return rows, places - rows * tile.shape[1], tile.take(places)
