import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist

from streamsample.neighbors.points import Points
from streamsample.neighbors.search import nearest, neighbours, tree_is_faster
from streamsample.neighbors.summed import SummedDistances

pytestmark = pytest.mark.usefixtures("two_threads")

HARD = {
    "plain": lambda X, rng: X,
    "single precision": lambda X, rng: X.astype(np.float32),
    "large offset": lambda X, rng: X + 1e9,
    "very different scales": lambda X, rng: X * np.logspace(-6, 6, X.shape[1]),
    "distant clusters": lambda X, rng: X + 1e5 * rng.integers(3, size=(len(X), 1)),
    "clusters beyond double precision": lambda X, rng: X + 1e12 * rng.integers(2, size=(len(X), 1)),
    "duplicates": lambda X, rng: X[rng.integers(max(len(X) // 3, 1), size=len(X))],
    "mostly one row": lambda X, rng: X * (rng.random((len(X), 1)) < 0.2),
    "ties": lambda X, rng: (X > 1).astype(float),
    "near ties": lambda X, rng: (X > 0) + 1e-9 * X,
    "an outlier": lambda X, rng: np.vstack([X[:1] * 1e100, X[1:]]),
    "tiny": lambda X, rng: X * 1e-30,
    "sorted": lambda X, rng: X + np.arange(len(X))[:, None],
}


def assert_nearest(references, queries, found, own=None):
    """The distances found are the least there are, by brute force. Ties may go either way."""
    distances = cdist(queries, references)
    if own is not None:
        distances[np.arange(len(own)), own] = np.inf
    assert (np.diff(found, axis=1) > 0).all()
    ours = np.sort(np.take_along_axis(distances, found, axis=1))
    np.testing.assert_allclose(ours, np.sort(distances)[:, : found.shape[1]], rtol=1e-13)


@pytest.mark.slow_except("30-4", "701-20", "4200-130-plain")
@pytest.mark.parametrize("case", HARD)
@pytest.mark.parametrize(("size", "width"), [(30, 4), (701, 20), (2500, 2), (4200, 130)])
def test_neighbours_are_exact(case, size, width):
    if size > 4000 and case in ("clusters beyond double precision", "tiny", "an outlier"):
        size = 500  # these end in the same slow search at any size
    rng = np.random.default_rng(size)
    X = HARD[case](rng.standard_normal((size, width)), rng)
    rows = rng.permutation(size)[:100]
    assert_nearest(X, X[rows], neighbours(Points(X), 5)[rows], own=rows)


@pytest.mark.parametrize("case", ["plain", "duplicates", "ties", "distant clusters"])
def test_neighbours_are_exact_for_few_queries_among_many_references(case):
    rng = np.random.default_rng(0)
    X, rows = HARD[case](rng.standard_normal((33_000, 14)), rng), np.arange(0, 33_000, 1000)
    assert_nearest(X, X[rows], neighbours(Points(X), 7, rows), own=rows)


@given(st.integers(1, 400), st.integers(0, 300), st.integers(1, 40), st.integers(1, 120))
def test_neighbours_are_exact_for_any_numbers_of_rows_columns_and_neighbours(size, count, width, k):
    rng = np.random.default_rng(k)
    references, queries = rng.random((size, width)), rng.random((count, width))
    found = nearest(Points(references), Points(queries), k)
    assert found.shape == (count, min(k, size))
    assert_nearest(references, queries, found)


@pytest.mark.slow_except("40", "real-900")
@pytest.mark.parametrize("size", [40, 900, 2100])
@pytest.mark.parametrize("values", ["real", "ones"])
def test_neighbours_of_sparse_points_are_exact(size, values):
    matrix = sparse.random_array((size, 600), density=0.004, format="csr", random_state=0)
    if values == "ones":
        matrix.data[:] = 1
    points = Points.from_blocks(np.empty((size, 0)), matrix)
    X, rows = matrix.toarray(), np.arange(40)
    assert_nearest(X, X[rows], neighbours(points, 4)[rows], own=rows)


@pytest.mark.parametrize("far", [False, True])
@pytest.mark.parametrize("case", HARD)
def test_the_least_remote_are_exact(case, far):
    rng = np.random.default_rng(0)
    X = HARD[case](rng.standard_normal((600, 15)), rng)
    ordered = np.sort(cdist(X[60:], X[:60]))
    exact = (ordered[:, -3:] if far else ordered[:, :3]).sum(axis=1)
    remoteness = SummedDistances(Points(X[:60]), Points(X[60:]), 3, far=far)
    for count in (0, 1, 200, 540):
        chosen = remoteness.least(np.arange(540), count)
        np.testing.assert_allclose(np.sort(exact[chosen]), np.sort(exact)[:count], rtol=1e-9)


def test_a_tree_is_chosen_where_only_a_few_columns_are_wide():
    even = np.random.default_rng(0).normal(size=(8_000, 9))
    uneven = Points(even * [1000, 300, 1, 1, 1, 1, 1, 1, 0])
    assert tree_is_faster(uneven, uneven, 6)
    assert not tree_is_faster(Points(even), Points(even), 6)
