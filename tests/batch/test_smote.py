import datetime as dt
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import chisquare, kstest

from streamsample.batch import SMOTE, ResamplingWarning
from streamsample.batch import table as table_module
from streamsample.batch.table import Table
from tests.batch.tables import make_table

pytestmark = pytest.mark.usefixtures("two_threads")


def children_of(column, count=2000, **parameters):
    """New values from a class whose rows hold `column`, beside a large class that repeats them."""
    X = pd.DataFrame(column) if isinstance(column, dict) else np.asarray(column).reshape(-1, 1)
    rows = np.arange(count + 2 * len(X)) % len(X)
    X = X.iloc[rows] if isinstance(column, dict) else X[rows]
    y = np.arange(len(rows)) < rows.max() + 1
    return SMOTE(k_neighbors=1, random_state=0, **parameters).fit_resample(X, y)[0][len(y) :]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("majority", "features"), [(3000, 3), (3000, 90), (110, 20)])
def test_smote_draws_uniformly_between_a_row_and_one_of_its_five_nearest(order, majority, features):
    X, y = make_table(majority, 100, features=features)
    smote = SMOTE(random_state=0)
    X_new, _ = smote.fit_resample(np.asarray(X, order=order), y)
    assert np.array_equal(X_new[: len(X)], X) and smote.is_synthetic_.sum() == majority - 100
    source, partner = smote.sample_indices_[len(X) :], smote.partner_indices_[len(X) :]
    nearest = np.flatnonzero(y)[cdist(X[source], X[y == 1]).argsort()[:, 1:6]]
    assert (nearest == partner[:, None]).any(axis=1).all()
    assert chisquare((nearest == partner[:, None]).sum(axis=0)).pvalue > 0.001
    fractions = (X_new[len(X) :] - X[source]) / (X[partner] - X[source])
    assert np.allclose(fractions, fractions[:, :1], atol=1e-6)
    assert kstest(fractions[:, 0], "uniform").pvalue > 0.001


def test_small_integers_stay_between_their_parents():
    new = children_of(np.array([10, 20], np.uint8))
    assert new.dtype == np.uint8 and set(new.ravel()) == set(range(10, 21))


@pytest.mark.parametrize("dtype", [bool, int])
def test_zeros_and_ones_come_without_bias(dtype):
    assert children_of(np.array([0, 1], dtype)).mean() == pytest.approx(0.5, abs=0.04)


def test_half_floats_do_not_overflow():
    assert np.isfinite(children_of(np.array([-60_000, 60_000], np.float16))).all()


@pytest.mark.parametrize("dtype", [bool, np.uint8])
def test_one_hot_groups_stay_valid(dtype):
    X, y = make_table(500, 40)
    groups = pd.get_dummies(np.arange(540) % 7, dtype=dtype)
    X_new, _ = SMOTE(random_state=0).fit_resample(groups.assign(x=X[:, 0] * 9), y)
    assert (X_new.drop(columns="x").sum(axis=1) == 1).all()


def test_categories_are_never_blended():
    assert set(children_of({"c": pd.Categorical([10, 20])})["c"]) == {10, 20}
    assert set(children_of({"c": [10.0, 20.0]}, categorical_features=["c"])["c"]) == {10, 20}


@pytest.mark.parametrize("features", [[1], [-2], [False, True, False]])
@pytest.mark.parametrize("convert", [np.array, sparse.csr_array, pl.DataFrame, np.ndarray.tolist])
def test_categorical_features_override_the_dtype(features, convert):
    X, y = make_table(200, 30)
    X[:, 1] = np.arange(230) % 3 * 10
    X_new, _ = SMOTE(categorical_features=features, random_state=0).fit_resample(convert(X), y)
    values = X_new.toarray() if sparse.issparse(X_new) else np.array(X_new)
    assert set(values[:, 1]) == {0, 10, 20} and len(set(values[:, 0])) == 400


