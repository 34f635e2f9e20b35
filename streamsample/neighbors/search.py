"""Exact k-NN search by Euclidean distance.

Four strategies give the same neighbours, and differ only in their cost:

- A *scan* measures every pair in double precision. It is for small inputs, and the last resort.
- A *k-d tree* (Bentley 1975) wins in few dimensions.
- *Passes* take each query's nearest reference k + 1 times from one matrix product in single
  precision. They suit few references and a small k, as in SMOTE on a rare class.
- A *screen* narrows a matrix product down to a few candidates, and measures only those exactly.

A matrix product is many times quicker than differences, but it rounds. `products` bounds its
error, so the last two strategies know which answers they can be sure of. The queries that remain go
on to a screen in double precision, and then to a tree or a scan. That keeps the search exact even
on data offset by 1e9, where a product alone is not.

The numbers in this package only choose among strategies and sizes. They were timed on one machine,
and no result depends on them, except in which of two equally near points is taken.
"""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from streamsample._utils.threads import run_jobs, spans
from streamsample.neighbors.points import Points, squared_distances, squared_norms
from streamsample.neighbors.products import Products
from streamsample.neighbors.screening import Screen

type Answers = tuple[np.ndarray, np.ndarray]
"""A mask of the queries that were answered, and their neighbours."""

MOST_OF_ALL = 0.6  # for more of the points, search all: then each distance serves twice
_WORTH_DEDUPLICATING = 2_000  # points
_SCAN_SIZE = 2**18  # operations that are not worth a cleverer search, and distances in a strip
_LOW_BITS = 2**32 - 1  # two positions share an integer, since one sort is quicker than `lexsort`


def neighbours(points: Points, k: int, rows: np.ndarray | None = None) -> np.ndarray:
    """The `k` nearest other points of each of `rows` (default: all), in order of position.

    A point is never its own neighbour, though its duplicates are. With `k` others or fewer,
    all of them are returned.

    >>> neighbours(Points(np.array([[0.0], [1.0], [3.0], [7.0]])), k=2).tolist()
    [[1, 2], [0, 2], [0, 1], [1, 2]]
    """
    if rows is None:
        queries = points
        rows = np.arange(len(points))
    elif len(rows) > MOST_OF_ALL * len(points):
        return neighbours(points, k)[rows]
    else:
        queries = points[rows]
    found = nearest(points, queries, int(k) + 1)
    is_itself = found == rows[:, None]
    if np.count_nonzero(is_itself) < len(found):
        is_itself[~is_itself.any(axis=1), -1] = True  # its own duplicates have crowded it out
    return found[~is_itself].reshape(len(found), found.shape[1] - 1)


def nearest(references: Points, queries: Points, k: int) -> np.ndarray:
    """The `k` nearest references of each query, in order of position."""
    k = int(k)  # a numpy integer could overflow in the estimates of cost
    if k >= len(references) or not len(queries):
        return np.tile(np.arange(min(k, len(references))), (len(queries), 1))
    if min(len(references), len(queries)) <= _WORTH_DEDUPLICATING:
        return _search(references, queries, k)
    representative = _representatives(references, k)
    rows = np.flatnonzero(representative == np.arange(len(references)))
    if len(rows) == len(references):
        return _search(references, queries, k)
    fewer = references[rows]
    if queries is references:
        return rows[_search(fewer, fewer, k)][np.searchsorted(rows, representative)]
    return rows[_search(fewer, queries, k)]


def _search(references: Points, queries: Points, k: int) -> np.ndarray:
    if _is_small(references, queries):
        return _by_scan(references, queries, k)
    if tree_is_faster(references, queries, k):
        return _by_tree(references, queries, k)

    width = references.dense.shape[1]
    suits_passes = len(references) <= 512 and k <= 12 and width <= 100
    attempts = [(_by_passes if suits_passes else _by_screen, np.float32), (_by_screen, np.float64)]
    found = np.empty((len(queries), k), np.intp)
    unanswered = np.arange(len(queries))
    for attempt, precision in attempts:
        answered, chosen = attempt(references, queries, k, precision)
        found[unanswered[answered]] = chosen
        if answered.all():
            return found
        unanswered = unanswered[~answered]
        queries = queries[~answered]
        if _is_small(references, queries):
            break

    fits_tree = references.sparse is None and width > 0
    last_resort = _by_tree if fits_tree and not _is_small(references, queries) else _by_scan
    found[unanswered] = last_resort(references, queries, k)
    return found


def _is_small(references: Points, queries: Points) -> bool:
    operations_per_pair = references.dense.shape[1] + 12
    return len(references) * len(queries) * operations_per_pair < _SCAN_SIZE


def tree_is_faster(references: Points, queries: Points, k: int) -> bool:
    """Compare rough costs, in nanoseconds."""
    n_references, width = references.dense.shape
    if references.sparse is not None or not 0 < width <= 16:
        return False
    dimensions = _dimensions(references.dense, k) if n_references > 4_000 else width
    tree_building = 200 * n_references
    tree_query = 25 * (k + 4) * 1.7**dimensions  # each dimension adds leaves to visit
    product_building = 30 * n_references
    product_query = 0.33 * n_references + 50 * k
    by_tree = tree_building + tree_query * len(queries)
    return by_tree < product_building + product_query * len(queries)


