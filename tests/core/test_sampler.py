import asyncio
import copy
import itertools
import math
import pickle
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from streamsample import ShortfallWarning, StreamSampler
from tests.streams import EVEN, METHODS, binary, distance, draws


@pytest.mark.slow_except("1000000")
@pytest.mark.parametrize("batch", [None, 10**6])
def test_kept_events_are_a_fair_sample(batch):
    labels = (np.arange(400_000) % 100 == 0).astype(int)
    p_values = []
    for seed in range(3):
        uses = draws(StreamSampler(EVEN, seed=seed), labels, batch)
        kept = np.flatnonzero((uses == 1) & (labels == 0))
        since_rare = np.bincount((kept % 100 - 1) // 11)
        p_values.append(stats.chisquare(since_rare).pvalue)
        gaps = np.diff(kept)
        assert gaps.std() / gaps.mean() == pytest.approx(1, abs=0.15)  # as for tosses of a coin
    assert np.median(p_values) > 0.01


def test_alternating_classes_are_nearly_all_kept():
    assert draws(StreamSampler(EVEN, seed=0), np.arange(10_000) % 2).mean() > 0.98


def test_feedback_holds_the_uses_to_what_the_rates_promise():
    def miss(seed, feedback):
        sampler = StreamSampler(actual_dist={0: 9, 1: 1}, seed=seed, feedback=feedback)
        return abs(draws(sampler, [0] * 18_000).sum() - 2_000)

    misses = [np.mean([miss(seed, feedback) for seed in range(8)]) for feedback in (True, False)]
    assert misses[0] < misses[1] / 4


@pytest.mark.parametrize("batch", [None, 10**6])
def test_repeats_are_right_up_to_the_cap_and_the_shortfall_shows(batch):
    known = {"method": "over", "actual_dist": {0: 2_000, 1: 1}}
    assert draws(StreamSampler(**known), [1] * 500, batch).mean() == pytest.approx(2_000, abs=1)
    sampler = StreamSampler(**known, max_repeats=900)
    with pytest.warns(ShortfallWarning, match="class 1") as caught:
        assert set(draws(sampler, [1] * 2_000, batch)) == {900}
    assert len(caught) == 1
    assert sampler.shortfall == {1: 2_000 * 1_100}
    assert "2,200,000 short" in repr(sampler)


def test_equal_labels_are_one_class():
    sampler = StreamSampler({False: 1, True: 1})
    for label in (True, 1, 1.0, np.int64(1), np.True_):
        sampler.draw(label)
    sampler.draw_many([True, 1, 1.0])
    assert sampler.seen == {1: 8}


def test_shares_are_normalised():
    labels = binary(0, (0.1, 2_000))
    a, b = (StreamSampler(mix, method="hybrid", seed=0) for mix in (EVEN, {0: 50, 1: 50}))
    assert (draws(a, labels) == draws(b, labels)).all()


@pytest.mark.parametrize(
    ("label", "message"),
    [
        (2, r"label 2 \(int\) is not in desired_dist \{0, 1\}"),
        ("1", r"label '1' \(str\) is not in desired_dist \{0, 1\}; did you mean 1\?"),
        (None, r"label None .* \{0, 1\}"),
        (math.nan, r"label nan .* \{0, 1\}"),
        (pd.NA, r"label <NA> .* \{0, 1\}"),
        ([1], "not hashable"),
    ],
)
def test_a_bad_label_is_named_and_changes_nothing(label, message):
    sampler = StreamSampler(EVEN, seed=0)
    sampler.draw_many([0, 0, 1])
    before = pickle.dumps(sampler)
    for attempt in (lambda: sampler.draw(label), lambda: sampler.draw_many([0] * 500 + [label])):
        with pytest.raises((ValueError, TypeError), match=message):
            attempt()
        assert pickle.dumps(sampler) == before


@pytest.mark.parametrize("labels", [[0, None], np.array([0, np.nan]), pl.Series([0, None])])
def test_a_missing_label_is_no_class(labels):
    with pytest.raises(ValueError, match="missing"):
        StreamSampler().draw_many(labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"desired_dist": {0: -1, 1: 2}}, "share of class 0"),
        ({"desired_dist": {0: math.nan, 1: 1}}, "share of class 0"),
        ({"desired_dist": {0: 0, 1: 0}}, "at least one class"),
        ({"desired_dist": {}}, "at least one class"),
        ({"desired_dist": [0.5, 0.5]}, "must map each class"),
        ({"desired_dist": EVEN, "multiplier": 2}, "not both"),
        ({"desired_dist": EVEN, "actual_dist": {0: 1}}, "class 1 has a desired share"),
        ({"multiplier": 0.5}, "multiplier"),
        ({"memory": 0}, "memory"),
        ({"max_repeats": 1.5}, "max_repeats"),
        ({"method": "smote"}, "method"),
        ({"method": "hybrid", "sampling_rate": 0}, "sampling_rate"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        StreamSampler(**options)


def test_ids_are_not_taken_for_classes():
    sampler = StreamSampler()
    with pytest.raises(ValueError, match="10,000 classes"):
        sampler.draw_many(np.arange(20_000))
    assert not sampler.seen
    with pytest.raises(ValueError, match="an id"):
        draws(sampler, np.arange(20_000))
    assert len(sampler.seen) == 10_000


@pytest.mark.parametrize(
    "container", [list, iter, np.array, pd.Series, pd.Categorical, pl.Series, pa.array]
)
def test_draw_many_takes_any_sequence(container):
    labels = np.where(binary(0, (0.1, 5_000)), "fraud", "ok").tolist()
    sampler = StreamSampler(seed=0)
    assert len(sampler.draw_many(container([]))) == 0
    uses = sampler.draw_many(container(labels))
    assert sampler.seen["fraud"] == labels.count("fraud") == uses[np.equal(labels, "fraud")].sum()


def test_resample_is_lazy_and_agrees_with_draw():
    labels = binary(0, (0.1, 1_000)).tolist()
    expected = np.arange(1_000).repeat(draws(StreamSampler(method="hybrid", seed=0), labels))

    endless = enumerate(itertools.cycle(labels))
    pairs = StreamSampler(method="hybrid", seed=0).resample(endless)
    assert [x for x, _ in itertools.islice(pairs, len(expected))] == expected.tolist()

    async def collect():
        async def events():
            for i, label in enumerate(labels):
                yield {"id": i, "y": label}

        sampler = StreamSampler(method="hybrid", seed=0)
        return [event["id"] async for event in sampler.resample(events(), lambda e: e["y"])]

    assert asyncio.run(collect()) == expected.tolist()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))])
