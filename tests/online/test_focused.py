import math
import pickle

import numpy as np
import pytest
from river import base, compose, linear_model, naive_bayes, preprocessing, tree
from sklearn.metrics import average_precision_score

import streamsample as ss
from tests import drifts
from tests.streams import Recorder, binary, blobs, distance, mixed, train

LR = linear_model.LogisticRegression
TREE = tree.HoeffdingTreeClassifier


class Told(Recorder):
    """Gives class 1 the probability that the event carries."""

    _multiclass = True

    def predict_proba_one(self, x):
        self.predictions += 1
        return {0: 1 - x["p"], 1: x["p"]}


def told(labels, answers):
    return [
        ({"p": p}, y) for p, y in zip(np.asarray(answers).tolist(), labels.tolist(), strict=True)
    ]


ANSWERS = {
    "spread": lambda rng, n: rng.beta(0.3, 3, n),
    "certain, and seldom wrong": lambda rng, n: (rng.random(n) < 0.001).astype(float),
    "certain and right": lambda rng, n: np.zeros(n),
    "certain and wrong": lambda rng, n: np.ones(n),
    "suddenly worse": lambda rng, n: np.where(np.arange(n) < n / 2, 1e-4, 0.9),
    "not a number": lambda rng, n: np.full(n, math.nan),
}


@pytest.mark.slow_except("0.02-spread")
@pytest.mark.parametrize("answers", ANSWERS)
@pytest.mark.parametrize("rarity", [0.3, 0.02])
def test_the_mix_and_the_updates_are_the_random_samplers(answers, rarity):
    labels = binary(0, (rarity, 40_000))
    events = told(labels, ANSWERS[answers](np.random.default_rng(1), len(labels)))
    focused, random = (
        train(wrap(Told(), {0: 3, 1: 2}, seed=1), events)
        for wrap in (ss.FocusedUnderSampler, ss.RandomUnderSampler)
    )
    assert focused.sampler.kept == pytest.approx(random.sampler.kept, rel=0.02)
    assert np.bincount(focused.classifier.labels).tolist() == [
        focused.sampler.kept[y] for y in (0, 1)
    ]


@pytest.mark.slow
def test_an_events_chance_goes_with_its_odds_of_error():
    labels = binary(0, (0.02, 200_000))
    answers = np.random.default_rng(1).choice([0.05, 0.2, 0.5], len(labels))
    model = train(ss.FocusedUnderSampler(Told(), seed=1), told(labels, answers))
    kept = [x["p"] for x, y in model.classifier.events if y == 0]
    odds = {p: p / (1 - p) for p in (0.05, 0.2, 0.5)}
    for p in odds:
        assert kept.count(p) / len(kept) == pytest.approx(odds[p] / sum(odds.values()), rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"multiplier": 4}, {"actual_dist": {0: 80, 1: 15, 2: 5}}])
def test_several_classes_get_their_shares(options):
    events = blobs(0, 20_000, (0.8, 0.15, 0.05))
    focused, random = (
        train(wrap(naive_bayes.GaussianNB(), seed=1, **options), events).sampler.kept
        for wrap in (ss.FocusedUnderSampler, ss.RandomUnderSampler)
    )
    assert focused == pytest.approx(random, rel=0.02)


def test_a_class_with_no_share_is_neither_scored_nor_learned():
    labels = mixed(0, [0.4, 0.4, 0.2], 2_000)
    model = ss.FocusedUnderSampler(Told(), {0: 1, 1: 1, 2: 0}, seed=1)
    train(model, told(labels, np.full(2_000, 0.5)))
    assert distance(model.classifier.labels, None) < 0.02
    before = model.classifier.predictions
    train(model, [({"p": 0.5}, 2)] * 100)
    assert (model.classifier.predictions, model.sampler.kept[2]) == (before, 0)


@pytest.mark.slow
@pytest.mark.parametrize("max_scored", [1, 10, 200])
def test_the_scoring_is_bounded_by_the_events_that_are_kept(max_scored):
    labels = binary(0, (0.002, 200_000))
    events = told(labels, ANSWERS["spread"](np.random.default_rng(1), len(labels)))
    model = train(ss.FocusedUnderSampler(Told(), seed=1, max_scored=max_scored), events)
    to_settle = 700  # the usual hardness needs 100 scorings for each factor of e
    assert model.classifier.predictions <= 1.1 * max_scored * model.sampler.kept[0] + to_settle


