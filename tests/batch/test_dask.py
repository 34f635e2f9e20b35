from collections import Counter
from decimal import Decimal
from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.neighbors import NearestNeighbors

from streamsample.batch import (
    SMOTE,
    RandomOverSampler,
    RandomUnderSampler,
    ResamplingWarning,
    TomekLinks,
)
from streamsample.batch.dask import pieces

KINDS = [RandomUnderSampler, RandomOverSampler, SMOTE]


@pytest.fixture(autouse=True)
def one_thread_and_small_partitions(monkeypatch):
    monkeypatch.setattr(pieces, "SMALL_PARTITION", 1)
    with dask.config.set(scheduler="synchronous"):
        yield


def table(labels):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, len(labels)))
    return pd.DataFrame({"a": a, "b": b, "id": np.arange(len(labels)), "label": labels})


def cut(frame, ends):
    """A Dask DataFrame whose partitions end at these rows, and at the last."""
    parts = [frame.iloc[start:end] for start, end in pairwise([0, *ends, len(frame)])]
    return dd.from_map(lambda part: part, parts, meta=frame.iloc[:0], enforce_metadata=False)


def resampled(sampler, lazy):
    X, y, ids = sampler.fit_resample(lazy[["a", "b"]], lazy["label"], ids=lazy["id"])
    return X.assign(id=ids, label=y)


SORTED = table([0] * 180 + [1] * 20)
ENDS = [0, 30, 60, 60, 90, 120, 150, 185]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.filterwarnings("ignore::streamsample.batch.ResamplingWarning")
@settings(max_examples=12)
@given(
    labels=st.lists(st.sampled_from("aaaabbc"), min_size=5, max_size=60),
    ends=st.lists(st.integers(0, 60), max_size=5).map(sorted),
    by_class=st.booleans(),
    multiplier=st.none() | st.floats(1, 4),
)
def test_counts_are_those_in_memory_however_the_rows_are_cut(
    kind, labels, ends, by_class, multiplier
):
    assume(len(set(labels)) > 1)
    frame = table(sorted(labels) if by_class else labels)
    sampler = kind(multiplier=multiplier, random_state=0)
    eager = clone(sampler)
    _, expected = eager.fit_resample(frame[["a", "b"]], frame["label"])
    lazy = resampled(sampler, cut(frame, ends))
    result = lazy.compute()
    assert Counter(result["label"]) == Counter(expected)
    sources = frame.iloc[result["id"]]
    if kind is not RandomUnderSampler:
        sources = sources.reset_index(drop=True)
        assert lazy.divisions[-1] == len(expected) - 1
    assert result.index.tolist() == sources.index.tolist()
    assert result["label"].tolist() == sources["label"].tolist()
    originals = result["id"][result["a"] == sources["a"]]
    if kind is RandomUnderSampler:
        assert originals.is_unique and originals.is_monotonic_increasing
    else:
        assert set(originals) == set(frame["id"])
    assert kind is SMOTE or len(originals) == len(result)
    for name in ("class_weight_", "sampling_strategy_", "n_features_in_"):
        assert getattr(sampler, name) == getattr(eager, name)


@pytest.mark.parametrize(
    ("sampler", "counts"),
    [
        (RandomUnderSampler(desired_dist={0: 0, 1: 1}), {1: 20}),
        (RandomUnderSampler(sampling_strategy=0.25, replacement=True), {0: 80, 1: 20}),
        (RandomOverSampler(sampling_strategy=lambda y: {1: len(y)}), {0: 180, 1: 200}),
        (SMOTE(desired_dist={0: 1, 1: 2}), {0: 180, 1: 360}),
        (SMOTE(multiplier=1), {0: 180, 1: 20}),
    ],
)
def test_every_way_to_give_an_amount_works_on_a_dask_frame(sampler, counts):
    assert Counter(resampled(sampler, cut(SORTED, ENDS))["label"].compute()) == counts


