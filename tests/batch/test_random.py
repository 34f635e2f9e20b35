from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from streamsample.batch import RandomOverSampler, RandomUnderSampler
from streamsample.batch.draws import apportion, subset
from tests.batch.tables import RANDOM, counts_of, make_table


@pytest.mark.parametrize("replacement", [False, True])
def test_under_sampling_keeps_time_order(replacement):
    _, y = make_table(300, 100)
    times, y_new = RandomUnderSampler(replacement=replacement, random_state=0).fit_resample(
        np.arange(400), y
    )
    assert np.array_equal(y[times], y_new) and counts_of(y_new) == {0: 100, 1: 100}
    assert np.diff(times).min() == (0 if replacement else 1)


def test_all_subsets_are_equally_likely():
    rng, among = np.random.default_rng(0), np.array([1, 1, 0, 1, 1, 1], bool)
    for count in (2, 3):
        drawn = Counter(subset(rng, among, count).tobytes() for _ in range(2000))
        assert len(drawn) == 10 and chisquare(list(drawn.values())).pvalue > 0.001


@pytest.mark.parametrize("count", [0, 1, 500, 3000, 5999, 6000])
def test_large_subsets_are_exact_and_even(count):
    rng, among = np.random.default_rng(0), np.arange(9000) % 3 > 0
    masks = np.array([subset(rng, among, count) for _ in range(40)])
    assert (masks.sum(axis=1) == count).all() and not masks[:, ~among].any()
    assert np.allclose(
        masks[:, among].reshape(40, 10, -1).mean(axis=(0, 2)), count / 6000, atol=0.015
    )


def test_apportioning_is_exact_and_unbiased():
    rng, weights = np.random.default_rng(0), np.array([0.1, 0, 0.6, 0.3])
    parts = np.array([apportion(rng, weights, 7) for _ in range(2000)])
    assert (parts.sum(axis=1) == 7).all() and (abs(parts - 7 * weights) < 1).all()
    assert np.allclose(parts.mean(axis=0), 7 * weights, atol=0.04)


@pytest.mark.parametrize("majority", [2000, 10_000])
def test_over_sampling_draws_uniformly_or_in_turns(majority):
    X, y = make_table(majority, 300)
    uniform, even = (
        np.bincount(RandomOverSampler(even=even, random_state=0).fit(X, y).sample_indices_)[y == 1]
        - 1
        for even in (False, True)
    )
    assert 0.001 < chisquare(uniform).pvalue < 0.999
    assert np.ptp(even) == 1


@pytest.mark.parametrize("sampler", RANDOM)
@pytest.mark.parametrize(
    "X",
    [
        [f"text {row}" for row in range(12)],
        [{"id": row} for row in range(12)],
        [[0] * row for row in range(12)],
        np.arange(72).reshape(12, 2, 3),
        np.array([(row, np.inf) for row in range(12)], "i8,f4"),
        np.ma.masked_less(np.arange(24.0).reshape(12, 2), 9),
    ],
    ids=["texts", "dicts", "ragged", "3-D", "records", "masked"],
)
def test_rows_of_anything_are_selected(sampler, X):
    fitted = sampler(random_state=0)
    X_new, _ = fitted.fit_resample(X, [0, 0, 0, 1] * 3)
    assert type(X_new) is type(X)
    assert list(map(str, X_new)) == [str(X[row]) for row in fitted.sample_indices_]
