"""The bounds on the error of the mix that the manual states, in events."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsample import StreamSampler
from tests.streams import METHODS, draws, mixed

pytestmark = pytest.mark.filterwarnings("ignore::streamsample.MixWarning")

seeds = st.integers(0, 10**6)
three_shares = st.lists(st.floats(0.1, 1), min_size=3, max_size=3).map(np.array)
runs = st.lists(
    st.tuples(st.integers(0, 2), st.sampled_from([1, 3, 20, 150, 700])), min_size=1, max_size=12
)


def histories(labels, shares, batch=None, **options):
    """After each event: each class's events and uses so far."""
    uses = draws(StreamSampler(dict(enumerate(shares.tolist())), **options), labels, batch)
    one_hot = np.eye(len(shares))[labels]
    return one_hot.cumsum(axis=0), (one_hot * uses[:, None]).cumsum(axis=0), uses


def in_runs(runs):
    return np.repeat(*np.transpose(runs))


@given(runs, three_shares, seeds)
def test_in_any_order_no_class_is_kept_far_beyond_its_quota(runs, shares, seed):
    labels = in_runs(runs)
    seen, kept, _ = histories(labels, shares, memory=None, seed=seed)
    quotas = (seen / shares).min(axis=1, keepdims=True) * shares
    assert (kept - quotas).max() <= 6 * math.log2(len(labels) / 0.001) + 6


@given(runs, three_shares, seeds)
def test_in_any_order_no_class_is_repeated_far_beyond_its_quota(runs, shares, seed):
    labels = in_runs(runs)
    seen, kept, uses = histories(labels, shares, method="over", memory=None, seed=seed)
    quotas = (seen / shares).max(axis=1, keepdims=True) * shares
    leads = (kept - quotas)[np.arange(len(labels)), labels]
    assert leads[uses > 1].max(initial=0) <= 7


@pytest.mark.slow_except("hybrid")
@pytest.mark.parametrize("method", METHODS)
@given(three_shares, st.floats(2, 50), st.floats(0, 1), seeds)
def test_on_a_steady_stream_every_class_stays_near_its_quota(method, shares, spread, third, seed):
    n = 4_000
    shares = shares / shares.sum()
    loads = np.array([1, 2 + (spread - 2) * third, spread]) ** (-1 if method == "over" else 1)
    loads /= loads @ shares
    seen, kept, _ = histories(mixed(seed, loads * shares, n), shares, method=method, seed=seed)
    if method == "hybrid":
        level, steps = seen.sum(axis=1), 1 / loads
    else:  # class 0 is the pivot
        level, steps = seen[:, 0] / shares[0], np.maximum(loads[0] / loads, shares / shares[0])
    errors = np.abs(kept - np.outer(level, shares)) / np.maximum(steps, 1)
    assert errors.max() <= 3 * math.log2(n)


@given(st.permutations(range(12)), st.sampled_from([30, 500, 3_000]), st.booleans(), seeds)
def test_in_any_order_a_batch_keeps_what_a_table_would(order, n_rare, is_named, seed):
    rare, common = np.ones(n_rare, int), np.zeros(60_000, int)
    some_mixed = np.random.default_rng(seed).permutation(np.append(rare, common[:1_000]))
    pieces = [*np.array_split(rare, 3), some_mixed, *np.array_split(common, 8)]
    labels = np.concatenate([pieces[place] for place in order])
    uses = StreamSampler({0: 1, 1: 1} if is_named else None, seed=seed).draw_many(labels)
    assert np.bincount(labels, uses).tolist() == pytest.approx([2 * n_rare] * 2, abs=1)
