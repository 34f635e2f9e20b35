"""An alert rate over its horizon, and for each value of a feature."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import compose, linear_model

import streamsample as ss
from streamsample.online import goals, thresholded
from streamsample.online.goals import AlertRate
from tests import reviews
from tests.streams import blobs, train

LR = linear_model.LogisticRegression


def decided(goal, scores):
    return np.array([goal.decide(p, 1.0) for p in scores.tolist()])


def days_and_nights(n_days=20):
    """True probabilities, which are high for a tenth of each 3,000 events."""
    is_night = np.arange(n_days * 3_000) % 3_000 >= 2_700
    return np.random.default_rng(0).beta(np.where(is_night, 1.0, 0.1), 4)


@pytest.mark.slow
def test_a_wave_gets_the_alerts_that_quiet_times_have_saved():
    p = days_and_nights()
    long, tight = (decided(AlertRate(0.03, horizon), p) for horizon in (None, 1))
    best = np.sort(p)[-long.sum() :].sum()
    assert long.mean() == pytest.approx(0.03, rel=0.05)
    assert p[long].sum() > 0.97 * best > 1.1 * p[tight].sum()


@pytest.mark.parametrize("horizon", [3_000, 30_000])
def test_one_wave_may_spend_a_good_part_of_the_horizons_alerts(horizon):
    rng, goal = np.random.default_rng(0), AlertRate(0.03, horizon)
    decided(goal, rng.random(2 * horizon) / 2)
    wave = decided(goal, 0.5 + rng.random(horizon // 20) / 2)
    assert 0.3 < wave.sum() / (0.03 * horizon) < 1


@pytest.mark.slow
@given(
    st.lists(st.floats(0.01, 0.99), min_size=2, max_size=5),
    st.sampled_from([0.05, 0.3]),
    st.sampled_from([1, 600]),
)
def test_the_count_is_never_off_by_more_than_the_horizons_alerts(levels, rate, horizon):
    scores = np.concatenate([np.linspace(a, b, 300) for a, b in pairwise(levels)])
    ahead = np.cumsum(decided(AlertRate(rate, horizon), scores) - rate)
    assert np.abs(ahead).max() <= max(rate * horizon, 22)


def test_a_horizon_beyond_the_scores_that_are_kept_still_counts_in_full(monkeypatch):
    monkeypatch.setattr(goals, "MOST_SCORES", 500)
    goal = AlertRate(0.1, horizon=10_000)
    decided(goal, np.append(np.linspace(0.5, 1, 5_000), np.full(5_000, 0.1)))
    assert len(goal.recent) < 550
    assert max(goal.recent) > 0.9
    young = AlertRate(0.1, horizon=10**9)
    decided(young, np.linspace(0, 1, 400))
    assert len(young.recent) == 400


def test_a_young_budget_does_not_borrow_from_a_past_that_it_has_not_had():
    assert decided(AlertRate(0.03), np.linspace(0.1, 0.9, 1_000)).mean() < 0.06


def test_a_long_horizon_can_be_made_tight_in_the_middle_of_a_wave():
    model = train(ss.Thresholded(LR(), alert_rate=0.1, horizon=10**6), blobs(0, 500))
    for x, _ in blobs(1, 4_000) + blobs(2, 400, (0, 1)):
        model.predict_one(x)
    model.horizon = 1
    flagged = [model.predict_one(x) for x, _ in blobs(3, 1_000)]
    assert (np.mean(flagged), model.alert_rate) == (pytest.approx(0.1, rel=0.2), 0.1)


def test_frauds_that_open_the_stream_bring_no_flood():
    model, flagged = ss.Thresholded(LR(), alert_rate=0.03), []
    for x, y in blobs(0, 200, (0, 1)) + blobs(1, 2_000, (0.98, 0.02)):
        flagged.append(model.predict_one(x) == 1)
        model.learn_one(x, y)
    assert np.mean(flagged[200:400]) < 0.05
    assert np.mean(flagged) == pytest.approx(0.03, abs=0.01)


@pytest.mark.slow
def test_after_a_file_of_past_cases_the_budget_holds_before_and_after_the_labels_come(monkeypatch):
    monkeypatch.setattr(reviews, "MAX_AGE", 3_500)
    model = ss.Thresholded(ss.AutoSampler(LR(), seed=1), alert_rate=0.03)
    shared = reviews.warm(model, blobs(0, 1_000, (0.4, 0.6)), default_label=0)
    flagged = reviews.serve(shared, blobs(1, 10_500, (0.98, 0.02)), "frauds").flagged
    assert flagged[:3_500].mean() == pytest.approx(0.03, rel=0.15)
    assert flagged[3_500:7_000].mean() == pytest.approx(0.03, rel=1 / 3)


def by_region(**options):
    return ss.Thresholded(compose.Discard("region") | LR(), alert_rate=0.1, by="region", **options)


def test_each_value_gets_the_budget_and_so_do_the_events_without_one():
    model, flagged = train(by_region(), blobs(0, 500)), {"calm": [], "wild": [], None: []}
    for i, (x, _) in enumerate(blobs(1, 6_000)):
        region = ["calm", "calm", "wild", None][i % 4]
        x = {**x, "a": x["a"] + 3 * (region == "wild"), "region": region}
        flagged[region].append(model.predict_one(x))
    assert list(map(np.mean, flagged.values())) == pytest.approx([0.1] * 3, rel=0.1)
    assert model.thresholds["wild"] > 2 * model.thresholds["calm"]

    before = model.thresholds
    model.alert_rate = 0.101
    assert model.thresholds == pytest.approx(before, rel=0.1)
    model.miss_cost = 4
    assert (model.by, model.thresholds, model.threshold) == (None, {}, 0.2)


@pytest.mark.parametrize("call", [lambda m, x: m.predict_one(x), lambda m, x: m.learn_one(x, 0)])
def test_one_value_too_many_is_refused_and_changes_nothing(call):
    model = by_region()
    for region in range(thresholded.MOST_BUDGETS):
        call(model, {"a": 1.0, "region": region})
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="by='region' may have 256 values, and 'new'"):
        call(model, {"a": 1.0, "region": "new"})
    assert pickle.dumps(model) == before
    call(model, {"a": 1.0, "region": 3})


def test_a_feature_that_never_comes_is_named():
    model = by_region()
    with pytest.warns(UserWarning, match="No event has had the feature 'region'"):
        for x, _ in blobs(0, 1_100):
            model.predict_one(x)
