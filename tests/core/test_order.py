"""Bursts, sorted streams and long tails."""

import numpy as np
import pytest

from streamsample import MixWarning, StreamSampler, acceptance_rates
from tests.streams import EVEN, METHODS, binary, distance, draws

pytestmark = pytest.mark.filterwarnings("error")
SORTED = {
    "common first": np.repeat([0, 1], [297_000, 3_000]),
    "rare first": np.repeat([1, 0], [3_000, 297_000]),
}


@pytest.mark.slow_except("3000-1000")
@pytest.mark.parametrize("batch", [None, 100, 10**6])
@pytest.mark.parametrize("desired", [EVEN, None])
@pytest.mark.parametrize(("gap", "burst"), [(50_000, 500), (20_000, 1_000), (3_000, 1_000)])
def test_rare_events_in_bursts_are_kept_and_matched(gap, burst, desired, batch):
    labels = binary(0, *[(0, gap), (1, burst)] * 6, (0, gap))
    uses = draws(StreamSampler(desired, seed=0), labels, batch)
    assert uses[labels == 1].mean() >= 0.95
    assert distance(labels, uses) < 0.01


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("order", SORTED)
def test_a_sorted_batch_comes_out_as_a_shuffled_one(order, method):
    labels = SORTED[order]
    uses = StreamSampler(method=method, seed=0).draw_many(labels)
    each = {"under": 3_000, "over": 297_000, "hybrid": 150_000}[method]
    assert np.bincount(labels, uses).tolist() == [each, each]
    by_tenth = uses[labels == 0].reshape(10, -1).sum(axis=1)
    assert by_tenth == pytest.approx(each / 10, rel=0.2)


@pytest.mark.slow_except("common first")
@pytest.mark.parametrize("order", SORTED)
def test_a_sorted_stream_gets_one_warning_whose_advice_works(order):
    labels = SORTED[order]
    with pytest.warns(MixWarning, match="being missed.*actual_dist") as caught:
        draws(StreamSampler(seed=0), labels)
    assert [warning.filename.endswith("streams.py") for warning in caught] == [True]
    uses = draws(StreamSampler(actual_dist={0: 99, 1: 1}, seed=0), labels)
    assert np.bincount(labels, uses) == pytest.approx(3_000, abs=20)


@pytest.mark.slow_except("2-1-1000000")
@pytest.mark.parametrize("batch", [None, 10**6])
@pytest.mark.parametrize("rate", [1, 0.1])
@pytest.mark.parametrize("exponent", [1.3, 2])
def test_the_hybrid_keeps_to_its_budget_with_a_long_tail(exponent, rate, batch):
    labels = np.random.default_rng(0).zipf(exponent, 300_000) % 9_000
    sampler = StreamSampler(method="hybrid", sampling_rate=rate, seed=0)
    assert draws(sampler, labels, batch).mean() == pytest.approx(rate, rel=0.1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("counts", "desired"),
    [([90_000, 10_000], {0: 85, 1: 15}), ([66_000, 34_000], EVEN), ([50_000, 50_000], EVEN)],
)
def test_a_sorted_batch_that_is_near_its_target_gets_the_quotas_of_a_table(counts, desired, method):
    labels = np.repeat([0, 1], counts)
    uses = StreamSampler(desired, method=method, seed=0).draw_many(labels)
    rates = acceptance_rates(dict(enumerate(counts)), desired, method)
    assert np.bincount(labels, uses) == pytest.approx(np.multiply(counts, [*rates.values()]), abs=1)


def test_a_batch_with_a_scarce_class_keeps_it_though_both_come_all_along():
    labels = binary(0, (0.05, 66_000), (0.95, 34_000))
    assert StreamSampler(seed=0).draw_many(labels)[labels == 1].all()


@pytest.mark.parametrize("method", METHODS)
def test_a_known_mix_balances_three_sorted_classes(method):
    labels = np.repeat([0, 1, 2], [1_000, 14_000, 85_000])
    sampler = StreamSampler(method=method, actual_dist={0: 1, 1: 14, 2: 85}, seed=0)
    assert distance(labels, draws(sampler, labels)) < 0.01


@pytest.mark.slow_except("50000-0.05-1000-None")
@pytest.mark.parametrize("desired", [{0: 1, 1: 1, 2: 1}, None])
@pytest.mark.parametrize(("gap", "share", "burst"), [(50_000, 0.05, 1_000), (100_000, 0.01, 500)])
def test_the_bursts_of_a_third_class_are_kept(gap, share, burst, desired):
    labels = np.tile(np.append(binary(0, (share, gap)), np.full(burst, 2)), 4)
    assert draws(StreamSampler(desired, seed=0), labels)[labels == 2].mean() >= 0.95


def test_a_burst_that_leaves_a_large_share_much_to_repay_is_no_cause_for_a_warning():
    labels = binary(0, *[(0, 50_000), (1, 1_000)] * 2, (0, 5_000))
    assert distance(labels, draws(StreamSampler({0: 3, 1: 1}, seed=0), labels), {0: 3, 1: 1}) < 0.01


def test_reviews_stay_few_with_many_classes_or_a_large_batch():
    many, large = StreamSampler(seed=0), StreamSampler(seed=0)
    draws(many, np.random.default_rng(0).integers(1_000, size=100_000))
    large.draw_many(binary(0, (0.1, 10**6)))
    assert max(many._controller.n_reviews, large._controller.n_reviews) < 70
