"""`Stacked` believes the models that did well when they were asked."""

import pickle

import numpy as np
import pytest
from river import base, checks, linear_model, naive_bayes, preprocessing, tree

import streamsample as ss
from streamsample.evaluate import compare
from streamsample.online import published
from streamsample.service import Join, SharedModel
from tests.estimators import Centroids
from tests.streams import EVEN, binary, blobs, train

STORMS = [phase for calm in (900, 500, 1_300, 700) * 2 for phase in ((0.01, calm), (0.7, 100))]


class Recent(base.Classifier):
    """Predicts the last few labels' mean, which is right in a storm only if they are prompt."""

    def __init__(self):
        self.mean = 0.1

    def learn_one(self, x, y):
        self.mean += (y - self.mean) / 10

    def predict_proba_one(self, x):
        p = 0.01 + 0.98 * self.mean
        return {0: 1 - p, 1: p}


def storms():
    labels = binary(0, *STORMS)
    features = np.random.default_rng(1).normal(size=len(labels)) + labels
    return [({"a": a}, y) for a, y in zip(features.tolist(), labels.tolist(), strict=True)]


def storm_parts():
    return {"steady": ss.Refitted(Centroids(), seed=1), "recent": Recent()}


def stack():
    linear = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    return ss.Stacked({"trees": ss.Refitted(Centroids(), seed=1), "linear": linear})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("timing", "best"),
    [
        ({}, "recent"),
        ({"delay": 300}, "steady"),
        ({"delay": 300, "join": Join(300, default_label=0)}, "steady"),
    ],
    ids=["prompt", "late", "late in a service"],
)
def test_a_stack_trusts_the_model_whose_published_forecasts_were_best(timing, best):
    model = ss.Stacked(storm_parts())
    table = compare({"stack": model, **storm_parts()}, storms(), warm_up=2_000, **timing)
    assert next(iter(model.trust)) == best
    assert table["stack"]["log_loss"] < 1.05 * table[best]["log_loss"]


@pytest.mark.slow
@pytest.mark.parametrize("scored", [True, False])
def test_a_service_keeps_the_forecasts_in_its_join_and_not_in_the_model(scored, monkeypatch):
    monkeypatch.setattr(published, "REMEMBERED", 0)
    model = ss.Thresholded(ss.Stacked(storm_parts()), alert_rate=0.1)
    messages = [{"id": i, **x} for i, (x, _) in enumerate(storms())]
    labels = [{"id": i, "y": y} for i, (_, y) in enumerate(storms())]
    mixed = [m for pair in zip(messages[300:], labels, strict=False) for m in pair]
    ss.service.run(model, messages[:300] + mixed, id="id", scores=id if scored else None)
    assert model.model.trust["steady"] > 0.7


def test_equal_events_get_their_own_forecasts_in_turn():
    waiting = published.Published()
    for number in range(4):
        waiting.keep({"a": number % 2, "b": "x"}, [{0: number}])
    taken = [waiting.take({"b": "x", "a": a}) for a in (1, 0, 0, 1, 1)]
    assert taken == [[{0: 1}], [{0: 0}], [{0: 2}], [{0: 3}], None]


@pytest.mark.slow
def test_predictions_that_get_no_label_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(published, "REMEMBERED", 100)
    model = train(stack(), blobs(0, 200))
    sizes = []
    for seed in (1, 2):
        for x, _ in blobs(seed, 1_000):
            model.predict_proba_one(x)
        sizes.append(len(pickle.dumps(model)))
    assert sizes[1] < 1.01 * sizes[0]


def test_a_pickle_resumes_identically_while_labels_are_due_and_a_clone_starts_afresh():
    events = blobs(0, 600, (0.8, 0.2))

    def play(model, numbers):
        for i in numbers:
            yield model.predict_proba_one(events[i][0])
            if i >= 50:
                model.learn_one(*events[i - 50])

    model = stack()
    first = list(play(model, range(300)))
    restored, clone = pickle.loads(pickle.dumps(model)), model.clone()
    assert list(play(restored, range(300, 600))) == list(play(model, range(300, 600)))
    assert list(play(clone, range(300))) == first


