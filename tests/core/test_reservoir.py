"""A reservoir is bounded, has the desired mix, and its weights stand for the stream."""

import pickle
from collections import Counter
from functools import reduce

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamsample import Reservoir, StreamSampler
from tests.streams import binary, mixed

TABLES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}

phases = st.lists(
    st.tuples(st.sampled_from([0.0, 0.02, 0.3, 0.9]), st.integers(1, 500)), min_size=1, max_size=3
)
batches = st.sampled_from([None, 97, 10_000])


def fill(reservoir, labels, batch=None, first=0):
    """Each event is its own number."""
    numbers = np.arange(len(labels)) + first
    if batch is None:
        for number, label in zip(numbers.tolist(), np.asarray(labels).tolist(), strict=True):
            reservoir.add(number, label)
        return reservoir
    for start in range(0, len(labels), batch):
        reservoir.add_many(numbers[start : start + batch], labels[start : start + batch])
    return reservoir


def sums(numbers, labels, weights, n):
    """The weight of each class in each third of the stream."""
    return np.bincount(3 * labels + 3 * np.asarray(numbers) // n, weights, minlength=6)


def assert_unbiased(estimates, truth):
    error = np.std(estimates, axis=0) / np.sqrt(len(estimates))
    # A part that is too light to be drawn in any run shows no spread.
    assert np.all(np.abs(np.mean(estimates, axis=0) - truth) <= 5 * error + 0.003 * truth.sum())


@pytest.mark.slow
@settings(max_examples=12)
@given(
    phases, st.integers(8, 60), batches, st.sampled_from([None, 150]), st.sampled_from([None, 3])
)
def test_the_weights_are_unbiased(phases, size, batch, half_life, multiplier):
    labels = binary(0, *phases)
    n = len(labels)
    faded = 0.5 ** (np.arange(n)[::-1] / (half_life or np.inf))
    options = {"half_life": half_life, "multiplier": multiplier}
    samples = (fill(Reservoir(size, seed=s, **options), labels, batch).sample() for s in range(40))
    assert_unbiased([sums(*sample, n) for sample in samples], sums(range(n), labels, faded, n))


@pytest.mark.slow
@settings(max_examples=8)
@given(phases, st.integers(8, 60), st.integers(2, 5), st.sampled_from([None, 150]))
def test_a_merge_stands_for_all_parts_even_if_they_have_one_seed(phases, size, n_parts, half_life):
    labels = binary(0, *phases)
    n = len(labels)
    parts = [part for part in np.array_split(np.arange(n), n_parts) if len(part)]
    faded = np.concatenate([0.5 ** ((p[-1] - p) / (half_life or np.inf)) for p in parts])
    estimates = []
    for seed in range(40):
        reservoirs = [
            fill(Reservoir(size, seed=seed, half_life=half_life), labels[part], 200, part[0])
            for part in parts
        ]
        sample = reduce(Reservoir.merge, reservoirs).sample()
        assert len(set(sample[0])) == len(sample[0]) == min(size, n)
        estimates.append(sums(*sample, n))
    assert_unbiased(estimates, sums(range(n), labels, faded, n))


@given(st.lists(st.integers(0, 9), max_size=40), st.integers(1, 30), st.integers(1, 40), batches)
def test_the_sample_fills_its_size_with_events_of_the_stream(pattern, repeats, size, batch):
    labels = np.repeat(np.array(pattern, int), repeats)
    X, y, weights = fill(Reservoir(size, seed=1, half_life=None), labels, batch).sample()
    assert len(X) == len(y) == len(weights) == min(size, len(labels))
    assert list(X) == sorted(set(X)) and labels[list(X)].tolist() == y.tolist()


@pytest.mark.parametrize("batch", [None, 1_000])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [280, 280, 40]),
        ({"desired_dist": {0: 3, 1: 1, 2: 1}}, [420, 140, 40]),
        ({"desired_dist": {0: 1, 1: 0, 2: 1}}, [560, 0, 40]),
        ({"multiplier": 2}, [498, 100, 2]),
    ],
)
def test_room_that_a_rare_class_cannot_fill_goes_to_the_others(options, expected, batch):
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [18_160, 1_800, 40]))
    _, y, _ = fill(Reservoir(600, seed=1, half_life=None, **options), labels, batch).sample()
    assert np.bincount(y) == pytest.approx(expected, abs=15 if "multiplier" in options else 0)


def test_the_weighted_sample_covers_the_same_time_for_each_class():
    labels = binary(0, (0.02, 300_000))
    X, y, weights = fill(Reservoir(2_000, seed=1, half_life=20_000), labels, 5_000).sample()
    for label in (0, 1):
        age = np.average(len(labels) - X[y == label], weights=weights[y == label])
        assert age == pytest.approx(20_000 / np.log(2), rel=0.1)


