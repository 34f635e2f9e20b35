import asyncio
import gc
import warnings
import weakref
from collections import Counter
from itertools import chain, count, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamsample as ss
from tests.streams import METHODS, binary, mixed

each_method = pytest.mark.parametrize("method", METHODS)


def cut(labels, size, desired=None, buffer_size=1_000, n_batches=None, **options):
    sampler = ss.StreamSampler(desired, seed=1, **options)
    events = enumerate(labels.tolist())
    return list(
        sampler.batches(events, size, n_batches=n_batches, buffer_size=buffer_size)
    ), sampler


def ids(batches, label):
    return [i for i, y in chain.from_iterable(batches) if y == label]


@pytest.mark.slow
@given(
    st.sampled_from(METHODS),
    st.integers(1, 70),
    st.lists(st.integers(1, 9), min_size=2, max_size=4),
    st.integers(0, 99),
)
def test_each_batch_is_within_a_row_of_the_mix(method, size, weights, seed):
    classes = np.arange(len(weights))
    rarities = 0.3**classes / (0.3**classes).sum()
    labels = np.append(classes, mixed(seed, rarities, 4_000))
    batches, sampler = cut(labels, size, dict(enumerate(weights)), method=method)
    rows = np.array([np.bincount([y for _, y in b], minlength=len(classes)) for b in batches])
    assert (rows.sum(axis=1) == size).all()
    is_early = np.array([max(batch)[0] < len(classes) - 1 for batch in batches])
    assert (abs(rows - size * np.array(weights) / sum(weights))[~is_early] < 1).all()
    assert [sampler.kept[y] for y in classes] == rows.sum(axis=0).tolist()
    assert sampler.seen.total() == len(labels)


@pytest.mark.slow_except("under")
@each_method
def test_a_share_of_under_a_row_is_met_on_average(method):
    batches, _ = cut(binary(0, (0.02, 40_000)), 8, {0: 19, 1: 1}, method=method)
    assert len(ids(batches, 1)) / (8 * len(batches)) == pytest.approx(0.05, rel=0.06)


@pytest.mark.parametrize("phases", [[(0.01, 50_000)], [(0, 20_000), (1, 500)] * 3])
def test_under_sampling_uses_each_rare_event_and_none_twice(phases):
    labels = binary(0, *phases)
    batches, _ = cut(labels, 32)
    assert labels.sum() - 16 < len(ids(batches, 1))
    assert max(Counter(chain.from_iterable(batches)).values()) == 1


@pytest.mark.slow
def test_the_common_events_are_a_fair_sample_though_few_can_wait():
    labels = np.tile(np.append(np.zeros(5_000, int), np.ones(16, int)), 40)
    batches, _ = cut(labels, 32, buffer_size=50)
    assert np.mean(np.array(ids(batches, 0)) % 5_016) == pytest.approx(2_500, rel=0.1)