def _dimensions(points: np.ndarray, k: int) -> float:
    """How many columns a tree must search: not those that are narrower than a neighbourhood.

    In the m widest, k of n points fill a cube of side (product of their widths * k / n)^(1 / m).
    On unevenly scaled columns, knowing this makes the search up to 2.3 times as quick.
    """
    sample = points[:: len(points) // 64].astype(float)
    spreads = np.abs(sample - np.median(sample, axis=0)).mean(axis=0)
    logs = np.log(np.sort(spreads)[::-1].clip(1e-300))
    sides = (logs.cumsum() + np.log(k / len(points))) / np.arange(1, len(logs) + 1)
    return min(np.count_nonzero(logs > sides + np.log(2)) + 0.5, len(logs))


def _by_scan(references: Points, queries: Points, k: int) -> np.ndarray:
    strips = spans(len(queries), _SCAN_SIZE // len(references))
    if references.sparse is not None:
        lengths = squared_norms(references.sparse)
        columns = references.sparse.T.tocsr()

    def search(strip: slice) -> np.ndarray:
        some = queries if len(strips) == 1 else queries[strip]
        distances = cdist(some.dense, references.dense, "sqeuclidean")
        if some.sparse is not None:  # a query's own length adds alike to all its distances
            distances += lengths - 2 * (some.sparse @ columns).toarray()
        return np.sort(distances.argpartition(k - 1)[:, :k])

    return np.concatenate(run_jobs(search, strips, threaded=len(strips) > 1))


def _by_tree(references: Points, queries: Points, k: int) -> np.ndarray:
    tree = KDTree(references.dense, leafsize=40, balanced_tree=False)
    # In the tree's own order, one query finds in cache what the last one read.
    order = tree.indices if queries is references else np.arange(len(queries))
    found = np.empty((len(queries), k), np.intp)

    def search(span: slice) -> None:
        rows = order[span]
        _, chosen = tree.query(queries.dense[rows], k)
        found[rows] = np.sort(chosen.reshape(-1, k), axis=1)

    step = min(max(len(queries) // 8, 256), 4096)
    run_jobs(search, spans(len(queries), step), threaded=len(queries) > 512)
    return found


def _by_passes(references: Points, queries: Points, k: int, precision: type) -> Answers:
    """The first k stand if the next is farther by more than rounding can explain."""
    products = Products(references, queries, precision)
    if products.overflows():
        return _no_answers(queries, k)
    places, squares = products.extremes(k + 1)
    kth, beyond = np.maximum(squares[-2:], 0)
    answered = beyond > kth + 2 * products.error(kth, slice(None))
    return answered, np.sort(places[:k].T[answered])


def _by_screen(references: Points, queries: Points, k: int, precision: type) -> Answers:
    """Screen for candidates, and measure them exactly where a query has more than `k`."""
    screen = Screen(references, queries, k, precision)
    if screen.overflows():
        return _no_answers(queries, k)
    query, reference = screen.candidates()
    pairs = np.sort(query << 32 | reference)
    query = pairs >> 32
    reference = pairs & _LOW_BITS
    n_candidates = np.bincount(query, minlength=len(queries))
    if n_candidates.max() > k:
        doubtful = np.flatnonzero(n_candidates[query] > k)
        distances = squared_distances(queries, query[doubtful], references, reference[doubtful])
        is_near = _least_in_runs(distances, n_candidates[n_candidates > k], k)
        reference = np.delete(reference, doubtful[~is_near])
    return n_candidates > 0, reference.reshape(-1, k)


def _no_answers(queries: Points, k: int) -> Answers:
    return np.zeros(len(queries), bool), np.empty((0, k), np.intp)


def _least_in_runs(values: np.ndarray, lengths: np.ndarray, k: int) -> np.ndarray:
    """A mask of the `k` least values in each run of these `lengths`. Ties go to the first.

    >>> _least_in_runs(np.array([3, 1, 2, 5, 5, 5]), np.array([3, 3]), k=2).astype(int).tolist()
    [0, 1, 1, 1, 1, 0]
    """
    run = np.arange(len(lengths)).repeat(lengths)
    starts = lengths.cumsum() - lengths
    by_value = values.argsort()
    by_run_then_value = np.sort(run[by_value] << 32 | np.arange(len(values))) & _LOW_BITS
    rank_of_kth = by_run_then_value[starts + k - 1]
    place_of_kth = by_value[rank_of_kth]
    kth = values[place_of_kth][run]
    is_below = values < kth
    is_tied = values == kth
    ties_before = is_tied.cumsum() - is_tied
    room_for_ties = k - np.add.reduceat(is_below, starts, dtype=np.intp)
    return is_below | (is_tied & (ties_before < (ties_before[starts] + room_for_ties)[run]))


def _representatives(points: Points, k: int) -> np.ndarray:
    """Each point's own position, or that of its first duplicate if `k` of them come before it.

    No search needs more than `k` copies of a point, and thousands of them make it quadratic.
    Duplicates are found by sorting on a random projection.
    """
    rng = np.random.default_rng(0)
    keys = np.einsum("ij,j->i", points.dense, rng.random(points.dense.shape[1]))
    if points.sparse is not None:
        keys += points.sparse @ rng.random(points.sparse.shape[1])
    representative = np.arange(len(points))
    sorted_keys = np.sort(keys)
    surplus = np.flatnonzero(sorted_keys[k:] == sorted_keys[:-k]) + k
    if len(surplus):
        order = np.argsort(keys, kind="stable")
        rows = order[surplus]
        firsts = np.searchsorted(sorted_keys, sorted_keys[surplus])
        is_duplicate = np.ones(len(rows), bool)
        for copy in range(k):  # equal keys only suggest equal points
            is_duplicate &= squared_distances(points, rows, points, order[firsts + copy]) == 0
        representative[rows[is_duplicate]] = order[firsts[is_duplicate]]
    return representative