def test_a_copy_resumes_with_the_same_decisions(method, duplicate):
    sampler, labels = StreamSampler(method=method, seed=0), binary(0, (0.05, 3_000))
    draws(sampler, labels)
    twin = duplicate(sampler)
    for batch in (None, 3_000):
        assert (draws(sampler, labels, batch) == draws(twin, labels, batch)).all()


@pytest.mark.parametrize("method", METHODS)
def test_a_new_target_holds_from_the_next_event(method):
    sampler, labels = StreamSampler(EVEN, method=method, seed=0), binary(0, (0.1, 10_000))
    draws(sampler, labels)
    sampler.retarget({0: 4, 1: 1})
    assert distance(labels, draws(sampler, labels), {0: 4, 1: 1}) < 0.01
    with pytest.raises(ValueError):
        sampler.retarget({0: -1})
    assert sampler.shares == {0: 0.8, 1: 0.2}


@pytest.mark.parametrize("seed", [0, 1])
def test_the_coins_are_not_those_that_made_the_labels(seed):
    rng = random.Random(seed)
    numbers = [rng.random() for _ in range(2_000)]
    sampler = StreamSampler(actual_dist={0: 2, 1: 1}, seed=seed, feedback=False)
    uses = draws(sampler, [0] * 2_000)
    for lag in range(4):
        assert abs(np.corrcoef(numbers[lag:], uses[: 2_000 - lag])[0, 1]) < 0.1


