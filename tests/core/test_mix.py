"""The mix that comes out, with default settings, event by event and in batches."""

import numpy as np
import pytest

from streamsample import StreamSampler, acceptance_rates
from tests.streams import EVEN, METHODS, binary, distance, draws

pytestmark = [
    pytest.mark.parametrize("method", METHODS),
    pytest.mark.filterwarnings("ignore::streamsample.ShortfallWarning"),
]
ZIPF = 1 / np.arange(1, 31) / (1 / np.arange(1, 31)).sum()


def of(shares, n):
    return lambda seed: np.random.default_rng(seed).choice(len(shares), n, p=shares)


def phases(*parts):
    return lambda seed: binary(seed, *parts)


def gradual(shares):
    return lambda seed: (np.random.default_rng(seed).random(len(shares)) < shares).astype(int)


# The stream, the first scored event, the target, and the largest mean distance. What the longer
# limits allow for is the end of a short or bursty stream, whose last events nothing can match.
STREAMS = {
    "1%": (phases((0.01, 20_000)), 0, EVEN, 0.01),
    "0.17%": (phases((0.0017, 285_000)), 0, EVEN, 0.003),
    "1% then 10%": (phases((0.01, 50_000), (0.1, 50_000)), 55_000, EVEN, 0.002),
    "5% then 95%": (phases((0.05, 50_000), (0.95, 50_000)), 55_000, EVEN, 0.002),
    "10% then 1%": (phases((0.1, 50_000), (0.01, 50_000)), 55_000, EVEN, 0.012),
    "alternating": (lambda seed: np.arange(10_000) % 2, 0, EVEN, 0.001),
    "balanced": (phases((0.5, 10_000)), 0, EVEN, 0.003),
    "rare to 80%": (phases((0.02, 30_000)), 0, {0: 0.2, 1: 0.8}, 0.003),
    "common to 10%": (phases((0.3, 10_000)), 0, {0: 0.9, 1: 0.1}, 0.001),
    "three classes": (of([0.01, 0.09, 0.9], 30_000), 0, {0: 0.2, 1: 0.3, 2: 0.5}, 0.003),
    "thirty classes": (of(ZIPF, 50_000), 0, None, 0.01),
    "rising": (gradual(np.linspace(0.01, 0.3, 50_000)), 0, EVEN, 0.001),
    "waves": (gradual(0.06 + 0.05 * np.sin(np.arange(50_000) / 2000)), 0, EVEN, 0.001),
    "bursts": (phases(*[(0.005, 2_000), (0.3, 300), (0.005, 2_000)] * 10), 0, EVEN, 0.008),
    "two classes in bursts": (
        lambda seed: np.tile(np.repeat([0, 1, 0, 2], [2_000, 50, 2_000, 100]), 25),
        0,
        None,
        0.015,
    ),
    "only bursts": (phases(*[(0, 2_500), (1, 100), (0, 2_500)] * 10), 0, EVEN, 0.015),
}


@pytest.mark.slow_except("alternating", "three classes", "common to 10%")
@pytest.mark.parametrize("batch", [None, 700, 10**6])
@pytest.mark.parametrize("name", STREAMS)
def test_the_mix_is_met(name, batch, method):
    stream, start, desired, limit = STREAMS[name]
    distances = []
    for seed in range(3):
        labels = stream(seed)
        uses = draws(StreamSampler(desired, method=method, seed=seed), labels, batch)
        distances.append(distance(labels[start:], uses[start:], desired))
    assert np.mean(distances) <= limit


@pytest.mark.parametrize("batch", [None, 7, 700, 10**6])
def test_counters_and_bounds_match_the_decisions(batch, method):
    labels = binary(0, (0.03, 20_000))
    sampler = StreamSampler(EVEN, method=method, seed=0)
    uses = draws(sampler, labels, batch)
    assert uses.dtype.kind == "i"
    assert [sampler.seen[0], sampler.seen[1]] == np.bincount(labels).tolist()
    assert [sampler.kept[0], sampler.kept[1]] == np.bincount(labels, uses).tolist()
    if method == "under":
        assert uses.max() == 1 and (uses[labels == 1] == 1).all()
    elif method == "over":
        assert uses.min() == 1
    else:
        assert uses.mean() == pytest.approx(1, abs=0.05)


