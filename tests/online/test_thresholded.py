import math
import pickle

import numpy as np
import pytest
from river import checks, linear_model, naive_bayes, preprocessing, tree
from sklearn.metrics import fbeta_score, precision_recall_curve

import streamsample as ss
from streamsample.online.goals import AlertRate, BestF, Recall
from streamsample.online.positive_class import PositiveClass
from tests import drifts
from tests.streams import EVEN, Recorder, blobs, train

LR = linear_model.LogisticRegression
GOALS = [{}, {"f_beta": 2}, {"miss_cost": 20}, {"alert_rate": 0.05}, {"recall": 0.8}]
each_goal = pytest.mark.parametrize("goal", GOALS, ids=str)


def new(**goal):
    return ss.Thresholded(ss.FocusedUnderSampler(LR(), seed=1), **goal)


def decisions(model, events):
    made = []
    for x, y in events:
        made.append(model.predict_one(x))
        model.learn_one(x, y)
    return np.array(made)


def played(drift, **goal):
    """The decisions, the labels and the model's probabilities, after the first tenth."""
    model, rows = new(**goal), []
    for x, y in drifts.STREAMS[drift](0)[0]:
        decision, proba = model.predict_both_one(x)
        rows.append((decision, y, proba[1]))
        model.learn_one(x, y)
    return np.array(rows[4_000:]).T


@pytest.mark.parametrize("beta", [0.5, 1, 3])
@pytest.mark.parametrize("drift", ["steady", "rate jumps"])
@pytest.mark.slow
def test_the_f_score_is_near_that_of_the_best_threshold_in_hindsight(drift, beta):
    flagged, labels, p = played(drift, f_beta=beta)
    precision, recall, _ = precision_recall_curve(labels, p)
    best = max((1 + beta**2) * precision * recall / (beta**2 * precision + recall + 1e-12))
    assert fbeta_score(labels, flagged, beta=beta) > 0.95 * best


@pytest.mark.parametrize("miss_cost", [2, 20, 100])
@pytest.mark.parametrize("drift", ["steady", "rate jumps"])
@pytest.mark.slow
def test_the_cost_is_near_that_of_the_best_threshold_in_hindsight(drift, miss_cost):
    flagged, labels, p = played(drift, miss_cost=miss_cost)
    of_no_alerts = miss_cost * labels.sum()
    of_an_alert = 1 - labels - miss_cost * labels
    best = of_no_alerts + of_an_alert[np.argsort(-p)].cumsum().min()
    assert of_no_alerts + of_an_alert @ flagged < 1.05 * best


@pytest.mark.slow
@pytest.mark.parametrize("drift", ["steady", "rate jumps", "concept jumps"])
def test_a_tight_alert_rate_holds_in_each_stretch_and_is_spent_well(drift):
    flagged, labels, _ = played(drift, alert_rate=0.03, horizon=1)
    assert flagged.reshape(4, -1).mean(axis=1) == pytest.approx([0.03] * 4, rel=0.1)
    assert labels[flagged == 1].mean() > 8 * labels.mean()


@pytest.mark.parametrize("recall", [0.5, 0.9])
@pytest.mark.parametrize("drift", ["steady", "rate jumps", "concept jumps"])
@pytest.mark.slow
def test_the_asked_recall_is_met_without_flagging_most_events(drift, recall):
    flagged, labels, _ = played(drift, recall=recall)
    assert flagged[labels == 1].mean() == pytest.approx(recall, abs=0.02)
    assert flagged.mean() < recall / 2