@pytest.mark.filterwarnings("ignore:the text in column")
def test_mixed_distances_are_those_of_smote_nc():
    X, y = make_table(600, 300)
    levels = np.random.default_rng(0).integers([3, 150], size=(900, 2))
    frame = pd.DataFrame(X).assign(few=levels[:, 0].astype(str), many=levels[:, 1].astype(str))
    smote = SMOTE(k_neighbors=1, random_state=0).fit(frame, y)
    source, rare = smote.sample_indices_[900:], np.flatnonzero(y)
    differing = (levels[source, None] != levels[rare]).sum(axis=2)
    distances = cdist(X[source], X[rare]) ** 2 + differing * np.median(X[rare].std(axis=0)) ** 2
    assert np.array_equal(smote.partner_indices_[900:], rare[distances.argsort()[:, 1]])


def test_a_time_column_does_not_drown_the_others():
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta([0, 1, 300, 301], unit="D")
    columns = {f"x{place}": [0.0, 5.0, 0.0, 5.0] for place in range(3)}
    assert set(children_of({"when": times, **columns})["x0"]) == {0, 5}


@pytest.mark.parametrize(
    "column",
    [
        [1.5, np.nan],
        pd.array([2**53 + 1, None], "Int64"),
        pd.array([True, None], "boolean"),
        pd.array(["a", None], "string"),
        pd.to_datetime(["2024-05-05", None]),
        pd.array([7, None], "int64[pyarrow]"),
        pd.Series([dt.date(2024, 5, 5), None]),
    ],
    ids=lambda column: str(getattr(column, "dtype", "float")),
)
def test_beside_a_missing_value_the_nearer_parent_gives_its_own(column):
    new = children_of({"x": column})["x"]
    assert new.isna().mean() == pytest.approx(0.5, abs=0.04)
    assert set(new.dropna()) == {column[0]}


def test_memory_does_not_grow_with_the_number_of_levels():
    def peak(levels):
        frame = pd.DataFrame({"x": X[:, 0], "c": pd.Categorical(np.arange(len(y)) % levels)})
        tracemalloc.start()
        SMOTE(random_state=0).fit_resample(frame, y)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    X, y = make_table(12_000, 500)
    assert peak(3700) < peak(4) + 8e6


@pytest.mark.parametrize(("count", "instead"), [(5, "made with 4"), (1, "copies")])
def test_a_small_class_is_named_and_still_grows(count, instead):
    X, y = make_table(30, count)
    with pytest.warns(
        ResamplingWarning, match=f"class 'rare' has {count} row.*{instead}"
    ) as caught:
        X_new, _ = SMOTE(random_state=0).fit_resample(X, np.array(["usual", "rare"])[y])
    new, parents = X_new[len(X) :], X[y == 1]
    assert len(X_new) == 60 and ((parents.min(0) <= new) & (new <= parents.max(0))).all()
    assert caught[0].filename == __file__


def test_a_duplicate_row_is_never_its_own_neighbour():
    smote = SMOTE(random_state=0).fit(np.ones((220, 2)), np.arange(220) < 20)
    assert (smote.sample_indices_ != smote.partner_indices_)[220:].all()


def test_even_use_leaves_no_seed_out():
    X, y = make_table(200, 100)
    sources = SMOTE(even=True, random_state=0).fit(X, y).sample_indices_[300:]
    assert sorted(sources) == np.flatnonzero(y).tolist()


def test_one_table_is_searched_once_for_all_multipliers(monkeypatch):
    asked, search = [], table_module.neighbours

    def counting(points, k, rows=None):
        asked.append(len(points if rows is None else rows))
        return search(points, k, rows)

    monkeypatch.setattr(table_module, "neighbours", counting)
    X, y = make_table(1000, 100)
    table = Table(X, y)
    samplers = [SMOTE(multiplier=m, random_state=0) for m in (1.1, 1.3, 3, 5, 10)]
    plans = [sampler._plan(table) for sampler in samplers]
    assert sum(asked) <= 160
    for sampler, plan in zip(samplers, plans, strict=True):
        assert np.array_equal(plan.partners(), sampler.fit(X, y).partner_indices_)