@pytest.mark.slow_except("1000000")
@pytest.mark.parametrize("batch", [None, 10**6])
def test_a_multiplier_divides_each_imbalance_ratio_and_stops_at_balance(batch, method):
    labels = of([0.8, 0.19, 0.01], 100_000)(0)
    sampler = StreamSampler(multiplier=5, method=method, seed=0)
    seen, used = np.bincount(labels), np.bincount(labels, draws(sampler, labels, batch))
    assert used[0] / used[2] == pytest.approx(seen[0] / seen[2] / 5, rel=0.05)
    assert used[0] / used[1] == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize("batch", [None, 10**6])
def test_a_known_mix_fixes_the_rates_from_the_start(batch, method):
    sampler = StreamSampler(EVEN, actual_dist={0: 9, 1: 1}, method=method, seed=0)
    rates = dict(sampler.rates)
    assert rates[1] / rates[0] == pytest.approx(9)
    labels = binary(0, (0.1, 20_000))
    assert distance(labels, draws(sampler, labels, batch)) < 0.02
    assert sampler.rates == pytest.approx(rates)


@pytest.mark.parametrize("batch", [None, 10**6])
def test_a_class_with_share_zero_is_never_used(batch, method):
    labels = of([0.7, 0.1, 0.2], 20_000)(0)
    uses = draws(StreamSampler({0: 1, 1: 1, 2: 0}, method=method, seed=0), labels, batch)
    assert not uses[labels == 2].any()
    assert distance(labels, uses, {0: 1, 1: 1, 2: 0}) < 0.02


@pytest.mark.slow_except("under")
def test_feedback_repays_what_counts_that_never_forget_leave_owing(method):
    labels = binary(0, *[(share, 2_000) for share in np.linspace(0.05, 0.065, 60)])
    with_, without = (
        distance(
            labels, draws(StreamSampler(method=method, seed=0, memory=None, feedback=f), labels)
        )
        for f in (True, False)
    )
    assert with_ < 0.015 < without


@pytest.mark.parametrize("batch", [None, 700, 10**6])
def test_the_rates_after_a_batch_are_those_of_the_counts(batch, method):
    labels = of([0.8, 0.15, 0.05], 30_000)(0)
    sampler = StreamSampler(method=method, seed=0, feedback=False)
    draws(sampler, labels, batch)
    assert sampler.recent == pytest.approx({0: 0.8, 1: 0.15, 2: 0.05}, rel=0.15)
    assert sampler.rates == pytest.approx(acceptance_rates(sampler.recent, sampler.shares, method))
    assert sampler.pivot == (0 if method == "over" else 2)


def test_the_counts_forget_an_old_mix(method):
    sampler = StreamSampler(method=method, seed=0)
    draws(sampler, binary(0, (0.3, 30_000), (0.05, 30_000)))
    assert sampler.recent[1] == pytest.approx(0.05, rel=0.2)


@pytest.mark.slow_except("hybrid")
@pytest.mark.filterwarnings("ignore::streamsample.MixWarning")  # the first flip does miss the mix
def test_the_debts_of_one_flip_do_not_skew_the_next(method):
    labels = binary(0, *[(0.05, 30_000), (0.95, 30_000)] * 3)
    uses = draws(StreamSampler(EVEN, method=method, seed=0), labels)
    settled = np.arange(len(labels)) % 30_000 > 2_500
    for flip in range(1, 6):
        events = settled & (np.arange(len(labels)) // 30_000 == flip)
        assert distance(labels[events], uses[events]) < 0.02