@pytest.mark.slow
@pytest.mark.parametrize("model", [LR(), tree.HoeffdingTreeClassifier()], ids=str)
@pytest.mark.parametrize("is_wrapped_first", [True, False])
def test_a_tight_alert_rate_holds_with_no_labels_while_the_features_shift(model, is_wrapped_first):
    history = blobs(0, 5_000)
    model = model.clone() if is_wrapped_first else train(model.clone(), history)
    model = ss.Thresholded(model, alert_rate=0.02, horizon=1)
    train(model, history if is_wrapped_first else [])
    for shift in (0, 1.5, -1.5):
        flagged = [model.predict_one({**x, "a": x["a"] + shift}) for x, _ in blobs(1, 15_000)]
        assert np.mean(flagged) == pytest.approx(0.02, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("thinned", [1, 10])
def test_a_history_warms_an_alert_rate_up_and_leaves_no_debt(thinned):
    shares = []
    for seed in range(12):  # the threshold at one moment rests on few scores
        model = ss.Thresholded(LR(), alert_rate=0.1)
        for i, (x, y) in enumerate(blobs(seed, 6_000)):
            if y or i % thinned == 0:
                model.learn_one(x, y, w=1 if y else thinned)
        scores = [model.predict_proba_one(x)[1] for x, _ in blobs(99, 3_000)]
        shares.append(np.mean(np.array(scores) > model.threshold))
    assert np.mean(shares) == pytest.approx(0.1, rel=0.15)


def test_tied_scores_take_turns():
    goal = AlertRate(0.1)
    flagged = np.array([goal.decide(0.5, 1.0) for _ in range(1_000)])
    assert set(flagged[100:].reshape(-1, 50).sum(axis=1)) <= {4, 5, 6}


@pytest.mark.parametrize("goal", [BestF(1), Recall(0.5)], ids=["F1", "recall"])
def test_an_old_threshold_still_follows_a_change(goal):
    """A model that was nearly perfect for long now gives every event a tenth of its score."""
    rng = np.random.default_rng(0)
    before = rng.uniform(0.9, 1, 5_000)
    for p in before.tolist():
        goal.learn(p, True, 1.0, 1.0)
    for p in (before[:600] / 10).tolist():
        goal.learn(p, True, 1.0, 1.0)
    assert goal.threshold(1.0) < 0.1


@pytest.mark.slow_except("{}", "alert_rate")
@each_goal
def test_the_threshold_is_the_cut_and_the_probabilities_are_the_real_ones(goal):
    model, twin = new(**goal), ss.Calibrated(ss.FocusedUnderSampler(LR(), seed=1))
    for i, (x, y) in enumerate(blobs(0, 2_000)):
        threshold = model.threshold
        decision, proba = model.predict_both_one(x)
        assert proba == twin.predict_proba_one(x)
        if i and proba.get(1) != threshold:
            assert decision == (proba[1] > threshold)
        model.learn_one(x, y)
        twin.learn_one(x, y)


def test_a_mix_given_to_auto_does_not_move_the_probabilities():
    shifted, real = (
        train(ss.Thresholded(ss.AutoSampler(LR(), 1, desired_dist=mix)), blobs(0, 1_000))
        for mix in (EVEN, None)
    )
    assert shifted.predict_both_one({"a": 1.0}) == real.predict_both_one({"a": 1.0})


@pytest.mark.slow_except("alert_rate")
@each_goal
def test_a_pickle_resumes_identically_and_a_clone_starts_afresh(goal):
    events = blobs(0, 3_000)
    model = preprocessing.StandardScaler() | new(**goal)
    first = decisions(model, events[:1_500])
    restored = pickle.loads(pickle.dumps(model))
    assert decisions(restored, events[1_500:]).tolist() == decisions(model, events[1_500:]).tolist()
    assert decisions(model.clone(), events[:1_500]).tolist() == first.tolist()


@pytest.mark.slow
@each_goal
def test_memory_stops_growing(goal):
    model, events = new(**goal), blobs(0, 4_000, (0.8, 0.2))
    decisions(model, events * 2)
    size = len(pickle.dumps(model))
    decisions(model, events * 2)
    assert len(pickle.dumps(model)) < 1.02 * size


@pytest.mark.slow
def test_rivers_checks_pass():
    checks.check_estimator(ss.Thresholded(LR(), miss_cost=1))


@pytest.mark.slow_except("shares1-names1")
@pytest.mark.parametrize("names", [(0, 1), (-1, 1), (False, True)])
@pytest.mark.parametrize("shares", [(0.95, 0.05), (0.1, 0.9)])
def test_the_class_1_is_flagged_however_common_it_is(names, shares):
    events = [(x, names[y]) for x, y in blobs(0, 1_000, shares)]
    model = ss.Thresholded(naive_bayes.GaussianNB(), miss_cost=1)
    assert {train(model, [event]).positive_class for event in events} == {1}
    flagged = [model.predict_one({"a": a, "b": 0.0}) for a in (-3.0, 5.0)]
    assert list(map(repr, flagged)) == list(map(repr, names))


@pytest.mark.slow_except("names0")
@pytest.mark.parametrize("names", [("ok", "fraud"), (1, 2), (2, 1), (0, 2), (0, -1), (0, 1, 2)])
def test_other_labels_need_positive_and_change_nothing_without_it(names):
    events = [(x, names[y]) for x, y in blobs(0, 600, np.full(len(names), 1 / len(names)))]
    model = ss.Thresholded(naive_bayes.GaussianNB())
    with pytest.raises(ValueError, match="name one to flag in positive"):
        for x, y in events:
            before = pickle.dumps(model)
            model.learn_one(x, y)
    assert pickle.dumps(model) == before
    model.positive = names[1]
    assert train(model, events).predict_one({"a": 2.0, "b": 0.0}) == names[1]


@pytest.mark.slow
def test_a_positive_class_that_never_comes_is_named():
    model = ss.Thresholded(naive_bayes.GaussianNB(), positive="frod")
    with pytest.warns(UserWarning, match="'frod' .* is not in the classes"):
        train(model, [(x, "fraud" if y else "ok") for x, y in blobs(0, 1_500)])


def test_a_model_that_was_trained_on_other_labels_needs_positive_to_decide():
    trained = train(naive_bayes.GaussianNB(), [(x, "ab"[y]) for x, y in blobs(0, 200)])
    with pytest.raises(ValueError, match="name one to flag in positive"):
        ss.Thresholded(trained).predict_one({"a": 1.0})


@pytest.mark.parametrize(("rare", "common"), [("fraud", "ok"), (0, 1), (1, 2)])
def test_a_class_that_an_earlier_release_has_guessed_stays(rare, common):
    stored = PositiveClass.__new__(PositiveClass)
    stored.__setstate__({"label": rare, "is_named": False, "counts": {rare: 20.0, common: 900.0}})
    for y in [rare] * 2_000 + [common]:
        stored.check(y)
        stored.count(y, 1.0)
    assert stored.label == rare


@pytest.mark.slow
def test_of_several_classes_the_named_one_is_flagged_and_the_others_compete():
    events = blobs(0, 6_000, (0.8, 0.15, 0.05), gap=3)
    made = decisions(ss.Thresholded(naive_bayes.GaussianNB(), recall=0.95, positive=2), events)
    labels = np.array([y for _, y in events])
    assert np.mean(made[labels == 2] == 2) == pytest.approx(0.95, abs=0.02)
    made, labels = made[2_000:], labels[2_000:]  # a high recall flags nearly all at first
    assert np.mean(made[labels == 0] == 0) > 0.9
    assert np.mean(made[labels == 1] == 1) > 0.5


@pytest.mark.parametrize(
    ("options", "y", "keywords", "message"),
    [
        ({"positive": "Spam"}, "spam", {}, "did you mean 'spam'"),
        ({"positive": "fraud"}, None, {}, "missing"),
        ({"positive": "fraud"}, "ok", {"w": -1}, "w must be"),
    ],
)
def test_a_refused_event_changes_nothing(options, y, keywords, message):
    model = ss.Thresholded(preprocessing.StandardScaler() | naive_bayes.GaussianNB(), **options)
    train(model, [(x, "fraud" if y else "ok") for x, y in blobs(0, 400)])
    train(model, [({"a": 1.0}, y or "ok")] * 8)  # as many as may be strays
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.learn_one({"a": 1.0}, y, **keywords)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: new(recall=0.9, alert_rate=0.1), "only one goal, got alert_rate and recall"),
        (lambda: new(alert_rate=5), "must be below 1"),
        (lambda: new(recall=1), "must be below 1"),
        (lambda: new(horizon=1_000), "horizon is for a budget"),
        (lambda: new(recall=0.9, by="shop"), "by is for a budget"),
        (lambda: new(alert_rate=0.1, horizon=0.5), "horizon, a number of events"),
        (lambda: new(alert_rate=0.1, by=["shop", "day"]), "name of one feature"),
        (lambda: new(miss_cost=0), "miss_cost must be"),
        (lambda: new(f_beta="2"), "f_beta must be"),
        (lambda: new(positive="fraud"), "binary: LogisticRegression"),
        (lambda: ss.Thresholded(ss.SMOTE(Recorder(), EVEN), positive="1"), "did you mean 1"),
        (lambda: ss.Thresholded(ss.SMOTE(Recorder(), {0: 1, 1: 1, 2: 1})), "name one to flag"),
        (lambda: ss.Thresholded(linear_model.LinearRegression()), "must be a classifier"),
        (lambda: ss.Thresholded(new()), "outside Thresholded"),
        (lambda: ss.SMOTE(new()), "outside SMOTE"),
        (lambda: ss.Calibrated(preprocessing.StandardScaler() | new()), "outside Calibrated"),
    ],
)
def test_a_bad_set_up_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_new_goal_replaces_the_old_and_keeps_the_model():
    model = train(new(alert_rate=0.1), blobs(0, 1_000))
    proba = model.predict_proba_one({"a": 1.0})
    model.miss_cost = 9
    assert (model.threshold, model.alert_rate, model.clone().miss_cost) == (0.1, None, 9)
    with pytest.raises(ValueError, match="below 1"):
        model.mutate({"recall": 2})
    model.mutate({"model": {"desired_dist": {0: 3, 1: 1}}})
    assert (model.threshold, model.predict_proba_one({"a": 1.0})) == (0.1, proba)
    model.positive = 0
    assert (model.predict_one({"a": 2.0, "b": 0.0}), model.miss_cost) == (0, 9)