@pytest.mark.parametrize("phases", [[(0.01, 20_000)], [(0.05, 5_000), (0.95, 5_000)]])
def test_over_sampling_uses_every_event_and_many_distinct_rare_ones(phases):
    labels = binary(0, *phases)
    batches, _ = cut(labels, 64, method="over")
    assert len(set(chain.from_iterable(batches))) > len(labels) - 64
    assert len(batches) < 1.02 * len(labels) / 32
    assert all(len(set(batch)) == 64 for batch in batches[len(batches) // 4 :])


def test_a_few_rare_events_are_repeated_evenly():
    batches, _ = cut(np.append(np.ones(3, int), np.zeros(500, int)), 64, method="over")
    assert {n for b in batches for n in Counter(ids([b], 1)).values()} == {10, 11}


@pytest.mark.parametrize("rate", [0.1, 3])
def test_the_hybrid_keeps_to_its_budget(rate):
    batches, _ = cut(binary(0, (0.02, 20_000)), 50, method="hybrid", sampling_rate=rate)
    assert 50 * len(batches) == pytest.approx(20_000 * rate, rel=0.01, abs=50)


@pytest.mark.parametrize("method", ["under", "over"])
def test_a_multiplier_multiplies_the_odds(method):
    labels = binary(0, (0.02, 50_000))
    batches, _ = cut(labels, 100, method=method, multiplier=5)
    assert len(ids(batches, 1)) / len(ids(batches, 0)) == pytest.approx(5 / 49, rel=0.1)


@each_method
def test_batches_are_shuffled_and_repeatable(method):
    batches, _ = cut(binary(0, (0.1, 10_000)), 10, method=method)
    assert np.mean([[y for _, y in b] for b in batches], axis=0) == pytest.approx(0.5, abs=0.12)
    assert batches == cut(binary(0, (0.1, 10_000)), 10, method=method)[0]


@each_method
def test_no_batch_has_one_class_or_a_typo_and_a_class_without_a_share_is_left_out(method):
    labels = binary(0, (0, 3_000), (0.05, 10_000))
    labels[[5_000, 9_000]] = 2
    for desired in (None, {0: 1, 1: 1, 2: 0}):
        batches, _ = cut(labels, 20, desired, method=method)
        assert {tuple(np.bincount([y for _, y in b])) for b in batches} == {(10, 10)}


def test_a_class_that_has_gone_does_not_stop_the_batches():
    labels = np.append(mixed(0, [0.6, 0.3, 0.1], 2_000), mixed(0, [0.7, 0.3], 30_000))
    batches, _ = cut(labels, 30)
    assert max(ids(batches, 1)) > 31_000


@pytest.mark.slow_except("under")
@each_method
def test_an_endless_stream_is_read_lazily_in_bounded_memory(method):
    class Event:
        def __init__(self, y):
            self.y = y
            alive.add(self)

    alive = weakref.WeakSet()
    events = (Event(i % 50 == 0) for i in count())
    batches = ss.StreamSampler(method=method, seed=1).batches(
        events, 20, lambda e: e.y, buffer_size=50
    )
    assert sum(1 for _ in islice(batches, 200)) == 200
    gc.collect()
    assert len(alive) <= 2 * 2 * 50 + 20


@pytest.mark.parametrize("n_batches", [None, 5, 500])
def test_async_in_gives_the_same_batches_async_out(n_batches):
    labels = binary(0, (0.1, 2_000))

    async def events():
        for event in enumerate(labels.tolist()):
            yield event

    async def collect():
        sampler = ss.StreamSampler(method="over", seed=1)
        return [batch async for batch in sampler.batches(events(), 16, n_batches=n_batches)]

    assert asyncio.run(collect()) == cut(labels, 16, method="over", n_batches=n_batches)[0]


@pytest.mark.parametrize(
    "bad", [{"size": 0}, {"size": 2.5}, {"size": 4, "buffer_size": 0}, {"size": 4, "n_batches": 0}]
)
def test_a_bad_size_is_refused_at_once(bad):
    with pytest.raises((TypeError, ValueError), match=f"{list(bad)[-1]} must be"):
        ss.StreamSampler().batches([], **bad)


@pytest.mark.parametrize(("label", "message"), [(None, "no .* pair"), ("y", "must be a function")])
def test_events_whose_label_cannot_be_found_are_named(label, message):
    with pytest.raises(TypeError, match=message):
        list(ss.StreamSampler().batches([{"y": 1}], 4, label))


def test_events_that_are_too_few_for_one_batch_get_a_warning():
    labels = (np.arange(1_200) % 20 == 0).astype(int)
    with pytest.warns(ss.MixWarning, match="before they gave a batch of 128.*1: 60, 0: 1140"):
        assert cut(labels, 128)[0] == []


@given(st.sampled_from(METHODS), st.integers(1, 40), st.integers(1, 99), st.booleans())
def test_n_batches_are_the_usual_ones_cut_short_or_filled_up(method, n_batches, n_rare, are_named):
    labels = np.random.default_rng(n_rare).permutation([1] * n_rare + [0] * 400)
    desired = {0: 1, 1: 1} if are_named else None
    batches, sampler = cut(labels, 20, desired, method=method, n_batches=n_batches)
    assert [Counter(y for _, y in batch) for batch in batches] == [{0: 10, 1: 10}] * n_batches
    assert sampler.kept == {0: 10 * n_batches, 1: 10 * n_batches}
    with warnings.catch_warnings(action="ignore", category=ss.MixWarning):
        usual, _ = cut(labels, 20, desired, method=method)
    assert batches[: len(usual)] == usual[:n_batches]


@each_method
def test_n_batches_end_an_endless_stream(method):
    events = ((i, i % 50 == 0) for i in count())
    assert len(list(ss.StreamSampler(method=method, seed=1).batches(events, 8, n_batches=7))) == 7


@each_method
def test_a_typo_has_no_part_in_filling_up_n_batches(method):
    labels = np.append(binary(0, (0.1, 500)), 2)
    assert ids(cut(labels, 20, method=method, n_batches=100)[0], 2) == []


@each_method
@pytest.mark.parametrize("desired", [None, {0: 1, 1: 1}])
def test_n_batches_of_a_shard_with_one_class_raise(method, desired):
    with pytest.raises(ValueError, match=r"3 batches need two classes, .* had only \{0\}"):
        cut(np.zeros(500, int), 20, desired, method=method, n_batches=3)