@pytest.mark.parametrize("rare", [0.001, 0.1])
def test_the_default_half_life_remembers_as_many_rare_events_however_rare(rare):
    labels = binary(0, (rare, int(1_500 / rare)))
    _, y, weights = fill(Reservoir(400, seed=1), labels, 50_000).sample()
    assert weights[y == 1].sum() == pytest.approx(80 / np.log(2), rel=0.15)


def test_a_class_that_is_long_gone_gives_up_its_room():
    labels = np.concatenate([mixed(0, [0.4, 0.3, 0.3], 2_000), binary(0, (0.5, 20_000))])
    _, y, _ = fill(Reservoir(300, seed=1, half_life=500), labels, 1_000).sample()
    assert Counter(y.tolist()) == {0: 150, 1: 150}


def test_an_event_may_stand_for_several():
    reservoir = Reservoir(100, seed=1, half_life=None)
    for number in range(6_000):
        reservoir.add(number % 3, "a", w=[0, 1, 4][number % 3])
    X, _, weights = reservoir.sample()
    assert weights.sum() == pytest.approx(10_000, rel=0.15)
    assert Counter(X)[0] == 0 and Counter(X)[2] == pytest.approx(80, abs=10)


def test_memory_stops_growing():
    reservoir = Reservoir(200, seed=1)
    sizes = [len(pickle.dumps(fill(reservoir, binary(n, (0.1, n))))) for n in (2_000, 60_000)]
    assert sizes[1] < 2 * sizes[0]


def test_neither_asking_nor_pickling_changes_what_comes_later():
    labels = binary(0, (0.1, 1_500))
    left_alone, asked = (fill(Reservoir(50, seed=1), labels) for _ in range(2))
    asked.sample()
    asked = pickle.loads(pickle.dumps(asked))
    for ours, theirs in zip(*(fill(r, labels).sample() for r in (left_alone, asked)), strict=True):
        assert list(ours) == list(theirs)


def test_a_caller_may_use_its_dict_again():
    reservoir, x = Reservoir(10), {}
    for x["n"] in range(2):
        reservoir.add(x, 0)
    reservoir.add_many([x], [0])
    x.clear()
    reservoir.sample()[0][0].clear()
    assert reservoir.sample()[0] == [{"n": 0}, {"n": 1}, {"n": 1}]


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_tables_come_back_as_they_came_with_the_rows_that_an_array_gives(table):
    labels = np.where(binary(0, (0.1, 3_000)), "fraud", "ok")
    reservoir = Reservoir(100, seed=1)
    for start in range(0, 3_000, 1_000):
        numbers = range(start, start + 1_000)
        part = table({"n": list(numbers), "text": list(map(str, numbers))})
        reservoir.add_many(part, table({"y": labels[start : start + 1_000].tolist()})["y"])
    X, y, _ = reservoir.sample()
    expected, expected_y, _ = fill(Reservoir(100, seed=1), labels, 1_000).sample()
    assert type(X) is type(part) and np.asarray(X["n"]).tolist() == expected.tolist()
    assert y.tolist() == expected_y.tolist()
    reservoir.add({"n": -1, "text": ""}, "new")
    assert all(row.keys() == {"n", "text"} for row in reservoir.sample()[0])


@pytest.mark.parametrize("n_classes", [2, 12])
@pytest.mark.parametrize(
    "series",
    [
        pd.Series,
        lambda texts: pd.Series(texts, dtype="category"),
        lambda texts: pd.Series(texts, dtype=object),
        pl.Series,
        lambda texts: pl.Series(texts, dtype=pl.Categorical),
        lambda texts: pa.chunked_array([texts]),
        lambda texts: pa.chunked_array([texts]).dictionary_encode(),
    ],
)
def test_a_long_series_of_text_labels_is_read_as_a_list_is(series, n_classes):
    texts = [f"class {code}" for code in mixed(0, [1 / n_classes] * n_classes, 12_000)]
    reservoir = Reservoir(100, seed=1)
    reservoir.add_many(np.arange(12_000), series(texts))
    X, y, _ = reservoir.sample()
    assert y.tolist() == [texts[number] for number in X]
    with pytest.raises(ValueError, match="missing value"):
        reservoir.add_many(np.arange(12_001), series([*texts, None]))


