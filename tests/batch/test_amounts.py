import imblearn.over_sampling
import imblearn.under_sampling
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from streamsample.batch import (
    SMOTE,
    EvolutionaryUnderSampler,
    NearMiss,
    RandomOverSampler,
    RandomUnderSampler,
)
from tests.batch.tables import COMBINED, EXACT, counts_of, make_table, seeded

pytestmark = pytest.mark.usefixtures("two_threads")

PEERS = {
    RandomUnderSampler: imblearn.under_sampling.RandomUnderSampler,
    RandomOverSampler: imblearn.over_sampling.RandomOverSampler,
    SMOTE: imblearn.over_sampling.SMOTE,
}


def counts_after(sampler, *counts, **parameters):
    return counts_of(seeded(sampler, **parameters).fit_resample(*make_table(*counts))[1])


def drops_rows(sampler):
    return sampler in (RandomUnderSampler, NearMiss, EvolutionaryUnderSampler)


@pytest.mark.parametrize("sampler", EXACT)
def test_shares_of_three_classes_are_met_to_the_row(sampler):
    after = counts_after(sampler, 100, 60, 20, desired_dist={0: 0.2, 1: 0.3, 2: 0.5})
    assert after == ({0: 8, 1: 12, 2: 20} if drops_rows(sampler) else {0: 100, 1: 150, 2: 250})


@pytest.mark.parametrize("sampler", EXACT)
def test_the_multiplier_is_the_papers_and_stops_at_balance(sampler):
    fewer = drops_rows(sampler)
    assert counts_after(sampler, 200, 20, multiplier=2.5) == (
        {0: 80, 1: 20} if fewer else {0: 200, 1: 50}
    )
    assert counts_after(sampler, 200, 20, multiplier=99) == dict.fromkeys(
        (0, 1), 20 if fewer else 200
    )


@pytest.mark.parametrize("sampler", COMBINED)
@pytest.mark.parametrize("gap", [0.2, 1.0])
def test_combined_methods_meet_shares_after_cleaning(sampler, gap):
    X, y = make_table(300, 40, gap=gap)
    for amount, ratio in [({"multiplier": 3}, 0.4), ({"desired_dist": {0: 1, 1: 2}}, 2)]:
        after = counts_of(seeded(sampler, **amount).fit_resample(X, y)[1])
        assert after[0] < 300 and abs(after[1] - ratio * after[0]) <= 0.5


def test_a_ratio_that_floating_point_just_misses_is_met_to_the_row():
    assert counts_after(RandomOverSampler, 100, 28, sampling_strategy=0.29) == {0: 100, 1: 29}


@pytest.mark.parametrize("sampler", EXACT)
@pytest.mark.parametrize(
    "amount",
    [
        {"sampling_strategy": 0.25},
        {"sampling_strategy": {1: 10}},
        {"multiplier": 1},
        {"desired_dist": {0: 80, 1: 20}},
    ],
)
def test_a_target_that_is_already_met_changes_nothing(sampler, amount):
    X, y = make_table(40, 10)
    X_new, y_new = sampler(**amount).fit_resample(X, y)
    assert np.array_equal(X_new, X) and np.array_equal(y_new, y)
    assert not np.shares_memory(X_new, X)


@pytest.mark.parametrize("sampler", PEERS)
def test_sorted_input_gives_the_same_counts(sampler):
    X, y = make_table(90, 30, 11)
    resample = sampler(desired_dist={0: 3, 1: 2, 2: 2}).fit_resample
    assert counts_of(resample(X, np.sort(y))[1]) == counts_of(resample(X, y)[1])


@pytest.mark.slow
@pytest.mark.parametrize("sampler", PEERS)
@given(counts=st.lists(st.integers(6, 40), min_size=2, max_size=4), data=st.data())
def test_counts_match_imbalanced_learn(sampler, counts, data):
    under = drops_rows(sampler)
    names = ["auto", "all", "not minority", "not majority", "majority" if under else "minority"]
    wanted = {1: counts[1] + data.draw(st.integers(0, 5)) * (-1 if under else 1)}
    # Ratios in 64ths are exact in floating point, where the peer truncates 56.99999 to 56.
    ratios = st.integers(1, 64).map(lambda part: part / 64)
    strategy = data.draw(st.sampled_from([*names, wanted, lambda y: wanted]) | ratios)
    X, y = make_table(*counts)
    peer, ours = PEERS[sampler](sampling_strategy=strategy), sampler(sampling_strategy=strategy)
    try:
        expected = counts_of(peer.fit_resample(X, y)[1])
    except ValueError:
        assume(False)
    assert counts_of(ours.fit_resample(X, y)[1]) == expected
    assert ours.sampling_strategy_ == peer.sampling_strategy_


@pytest.mark.parametrize(
    ("sampler", "amount", "message"),
    [
        (SMOTE, {"desired_dist": {0: 1, "1": 1}}, r"'1' \(str\).*did you mean 1"),
        (SMOTE, {"desired_dist": {0: 1}}, "label 1 .* not in desired_dist"),
        (SMOTE, {"desired_dist": {0: 1, 1: -1}}, "share of class 1"),
        (SMOTE, {"desired_dist": {0: 1, 1: 1e12}}, "class 1 from 10 rows .* past the limit"),
        (SMOTE, {"desired_dist": {0: 1, 1: 1e300}}, "past the limit"),
        (SMOTE, {"multiplier": 0.5}, "multiplier must be"),
        (SMOTE, {"multiplier": 2, "sampling_strategy": 0.5}, "not two"),
        (SMOTE, {"multiplier": 2, "desired_dist": {0: 1, 1: 1}}, "not both"),
        (SMOTE, {"sampling_strategy": "majority"}, "must be one of"),
        (SMOTE, {"sampling_strategy": 1.5}, "at most 1"),
        (SMOTE, {"sampling_strategy": 0.1}, "class 1 has 10 rows and class 0 has 40"),
        (SMOTE, {"sampling_strategy": {7: 50}}, "label 7"),
        (SMOTE, {"sampling_strategy": {1: 0.5}}, "shares as desired_dist"),
        (RandomOverSampler, {"sampling_strategy": {0: 5}}, "class 0 from 40 rows to 5"),
        (RandomUnderSampler, {"sampling_strategy": {1: 11}}, "class 1 from 10 rows to 11"),
        (RandomUnderSampler, {"sampling_strategy": 0.1}, "cannot lower the ratio"),
    ],
)
def test_a_bad_amount_is_named(sampler, amount, message):
    with pytest.raises(ValueError, match=message):
        counts_after(sampler, 40, 10, **amount)