def test_small_partitions_are_kept_as_often_as_large_ones():
    census = pieces.Census([pieces.PartitionCounts({0: rows}) for rows in (1, 2, 97)], {0: 100})
    rng = np.random.default_rng(0)
    kept = [[own[0] for own in pieces._share(census, {0: 30}, rng)] for _ in range(2000)]
    assert np.mean(kept, axis=0) == pytest.approx([0.3, 0.6, 29.1], abs=0.04)


def test_equal_partitions_draw_different_rows():
    result = resampled(RandomUnderSampler(random_state=0), cut(table([0, 0, 0, 1] * 40), [80]))
    first, second = (set(part["id"].compute() % 80) for part in result.partitions)
    assert first != second


@pytest.mark.slow
@pytest.mark.parametrize("kind", [RandomOverSampler, SMOTE])
def test_a_rare_partition_is_spread_out_and_even_holds_across_partitions(kind):
    result = resampled(kind(even=True, multiplier=8.4, random_state=0), cut(SORTED, ENDS))
    assert result.map_partitions(len).compute().max() <= 2 * 35
    assert set(result.query("label == 1")["id"].compute().value_counts()) == {8, 9}


def test_smotes_neighbours_come_from_the_whole_class():
    frame = table(([0] * 36 + [1]) * 8)  # one rare row in each partition
    result = resampled(SMOTE(2, random_state=0), cut(frame, range(37, 296, 37))).compute()
    rare, new = frame.query("label == 1"), result.iloc[len(frame) :]
    points = rare[["a", "b"]].to_numpy()
    nearest = NearestNeighbors(n_neighbors=2).fit(points).kneighbors(return_distance=False)
    sources = rare.index.get_indexer(new["id"])
    steps = (new[["a", "b"]].to_numpy() - points[sources])[:, None]
    along = steps / (points[nearest[sources]] - points[sources, None])
    on_segment = (
        np.isclose(along[..., 0], along[..., 1]) & (along[..., 0] > 0) & (along[..., 0] < 1)
    )
    assert on_segment.any(axis=1).all() and on_segment.any(axis=0).all()


@pytest.mark.parametrize("kind", KINDS)
def test_columns_keep_their_names_and_dtypes(kind):
    frame = pd.DataFrame(
        {
            0: np.arange(40, dtype=np.uint8),
            "big": 2**53 + 1 + np.arange(40),
            "gaps": pd.array([1, None] * 20, "Int64"),
            "text": pd.array(["x", "y"] * 20, "string"),
            "price": [Decimal(n) for n in range(40)],
            "when": pd.date_range("2020", periods=40, tz="UTC"),
            "code": [10, 20] * 20,
        },
    ).set_axis([7] * 40)
    labels = pd.Series(
        pd.Categorical(["ok"] * 28 + ["bad"] * 12, ["unseen", "ok", "bad"]), frame.index
    )
    sampler = kind(categorical_features=["code"]) if kind is SMOTE else kind()
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = cut(frame, [15, 33]), cut(labels, [15, 33])
    X, y, nothing = sampler.fit_resample(*lazy, sample_weight=None)
    rows, labels_out = dask.compute(X, y)
    assert list(rows.columns) == list(frame.columns) and nothing is None
    assert list(X.dtypes) == list(rows.dtypes) == list(frame.dtypes)
    assert (labels_out.dtype, labels_out.name) == (labels.dtype, None)
    assert set(rows["big"]) <= set(frame["big"]) and set(rows["code"]) == {10, 20}