@each_goal
def test_a_prediction_of_nan_does_not_spoil_the_threshold(goal):
    class Fragile(Recorder):
        def predict_proba_one(self, x):
            return {0: 1 - x["p"], 1: x["p"]}

    events = [({"p": math.nan if i == 51 else 0.1 + 0.8 * (i % 2)}, i % 2) for i in range(300)]
    model = ss.Thresholded(Fragile(), **goal)
    decisions(model, events)
    assert 0 < model.threshold <= 1


@pytest.mark.slow
def test_behind_a_relay_the_threshold_is_for_the_stream_before_it():
    events = blobs(0, 60_000, (0.98, 0.02))
    relay, model = ss.StreamSampler(seed=1), ss.Thresholded(LR())
    for x, y in events:
        if relay.draw(y):
            model.learn_one(x, y, rate=relay.rate(y))
    direct = train(ss.Thresholded(LR()), events)
    assert model.threshold == pytest.approx(direct.threshold, abs=0.08)


@pytest.mark.slow
@pytest.mark.parametrize("goal", ["recall", "alert_rate", "f_beta"])
def test_a_slightly_different_number_moves_the_threshold_slightly(goal):
    model = train(new(**{goal: 0.5}), blobs(0, 8_000))
    probes = np.array([model.predict_proba_one(x)[1] for x, _ in blobs(1, 2_000)])
    before = np.mean(probes > model.threshold)
    setattr(model, goal, 0.48)
    assert np.mean(probes > model.threshold) == pytest.approx(before, rel=0.3)


