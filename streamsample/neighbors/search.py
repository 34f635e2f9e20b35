"""Exact Euclidean neighbours."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from streamsample._utils.threads import run_jobs, spans
from streamsample.neighbors.points import Points, squared_distances, squared_norms
from streamsample.neighbors.products import Products
from streamsample.neighbors.screening import Screen

Answers: TypeAlias = tuple[np.ndarray, np.ndarray]
"""A mask of the queries that were answered, and their neighbours."""


def neighbours(points: Points, k: int, rows: np.ndarray | None = None) -> np.ndarray:
    """The `k` nearest other points of each of `rows` (default: all), in order of position.

    A point is never its own neighbour, though its duplicates are. With `k` others or fewer,
    all of them are returned.

    >>> neighbours(Points(np.array([[0.0], [1.0], [3.0], [7.0]])), k=2).tolist()
    [[1, 2], [0, 2], [0, 1], [1, 2]]
    """
    if rows is not None and len(rows) > 0.6 * len(points):
        return neighbours(points, k)[rows]  # among all points, each distance serves twice
    found = nearest(points, points if rows is None else points[rows], int(k) + 1)
    own = found == (np.arange(len(points)) if rows is None else rows)[:, None]
    if np.count_nonzero(own) < len(own):
        own[~own.any(axis=1), -1] = True  # crowded out by its own duplicates
    return found[~own].reshape(len(found), found.shape[1] - 1)


def nearest(references: Points, queries: Points, k: int) -> np.ndarray:
    """The `k` nearest references of each query, in order of position."""
    k = int(k)  # a numpy integer could overflow in the estimates of cost
    if k >= len(references) or not len(queries):
        return np.tile(np.arange(min(k, len(references))), (len(queries), 1))
    if min(len(references), len(queries)) > 2000:
        stand_in = _stand_ins(references, k)
        needed = stand_in == np.arange(len(references))
        if not needed.all():
            rows, fewer = np.flatnonzero(needed), references[needed]
            if queries is references:
                return rows[_search(fewer, fewer, k)][np.searchsorted(rows, stand_in)]
            return rows[_search(fewer, queries, k)]
    return _search(references, queries, k)


def _search(references: Points, queries: Points, k: int) -> np.ndarray:
    if _is_small(references, queries):
        return _by_scan(references, queries, k)
    if tree_is_faster(references, queries, k):
        return _by_tree(references, queries, k)
    found = np.empty((len(queries), k), np.intp)
    left = np.arange(len(queries))
    # Each attempt answers the queries that it can be sure of, and leaves the rest to the next.
    few = len(references) <= 512 and k <= 12 and references.dense.shape[1] <= 100
    for attempt, dtype in (_by_passes if few else _by_screen, np.float32), (_by_screen, np.float64):
        if _is_small(references, queries):
            break
        answered, chosen = attempt(references, queries, k, dtype)
        found[left[answered]] = chosen
        if answered.all():
            return found
        left, queries = left[~answered], queries[~answered]
    fits_tree = references.sparse is None and references.dense.shape[1] > 0
    scan = not fits_tree or _is_small(references, queries)
    found[left] = (_by_scan if scan else _by_tree)(references, queries, k)
    return found


def _is_small(references: Points, queries: Points) -> bool:
    return len(references) * len(queries) * (references.dense.shape[1] + 12) < 2**18


def _by_passes(references: Points, queries: Points, k: int, dtype: type) -> Answers:
    """Take the nearest k + 1 times. The first k stand if the last is surely farther."""
    products = Products(references, queries, dtype)
    if products.overflows():
        return np.zeros(len(queries), bool), np.empty((0, k), np.intp)
    places, squares = products.extremes(k + 1)
    kth, beyond = np.maximum(squares[-2:], 0)
    answered = beyond > kth + 2 * products.error(kth, slice(None))
    return answered, np.sort(places[:k].T[answered])


def tree_is_faster(references: Points, queries: Points, k: int) -> bool:
    """Compare rough costs in nanoseconds. A tree's search grows with each added dimension."""
    (size, width), count = references.dense.shape, len(queries)
    if references.sparse is not None or not 0 < width <= 12:
        return False
    by_tree = 200 * size + 25 * (k + 4) * 1.7**width * count
    return by_tree < 30 * size + 0.33 * size * count + 50 * k * count