def scaled(model):
    return preprocessing.StandardScaler() | model


class Counting(Recorder):
    def predict_proba_one(self, x):
        p = 1 / (1 + math.exp(-x["a"]))
        return super().predict_proba_one(x) | {0: 1 - p, 1: p}


def focused(model):
    return ss.FocusedUnderSampler(model, seed=1)


STACKS = {
    "alone": focused,
    "calibrated": lambda m: ss.Calibrated(focused(m)),
    "calibrated, with a scaler": lambda m: ss.Calibrated(scaled(focused(m))),
    "thresholded": lambda m: ss.Thresholded(scaled(focused(m))),
    "thresholded and calibrated": lambda m: ss.Thresholded(scaled(ss.Calibrated(focused(m)))),
}


@pytest.mark.slow_except("alone", "thresholded and")
@pytest.mark.parametrize("stack", STACKS)
def test_one_scoring_serves_the_caller_the_calibrator_and_the_focus(stack):
    events = blobs(0, 3_000)
    asked, silent = Counting(), Counting()
    drifts.prequential(STACKS[stack](asked), events)
    train(STACKS[stack](silent), events)
    assert silent.predictions <= asked.predictions == len(events)
    assert asked.events == silent.events


def test_auto_scores_each_candidate_once():
    model = ss.Thresholded(scaled(auto := ss.AutoSampler(Counting(), seed=1)))
    drifts.prequential(model, blobs(0, 1_000))
    assert [candidate.predictions for candidate in auto._trained_models] == [1_000] * 3


@pytest.mark.slow_except("alone", "with a scaler")
@pytest.mark.parametrize("stack", STACKS)
def test_the_scoring_of_another_event_is_not_used(stack):
    """The caller fills one dict with each event in turn, and spoils the answers."""
    misled, silent = Counting(), Counting()
    model = STACKS[stack](misled)
    for x, y in blobs(0, 1_000):
        reused = {"a": -x["a"], "b": 0.0} if y else dict(x)
        model.predict_proba_one(reused).clear()
        reused.update(x)
        model.learn_one(reused, y)
    train(STACKS[stack](silent), blobs(0, 1_000))
    assert misled.events == silent.events


def test_features_that_cannot_be_compared_are_scored_again():
    first = compose.FuncTransformer(lambda x: {"a": x["v"][0]})
    model = ss.Calibrated(first | focused(inner := Counting()))
    for x, y in blobs(0, 200, (0.8, 0.2)):
        model.predict_proba_one({"v": np.array([x["a"], x["b"]])})
        model.learn_one({"v": np.array([x["a"], x["b"]])}, y)
    assert inner.predictions > 300


def test_a_prediction_leaves_no_event_in_a_pickle():
    model = ss.Thresholded(ss.Calibrated(focused(LR())))
    for layer in (model, model.model, model.model.model):
        layer.predict_proba_one({"secret": 1.0})
    assert b"secret" not in pickle.dumps(model)


@pytest.mark.slow
def test_focus_ranks_better_than_random_where_few_common_events_are_near_the_border():
    """Most common events are far off, so a random sample says little of the near ones."""
    gains = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        kinds = rng.choice(3, 30_000, p=[0.96, 0.03, 0.01])
        points = rng.normal(size=(30_000, 2)) + np.array([[-4, 6], [0, 0], [0, 3]])[kinds]
        labels = (kinds == 2).astype(int).tolist()
        events = [({"a": a, "b": b}, y) for (a, b), y in zip(points.tolist(), labels, strict=True)]
        ours, random = (
            average_precision_score(
                labels, drifts.prequential(wrap(TREE(), seed=seed), events)[:, 1]
            )
            for wrap in (ss.FocusedUnderSampler, ss.RandomUnderSampler)
        )
        gains.append(ours - random)
    assert min(gains) > 0.2


def test_bad_options_are_named():
    class Silent(base.Classifier):
        def learn_one(self, x, y):
            pass

    with pytest.raises(TypeError, match="predict_proba_one, which Silent lacks"):
        ss.FocusedUnderSampler(Silent())
    with pytest.raises(ValueError, match="max_scored"):
        ss.FocusedUnderSampler(LR(), max_scored=0.5)