@pytest.mark.parametrize("method", METHODS)
def test_weighing_by_the_rate_gives_back_the_stream_even_while_it_changes(method):
    sampler, weights = StreamSampler(EVEN, method=method, seed=0), np.zeros(2)
    draws(sampler, binary(0, (0.01, 40_000)))
    labels = binary(1, (0.2, 10_000))
    for y in labels.tolist():
        if uses := sampler.draw(y):
            weights[y] += uses / sampler.rate(y)
    assert weights == pytest.approx(np.bincount(labels), rel=0.1)


def test_results_cannot_be_changed_from_outside():
    sampler = StreamSampler()
    sampler.draw(0)
    sampler.seen[0] = 99
    assert sampler.seen == {0: 1}
    with pytest.raises(AttributeError):
        sampler.pivot = 1


@pytest.mark.parametrize("memory", [5, 16, None])
def test_state_stays_small_and_finite_past_a_billion_events(memory):
    sampler, labels = StreamSampler(memory=memory, seed=0), binary(0, (0.3, 50_000))
    draws(sampler, labels)
    size = len(pickle.dumps(sampler))
    controller = sampler._controller
    for _ in range(100):  # a block is only counted, so it may stand for any number of events
        controller.draw_block(
            {controller.tallies[0]: 35 * 10**6, controller.tallies[1]: 15 * 10**6}
        )
    assert distance(labels, draws(sampler, labels)) < 0.01
    assert sampler.seen.total() > 5 * 10**9
    assert len(pickle.dumps(sampler)) < size + 100


@pytest.mark.filterwarnings("ignore::streamsample.MixWarning")
@given(
    st.sampled_from(METHODS),
    st.sampled_from([{}, {"multiplier": 3}, {"desired_dist": {0: 1e-6, 1: 1, 2: 0, 3: 5}}]),
    st.sampled_from([{}, {"memory": 5}, {"memory": None}, {"memory": None, "feedback": False}]),
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from([1, 30, 900, 12_000])), max_size=8),
)
def test_any_runs_of_classes_keep_the_books_straight(method, target, options, runs):
    sampler, total = StreamSampler(method=method, seed=0, **target, **options), 0
    for label, length in runs:
        uses = sampler.draw_many(np.full(length, label))
        total += uses.sum()
        assert 0 <= uses.min() <= uses.max() <= (1 if method == "under" else 10_000)
        assert method != "over" or not sampler.shares[label] or uses.min() >= 1
        assert all(map(math.isfinite, sampler.rates.values()))
    assert sampler.kept.total() == total
    assert repr(sampler).startswith("StreamSampler")


def test_importing_the_package_loads_no_heavy_library():
    heavy = "{'sklearn', 'pandas', 'scipy', 'confluent_kafka', 'matplotlib'}"
    code = f"import sys, streamsample; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_resampling_dicts_without_a_label_function_names_the_cause():
    with pytest.raises(TypeError, match="give a function as label"):
        next(StreamSampler().resample([{"y": 1}]))


@pytest.mark.parametrize("second", ["Fraud", " fraud", "FRAUD "])
def test_a_second_spelling_of_a_label_is_refused_and_changes_nothing(second):
    sampler = StreamSampler(seed=1)
    with pytest.raises(ValueError, match=f"'fraud' and '{second}'"):
        sampler.draw_many(["ok", "fraud", second] * 50)
    sampler.draw_many(["ok", "fraud"])
    for each in (sampler, pickle.loads(pickle.dumps(sampler))):
        with pytest.raises(ValueError, match=f"'fraud' and '{second}'"):
            each.draw(second)
        assert each.seen == {"ok": 1, "fraud": 1}


def test_two_spellings_are_two_classes_if_desired_dist_names_both():
    sampler = StreamSampler({"a": 1, "A": 1}, seed=1)
    sampler.draw_many(["a", "A"])
    assert sampler.seen == {"a": 1, "A": 1}