def test_smote_joins_categories_that_differ_by_partition():
    lazy = cut(SORTED.assign(kind=SORTED["id"] // 5), ENDS).astype({"kind": "category"})
    X, _ = SMOTE(random_state=0).fit_resample(lazy[["a", "kind"]], lazy["label"])
    new = X.partitions[-1].compute()["kind"]
    assert new.dtype == "category" and set(new) == {36, 37, 38, 39}


@pytest.mark.parametrize("kind", KINDS)
def test_one_pass_counts_and_one_more_gives_x_and_y(kind):
    reads = []

    def read(start):
        reads.append(start)
        return SORTED.iloc[start : start + 50]

    lazy = dd.from_map(read, range(0, 200, 50), meta=SORTED.iloc[:0])
    result = resampled(kind(), lazy)
    assert sorted(reads) == [0, 50, 100, 150]
    result.compute()
    assert set(Counter(reads).values()) == {2}


@pytest.mark.slow_except("as read")
@pytest.mark.parametrize(
    "prepare",
    [
        lambda lazy: lazy,
        lambda lazy: lazy[lazy["id"] % 7 > 0],
        lambda lazy: lazy.shuffle("id", ignore_index=True),
        lambda lazy: lazy.sort_values("a"),
        lambda lazy: lazy.assign(key=lazy["a"]).set_index("key"),
        lambda lazy: lazy.repartition(partition_size="2kB"),
    ],
    ids=["as read", "filtered", "shuffled", "sorted", "indexed", "cut by size"],
)
def test_rows_from_parquet_stay_whole_after_a_filter_a_shuffle_or_a_sort(prepare, tmp_path):
    cut(SORTED.assign(unused=0.5), ENDS).to_parquet(tmp_path, write_index=False)
    result = resampled(RandomOverSampler(), prepare(dd.read_parquet(tmp_path))).compute()
    assert result["label"].mean() == 0.5
    assert (result.to_numpy() == SORTED.iloc[result["id"]].to_numpy()).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "move",
    [
        lambda lazy: lazy.shuffle("id"),
        lambda lazy: lazy.assign(key=lazy["id"] % 9).set_index("key"),
        lambda lazy: lazy.merge(lazy[["id"]].repartition(npartitions=3), on="id", broadcast=False),
    ],
    ids=["shuffled", "indexed with ties", "merged"],
)
def test_x_and_y_computed_apart_match_after_rows_move(move):
    frame = table([0, 0, 0, 1] * 50)

    def computed():
        lazy = move(cut(frame, range(25, 200, 25)))
        X, y = RandomUnderSampler(random_state=0).fit_resample(lazy[["id"]], lazy["label"])
        return X.compute()["id"].tolist(), y.compute().tolist()

    with dask.config.set(scheduler="threads", num_workers=4):
        ids, labels = computed()
    assert labels == frame["label"][ids].tolist()
    assert (ids, labels) == computed()


@pytest.mark.parametrize("kind", KINDS)
def test_rows_that_changed_their_order_since_the_count_are_refused(kind, tmp_path):
    path = tmp_path / "rows.parquet"
    SORTED.to_parquet(path)
    result = resampled(kind(), dd.read_parquet(path))
    SORTED.iloc[::-1].to_parquet(path)
    with pytest.raises(RuntimeError, match="another order"):
        result.compute()


def test_counting_reads_only_the_labels():
    asked = []

    def read(start, columns=None):
        asked.append(columns)
        return SORTED.iloc[start : start + 100][columns or list(SORTED)]

    resampled(SMOTE(), dd.from_map(read, [0, 100], meta=SORTED.iloc[:0]))
    assert asked == [["label"]] * 2


@pytest.mark.slow
def test_the_seed_decides_the_result_and_the_scheduler_does_not():
    from distributed import Client, LocalCluster  # slow to import

    def results(seed):
        return dask.compute(
            *(resampled(kind(random_state=seed), cut(SORTED, ENDS)) for kind in KINDS)
        )

    expected = results(0)
    assert not any(map(pd.DataFrame.equals, results(1), expected, strict=True))
    with dask.config.set(scheduler="threads"):
        assert all(map(pd.DataFrame.equals, results(0), expected, strict=True))
    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **loopback)
    with cluster, Client(cluster) as client, dask.config.set(scheduler=client):
        assert all(map(pd.DataFrame.equals, results(0), expected, strict=True))


