"""Candidates for nearest neighbours, from matrix products in low precision.

Sorting a query's distances would cost more than the product that gave them. So the references are
dealt into G *groups*, reference i into group i mod G, and only each group's least distance is
taken, which is one quick pass. Then

    k-th least distance <= k-th least group minimum

since those k minima belong to k different references. That *bound*, widened by twice the worst
rounding error, lets through every true neighbour and little else. Only the few groups whose minimum
is within it are read again.

A small search keeps its tile of distances for that, in one pass. A large one keeps only the minima,
and multiplies again for the groups that it needs. A query with a *crowd* of candidates, all too
close to tell apart at this precision, is left for a more exact search.
"""

import math
import threading

import numpy as np

from streamsample._utils.threads import run_jobs, spans
from streamsample.neighbors.points import Points
from streamsample.neighbors.products import Products

type Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Positions of queries, positions of references, and their approximate squared distances."""

_TILE = 2**21  # distances that a thread holds at a time


class Screen(Products):
    """A search for the `k` nearest `references` of each query, in `dtype`."""

    def __init__(self, references: Points, queries: Points, k: int, dtype: type) -> None:
        super().__init__(references, queries, dtype)
        self.k = k
        self.n_references = len(references)
        self.n_queries = len(queries)
        self.crowd = 64 + 4 * k  # more candidates than this, and precision is too low
        # Using each distance for both its ends needs two passes, which only large searches repay.
        symmetric = queries is references and references.sparse is None
        self.mirrored = symmetric and self.n_references > max(4096, 800_000 / (self.width + 64))
        self.two_passes = self.mirrored or self.n_references > 2**15
        groups = (
            min(self.n_references // 64, 127)
            if self.two_passes
            else math.isqrt(2 * k * self.n_references)
        )
        # An odd number, so that data with a period rarely falls into one group.
        self.n_groups = min(max(groups, 31, 4 * k) | 1, self.n_references)

    def candidates(self) -> tuple[np.ndarray, np.ndarray]:
        """Queries and references, paired: each query's k nearest, and any that may tie with them.

        A query with too many near ties is left out.
        """
        if self.two_passes:
            found = self._in_two_passes()
        else:
            found = run_jobs(self._in_one_pass, self.strips(_TILE, 128), threaded=True)
        queries, references, distances = map(np.concatenate, zip(*found, strict=True))
        close = distances <= self._widen(self._kth_least(queries, distances), slice(None))[queries]
        return queries[close], references[close]

    def _kth_least(self, queries: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """Each query's k-th least candidate distance, rounded up: a tighter bound."""
        # The leading bits of floats keep their order, so one sort of integers serves all queries.
        leading_bits = np.maximum(distances, 0, dtype=float).view(np.int64) >> 32
        ordered = np.sort(queries << 32 | leading_bits)
        n_candidates = np.bincount(queries, minlength=self.n_queries)
        starts = n_candidates.cumsum() - n_candidates
        has_any = n_candidates > 0
        kth = np.zeros(self.n_queries, np.int64)
        kth[has_any] = ordered[starts[has_any] + self.k - 1]
        return ((kth + 1) << 32).view(float)  # the shift drops the query

    def _in_one_pass(self, strip: slice) -> Pairs:
        """Keep the whole tile, and read again only the groups that can hold a neighbour."""
        tile = self.tile(self.references, self.factor(self.queries[strip]))
        minima = self._minima(tile)
        bounds = self._bounds(minima.T, strip)
        group, query, _ = _pairs(minima, self._without_crowds(minima <= bounds))
        # A layer has one member of each group. The last may be short: clipping then reads
        # something, which is discarded below.
        layers = np.arange(0, self.n_references, self.n_groups)[:, None] * tile.shape[1]
        members = tile.take(layers + (group * tile.shape[1] + query), mode="clip")
        close = members <= bounds[query]
        close[-1] &= group < self.n_references - self.n_groups * (len(layers) - 1)
        layer, pair, distances = _pairs(members, close)
        found = query[pair] + strip.start, layer * self.n_groups + group[pair], distances
        if len(pair) <= 2 * self.k * len(bounds):  # too few for a crowd to matter
            return found
        is_crowded = np.bincount(query[pair]) > self.crowd
        return _where(found, ~is_crowded[query[pair]])

    def _in_two_passes(self) -> list[Pairs]:
        """Keep only group minima, then measure again the few groups that can hold a neighbour."""
        minima = self._all_minima()
        wanted = np.empty((self.n_groups, self.n_queries), bool)
        bounds = np.empty(self.n_queries, minima.dtype)

        def choose(span: slice) -> None:
            bounds[span] = self._bounds(minima[span], span)
            wanted[:, span] = self._without_crowds(bounds[span] >= minima[span].T)

        run_jobs(choose, spans(self.n_queries, 2048), threaded=self.n_queries > 4096)
        crowded = np.zeros(self.n_queries, bool)

        def revisit(job: tuple[int, np.ndarray]) -> Pairs:
            group, rows = job
            tile = self.tile(
                self.references[group :: self.n_groups], self.factor(self.queries[rows])
            )
            close = tile <= bounds[rows]
            if np.count_nonzero(close) > 2 * len(rows):
                crowded[rows[close.sum(axis=0) > self.k + 8]] = True
                close &= ~crowded[rows]
            members, asking, distances = _pairs(tile, close)
            return rows[asking], members * self.n_groups + group, distances

        jobs = [
            (group, rows[span])
            for group, rows in enumerate(map(np.flatnonzero, wanted))
            for span in spans(
                max(len(rows), 1), min(_TILE * self.n_groups // self.n_references, 1024)
            )
        ]
        found = run_jobs(revisit, jobs, threaded=True)
        return [_where(pairs, ~crowded[pairs[0]]) for pairs in found] if crowded.any() else found

    def _all_minima(self) -> np.ndarray:
        """Each query's least distance to each group. A mirrored tile serves both its sides."""
        minima = np.full((self.n_queries, self.n_groups), np.inf, self.precision.dtype)
        side = self.n_groups * max(min(self.n_references // 4, 1024) // self.n_groups, 1)
        blocks = spans(self.n_references, side)
        lock = threading.Lock()

        def lower(rows: slice, least: np.ndarray) -> None:
            known = minima[rows, : len(least)]
            with lock:
                np.minimum(known, least.T, out=known)

        def sweep(job: tuple[slice, list[slice]]) -> None:
            strip, others = job
            factor = self.factor(self.queries[strip])
            least = np.full((self.n_groups, len(factor)), np.inf, minima.dtype)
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
            strips = spans(self.n_queries, 512)
            shares = 1 if len(strips) > 16 else 4
            jobs = [(strip, blocks[share::shares]) for strip in strips for share in range(shares)]
        run_jobs(sweep, jobs, threaded=True)
        return minima

    def _minima(self, tile: np.ndarray) -> np.ndarray:
        """The least row of each group, where row i is in group i modulo the number of groups."""
        whole = len(tile) - len(tile) % self.n_groups
        if not whole:
            return tile
        # As integers, floats keep their order and compare faster. Below 0 is rounding error.
        bits = tile.view(f"i{tile.itemsize}")
        least = bits[:whole].reshape(-1, self.n_groups, tile.shape[1]).min(axis=0)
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
