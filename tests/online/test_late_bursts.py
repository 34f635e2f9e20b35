"""A burst whose labels come late is over by then, and must not be predicted again."""

import numpy as np
import pytest
from river import linear_model, preprocessing

import streamsample as ss
from streamsample.evaluate import compare
from streamsample.online.labelling import LagMeter
from streamsample.service import Join
from tests.streams import blobs, train

LR = linear_model.LogisticRegression
DAY = 300
MODELS = {
    "plain": lambda: ss.Calibrated(LR(), seed=1),
    "under": lambda: ss.Calibrated(ss.RandomUnderSampler(LR(), seed=1)),
    "auto": lambda: ss.AutoSampler(LR(), seed=1),
    "stack": lambda: ss.Stacked({"auto": ss.AutoSampler(LR(), seed=1)}),
    "behind a scaler": lambda: ss.Thresholded(
        preprocessing.StandardScaler() | ss.AutoSampler(LR(), seed=1)
    ),
}


def days(*phases, gap=1.0):
    """Phases of (rate, days)."""
    parts = (blobs(seed, n * DAY, (1 - p, p), gap) for seed, (p, n) in enumerate(phases))
    return [event for part in parts for event in part]


def daily_means(model, events, delay):
    predicted = []
    for i, (x, _) in enumerate(events):
        predicted.append(model.predict_proba_one(x).get(1, 0.0))
        if i >= delay:
            model.learn_one(*events[i - delay])
    return np.reshape(predicted, (-1, DAY)).mean(axis=1)


BURST = days((0.02, 20), (0.6, 1), (0.02, 4))


@pytest.mark.slow_except("under")
@pytest.mark.parametrize("name", MODELS)
def test_a_burst_is_not_predicted_again_when_its_labels_come(name):
    assert daily_means(MODELS[name](), BURST, 2 * DAY)[21:].max() < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("timing", [{"delay": 2 * DAY}, {"join": Join(2 * DAY, default_label=0)}])
def test_a_burst_is_not_predicted_again_where_only_the_service_or_compare_knows_the_lag(timing):
    model = preprocessing.StandardScaler() | ss.AutoSampler(LR(), seed=1)
    events = [{**x, "y": y if "delay" in timing else y or None} for x, y in BURST]
    scores = compare({"m": model}, events, **timing).to_frame()["m score"].to_numpy()
    assert scores.reshape(-1, DAY).mean(axis=1)[21:].max() < 0.05


@pytest.mark.slow
def test_the_balanced_decision_goes_on_flagging_when_the_bursts_labels_come():
    table = compare({"m": ss.AutoSampler(LR(), seed=1)}, BURST, delay=2 * DAY, join=Join())
    flagged = table.to_frame()["m decision"].fillna(0).to_numpy(float).reshape(-1, DAY).mean(axis=1)
    assert flagged[22:].min() > flagged[15:20].mean() / 4


def test_a_wave_that_shows_in_the_features_is_predicted_as_it_happens():
    events = days((0.02, 20), (0.6, 1), gap=4)
    assert daily_means(MODELS["under"](), events, 2 * DAY)[20] > 0.4


@pytest.mark.slow
def test_a_change_that_lasts_is_followed_a_lag_and_a_half_after_its_labels():
    means = daily_means(MODELS["under"](), days((0.02, 20), (0.2, 9), gap=0.5), 2 * DAY)
    assert means[27:] == pytest.approx(0.2, rel=0.3)


def test_with_prompt_labels_a_change_is_followed_at_once_whatever_else_is_predicted():
    events = days((0.02, 10), (0.3, 2), gap=0.5)
    model = MODELS["under"]()
    for x, _ in blobs(9, 2_000):
        model.predict_proba_one(x)
    means = daily_means(model, events, 0)
    assert means[11] == pytest.approx(0.3, rel=0.3)
    untouched = train(MODELS["under"](), events)
    assert model.predict_proba_one({"a": 1.0}) == untouched.predict_proba_one({"a": 1.0})


@pytest.mark.parametrize("delay", [0, 40, 5_000])
@pytest.mark.parametrize("labelled_every", [1, 3])
def test_the_lag_is_found_from_the_features_in_little_memory(delay, labelled_every):
    meter = LagMeter()
    for i in range(60_000):
        meter.note_prediction({"i": i})
        if i >= delay and (i - delay) % labelled_every == 0:
            labelling = meter.labelling_of({"i": i - delay})
    assert labelling.lag == pytest.approx(delay / labelled_every, abs=1)
    assert len(meter._marks) < 12