def test_arrow_tables_may_differ_in_how_they_store_a_type_and_keep_no_unused_text():
    reservoir = Reservoir(20, seed=1)
    for number, text in enumerate([pa.string(), pa.large_string()] * 3):
        ids = pa.array([f"{number} {i}" for i in range(100 * number + 1)], text)
        table = pa.table({"text": ids, "coded": ids.dictionary_encode()})
        reservoir.add_many(table, [0] * len(ids))
    X = reservoir.sample()[0]
    assert X["text"].to_pylist() == X["coded"].to_pylist()
    assert len(X["coded"].combine_chunks().dictionary) == 20


def test_streams_whose_default_half_lives_differ_are_merged_by_their_events():
    parts = [fill(Reservoir(1_000, seed=1), binary(0, (p, 50_000)), 5_000) for p in (0.001, 0.2)]
    _, y, weights = Reservoir.merge(*parts).sample()
    assert np.average(y, weights=weights) == pytest.approx(0.1, rel=0.1)


def test_a_merge_does_not_count_the_events_of_a_class_that_is_left_out():
    streams = np.repeat([0, 2], [100, 900]), np.ones(1_000, int)
    parts = [fill(Reservoir(100_000, {0: 1, 1: 1, 2: 0}), labels) for labels in streams]
    _, y, weights = Reservoir.merge(*parts).sample()
    assert np.bincount(y, weights) == pytest.approx([100, 1_000])


def test_a_record_batch_keeps_its_columns_types():
    reservoir = Reservoir(10)
    reservoir.add_many(pa.record_batch({"id": [2**60 + 1], "amount": [0.5]}), [0])
    assert reservoir.sample()[0].to_pylist() == [{"id": 2**60 + 1, "amount": 0.5}]


def test_pandas_categories_stay_categories_when_they_differ():
    reservoir = Reservoir(10)
    for text in "ab":
        reservoir.add_many(pd.DataFrame({"c": pd.Categorical([text])}), [0])
    assert reservoir.sample()[0]["c"].cat.categories.tolist() == ["a", "b"]


def test_labels_of_several_types_are_kept_apart():
    assert fill(Reservoir(9), np.array([1, "1"], object)).sample()[1].tolist() == [1, "1"]


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda r: r.add({}, None), "missing value"),
        (lambda r: r.add({}, 2), "not in desired_dist"),
        (lambda r: r.add({}, 0, w=-1), "w must be"),
        (lambda r: r.add_many(pl.DataFrame({"a": [1, 2]}), [0, 2]), "not in desired_dist"),
        (lambda r: r.add_many(pl.DataFrame({"a": [1, 2]}), [0]), "2 rows, but y has 1"),
        (lambda r: r.add_many(pl.DataFrame({"b": [1]}), [0]), "same columns"),
        (lambda r: r.add_many(pl.DataFrame({"a": ["x"]}), [0]), "'a' is String"),
        (lambda r: r.add_many(pl.LazyFrame({"a": [1]}), [0]), "lazy"),
        (lambda r: r.add_many(np.ones((1, 1)), [0]), "has been a polars table"),
        (lambda r: r.merge(r), "itself"),
        (lambda r: r.merge(Reservoir(6, {0: 1, 1: 1})), "options differ"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(act, message):
    reservoir = Reservoir(5, {0: 1, 1: 1}, seed=1)
    reservoir.add_many(pl.DataFrame({"a": [1, 2]}), [0, 1])
    before = pickle.dumps(reservoir)
    with pytest.raises((TypeError, ValueError), match=message):
        act(reservoir)
    assert pickle.dumps(reservoir) == before


@given(
    st.sampled_from(["under", "over", "hybrid"]),
    st.sampled_from([0.002, 0.2]),
    st.sampled_from([20, 300, 6_000]),
)
@settings(max_examples=12)
def test_the_weights_of_draw_many_add_up_to_each_classs_events(method, rare, batch):
    labels = binary(0, (rare, 6_000))
    sampler, plain = (StreamSampler(method=method, seed=1) for _ in range(2))
    parts = np.split(labels, len(labels) // batch)
    uses, weights = np.hstack([sampler.draw_many(part, return_weights=True) for part in parts])
    assert uses.tolist() == np.hstack([plain.draw_many(part) for part in parts]).tolist()
    for label in (0, 1):
        last_use = np.flatnonzero((uses > 0) & (labels == label))[-1]
        until_then = labels[: (last_use // batch + 1) * batch]
        assert (uses * weights)[labels == label].sum() == pytest.approx(sum(until_then == label))


def test_the_weights_of_draw_many_follow_a_change_within_the_batch():
    labels = binary(0, (0.02, 50_000), (0.3, 50_000))
    uses, weights = StreamSampler(seed=1).draw_many(labels, return_weights=True)
    assert (uses * weights)[:50_000].sum() == pytest.approx(50_000, rel=0.05)