def test_a_tight_count_never_gets_far_ahead_of_the_rate():
    goal = AlertRate(0.01, horizon=1)
    scores = np.append(np.random.default_rng(0).random(20_000) / 2, np.linspace(0.5, 1, 5_000))
    ahead = np.cumsum([goal.decide(p, 1.0) - 0.01 for p in scores.tolist()])
    assert 10 < ahead.max() <= 16


@pytest.mark.slow
@pytest.mark.parametrize("strays", [[3], range(3, 5_000, 1_000)])
def test_a_stray_label_does_not_take_the_place_of_the_rare_class(strays):
    events = [(x, 7 if i in strays else y) for i, (x, y) in enumerate(blobs(0, 5_000))]
    model = ss.Thresholded(naive_bayes.GaussianNB(), alert_rate=0.05)
    assert np.mean(decisions(model, events) == 1) == pytest.approx(0.05, rel=0.1)


def test_a_young_models_first_misses_do_not_bring_a_flood_of_alerts():
    goal = BestF(1)
    for _ in range(5):
        goal.learn(0.02, True, 1.0, 1.0)
    assert not goal.decide(0.15, 1.0)


def test_while_no_labels_come_a_recall_is_not_held_to_a_chance_debt():
    rng, goal = np.random.default_rng(0), Recall(0.8)
    for p in [*rng.random(1_000), *[0.01] * 6]:  # the last few positives were missed
        goal.learn(p, True, 1.0, 1.0)
    assert np.mean([goal.decide(p, 1.0) for p in rng.random(5_000)]) == pytest.approx(0.8, abs=0.04)