@pytest.mark.slow_except("RandomUnderSampler")
@pytest.mark.parametrize("kind", KINDS)
def test_without_a_seed_a_lazy_result_still_computes_the_same_each_time(kind):
    sampler = kind()
    result = resampled(sampler, cut(SORTED, ENDS))
    first = result.compute()
    sampler.set_params(**{"replacement" if kind is RandomUnderSampler else "even": True})
    assert result.compute().equals(first)
    last = result.partitions[-1].compute()
    assert len(last) and last.equals(first.tail(len(last)))


@pytest.mark.parametrize("kind", KINDS)
def test_data_that_changed_since_the_count_is_refused(kind, tmp_path):
    path = tmp_path / "rows.parquet"
    SORTED.to_parquet(path)
    result = resampled(kind(), dd.read_parquet(path))
    SORTED.iloc[1:].to_parquet(path)
    with pytest.raises(RuntimeError, match=r"\{0: 180, 1: 20\}, and now has \{0: 179, 1: 20\}"):
        result.compute()


def test_series_whose_rows_do_not_match_are_refused():
    X, _ = RandomOverSampler().fit_resample(cut(SORTED, [50]), cut(SORTED, [60])["label"])
    with pytest.raises(ValueError, match="different indexes"):
        X.compute()


def test_smote_warns_of_a_small_class_and_refuses_a_large_one(monkeypatch):
    with pytest.warns(ResamplingWarning, match="class 1 has 20 rows"):
        resampled(SMOTE(20), cut(SORTED, ENDS))
    monkeypatch.setattr(pieces, "MAX_CLASS_VALUES", 39)
    with pytest.raises(ValueError, match="class 1 in memory, but its 20 rows of 2 columns"):
        resampled(SMOTE(), cut(SORTED, ENDS))


LAZY = cut(SORTED, ENDS)


@pytest.mark.parametrize(
    ("sampler", "X", "y", "message"),
    [
        (TomekLinks(), LAZY, LAZY["label"], "TomekLinks needs all rows in memory"),
        (SMOTE(), LAZY["a"], LAZY["label"], "to_frame"),
        (SMOTE(), LAZY, SORTED["label"], "y must be a Dask Series"),
        (SMOTE(), LAZY, cut(SORTED, [5])["label"], "9 partitions, but y has 2"),
        (SMOTE(), LAZY, LAZY["label"] * 0, "two classes"),
        (SMOTE(), LAZY, LAZY["a"], "continuous"),
        (SMOTE(), LAZY, LAZY["label"].where(LAZY["id"] != 33), "partition 2: .* missing .* row 3"),
        (SMOTE(), LAZY[LAZY["id"] < 0], LAZY["label"][LAZY["id"] < 0], "0 rows"),
        (SMOTE(0), LAZY, LAZY["label"], "k_neighbors"),
        (SMOTE(categorical_features=["c"]), LAZY, LAZY["label"], "categorical_features has 'c'"),
        (SMOTE(desired_dist={0: 1, "1": 1}), LAZY, LAZY["label"], "did you mean 1"),
        (RandomOverSampler(desired_dist={0: 1, 1: 1e9}), LAZY, LAZY["label"], "new partitions"),
        (RandomUnderSampler(sampling_strategy={0: 0, 1: 0}), LAZY, LAZY["label"], "no rows"),
    ],
)
def test_bad_input_is_named_at_once(sampler, X, y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sampler.fit_resample(X, y)
    assert not hasattr(sampler, "sampling_strategy_")


def test_fit_gives_the_correction_but_no_row_positions():
    sampler = RandomUnderSampler().fit(SORTED, SORTED["label"]).fit(LAZY, LAZY["label"])
    assert sampler.correct_proba([[0.5, 0.5]]) == pytest.approx(np.array([[0.9, 0.1]]))
    with pytest.raises(AttributeError, match="row_id"):
        _ = sampler.sample_indices_