def _by_screen(references: Points, queries: Points, k: int, dtype: type) -> Answers:
    """Screen for candidates, and measure them exactly where there are more than `k`."""
    screen = Screen(references, queries, k, dtype)
    if screen.overflows():
        return np.zeros(len(queries), bool), np.empty((0, k), np.intp)
    query, reference = screen.candidates()
    pairs = np.sort(query << 32 | reference)
    query, reference = pairs >> 32, pairs & (2**32 - 1)
    counts = np.bincount(query, minlength=len(queries))
    if counts.max() > k:
        doubtful = np.flatnonzero(counts[query] > k)
        distances = squared_distances(queries, query[doubtful], references, reference[doubtful])
        reference = np.delete(reference, doubtful[~_least(distances, counts[counts > k], k)])
    return counts > 0, reference.reshape(-1, k)


def _least(values: np.ndarray, lengths: np.ndarray, k: int) -> np.ndarray:
    """A mask of the `k` least values in each run of these `lengths`. Ties go to the first."""
    run, starts = np.arange(len(lengths)).repeat(lengths), lengths.cumsum() - lengths
    order = values.argsort()
    ranks = np.sort(run[order] << 32 | np.arange(len(order)))  # several times faster than lexsort
    kth = values[order[ranks[starts + k - 1] & (2**32 - 1)]][run]
    below, tied = values < kth, values == kth
    ties_before = tied.cumsum() - tied
    room = k - np.add.reduceat(below, starts, dtype=np.intp) + ties_before[starts]
    return below | (tied & (ties_before < room[run]))


def _by_tree(references: Points, queries: Points, k: int) -> np.ndarray:
    tree = KDTree(references.dense, leafsize=40, balanced_tree=False)
    # In the tree's own order, one query finds in cache what the last one read.
    order = tree.indices if queries is references else np.arange(len(queries))
    found = np.empty((len(queries), k), np.intp)

    def search(span: slice) -> None:
        rows = order[span]
        found[rows] = np.sort(tree.query(queries.dense[rows], k)[1].reshape(-1, k), axis=1)

    step = min(max(len(queries) // 8, 256), 4096)
    run_jobs(search, spans(len(queries), step), threaded=len(queries) > 512)
    return found


def _by_scan(references: Points, queries: Points, k: int) -> np.ndarray:
    """For few points, or for queries with so many near ties that no screen narrows them down."""
    if references.sparse is not None:
        lengths, columns = squared_norms(references.sparse), references.sparse.T.tocsr()

    def search(strip: slice) -> np.ndarray:
        some = queries if len(strips) == 1 else queries[strip]
        distances = cdist(some.dense, references.dense, "sqeuclidean")
        if some.sparse is not None:
            distances += lengths - 2 * (some.sparse @ columns).toarray()
        return np.sort(distances.argpartition(k - 1)[:, :k])

    strips = spans(len(queries), 2**18 // len(references))
    return np.concatenate(run_jobs(search, strips, threaded=len(strips) > 1))


def _stand_ins(points: Points, k: int) -> np.ndarray:
    """Each point's own position, or that of its first duplicate if `k` of them come before it.

    No search needs more than `k` copies of a point, and thousands of them make it quadratic.
    """
    rng = np.random.default_rng(0)
    keys = np.einsum("ij,j->i", points.dense, rng.random(points.dense.shape[1]))
    if points.sparse is not None:
        keys += points.sparse @ rng.random(points.sparse.shape[1])
    stand_in = np.arange(len(points))
    ordered = np.sort(keys)
    surplus = np.flatnonzero(ordered[k:] == ordered[:-k]) + k
    if len(surplus):
        order = np.argsort(keys, kind="stable")
        rows, starts = order[surplus], np.searchsorted(ordered, ordered[surplus])
        same = np.ones(len(rows), bool)
        for copy in range(k):  # equal keys only suggest equal points
            same &= squared_distances(points, rows, points, order[starts + copy]) == 0
        stand_in[rows[same]] = order[starts[same]]
    return stand_in