@pytest.mark.slow
def test_resampled_models_and_a_relay_leave_the_mean_probability_true():
    under = ss.RandomUnderSampler(naive_bayes.GaussianNB(), seed=1)
    model = ss.Stacked({"under": under, "trees": ss.Refitted(Centroids(), seed=1)})
    for x, y in blobs(0, 1_500, (0.7, 0.3)):
        model.predict_proba_one(x)
        model.learn_one(x, y, rate=1.0 if y else 0.1)
    true = 0.3 / 7.3
    mean = np.mean([model.predict_proba_one(x)[1] for x, _ in blobs(1, 2_000, (1 - true, true))])
    assert mean == pytest.approx(true, rel=0.25)


def test_missing_values_spoil_no_model_and_a_spoilt_one_spoils_no_answer():
    model = stack()
    for i, (x, y) in enumerate(blobs(0, 400, (0.7, 0.3))):
        model.learn_one(x | {"b": [None, np.nan, x["b"]][i % 3]}, y)
    assert model.models["linear"].predict_proba_one({"a": 4.0})[1] > 0.5
    model.models["linear"].learn_one({"a": np.nan}, 1)
    assert model.predict_proba_one({"a": 4.0, "b": None})[1] > 0.5


def test_a_history_teaches_the_same_whether_or_not_it_is_scored():
    scored, unscored = (ss.Stacked(storm_parts()) for _ in range(2))
    unscored.predict_proba_one({"a": 0.0, "b": 0.0})  # it never gets a label
    for x, y in blobs(0, 400, (0.7, 0.3)):
        scored.predict_proba_one(x)
        scored.learn_one(x, y)
        unscored.learn_one(x, y)
    assert scored.trust == unscored.trust


@pytest.mark.slow
def test_trust_that_a_prompt_history_has_earned_is_lost_when_labels_are_late():
    model = train(ss.Stacked(storm_parts()), storms())
    assert model.trust["recent"] > 0.5
    compare([model], storms(), delay=300)
    assert model.trust["steady"] > 0.7


def test_a_stack_takes_several_classes_and_minus_one():
    models = {"trees": ss.Refitted(Centroids()), "bayes": naive_bayes.GaussianNB()}
    model = train(ss.Stacked(models), blobs(0, 400, (0.6, 0.3, 0.1), gap=4))
    assert [model.predict_one({"a": a, "b": 0}) for a in (0, 4, 8)] == [0, 1, 2]
    model = train(stack(), [(x, 2 * y - 1) for x, y in blobs(0, 400, (0.7, 0.3))])
    assert [model.predict_one({"a": a, "b": 0}) for a in (-1, 4)] == [-1, 1]


@pytest.mark.parametrize(
    "strict",
    [linear_model.LogisticRegression(), ss.RandomUnderSampler(naive_bayes.GaussianNB(), EVEN)],
)
def test_a_label_that_one_model_refuses_reaches_none(strict):
    model = train(ss.Stacked({"trees": ss.Refitted(Centroids()), "strict": strict}), blobs(0, 50))
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=r"binary|not in desired_dist"):
        model.learn_one({"a": 1, "b": 1}, 2)
    assert pickle.dumps(model) == before


def test_a_restart_gives_one_of_its_models_a_new_mix(tmp_path):
    def new(multiplier):
        over = ss.RandomOverSampler(naive_bayes.GaussianNB(), multiplier=multiplier)
        return ss.Stacked({"trees": ss.Refitted(Centroids(), every=multiplier), "over": over})

    SharedModel(new(2), tmp_path / "model").close()
    with SharedModel(new(5), tmp_path / "model") as shared:
        assert shared.model.models["over"].multiplier == shared.model.models["trees"].every == 5


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ([tree.HoeffdingTreeClassifier()], "must map names"),
        ({}, "no models"),
        ({"a": Centroids()}, "must be a river classifier"),
        ({"a": ss.Thresholded(naive_bayes.GaussianNB())}, "put it outside"),
        ({"a": stack()}, "a stack too"),
        (dict.fromkeys("ab", naive_bayes.GaussianNB()), "given twice"),
    ],
)
def test_what_cannot_be_stacked_is_named(models, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ss.Stacked(models)


@pytest.mark.slow
def test_rivers_checks_pass():
    checks.check_estimator(ss.Stacked(**next(ss.Stacked._unit_test_params())))
