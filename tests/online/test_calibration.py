import math
import pickle
from copy import deepcopy

import numpy as np
import pytest
from river import ensemble, linear_model, naive_bayes, preprocessing, tree
from sklearn.metrics import average_precision_score, log_loss

import streamsample as ss
from tests import drifts
from tests.streams import EVEN, Recorder, binary, blobs, train

LR = linear_model.LogisticRegression
MODELS = {
    "under": lambda: ss.Calibrated(ss.RandomUnderSampler(LR(), seed=1)),
    "focused": lambda: ss.Calibrated(ss.FocusedUnderSampler(LR(), seed=1)),
    "over, tree": lambda: ss.Calibrated(
        ss.RandomOverSampler(tree.HoeffdingTreeClassifier(), seed=1)
    ),
    "hybrid": lambda: ss.Calibrated(ss.RandomSampler(LR(), {0: 1, 1: 3}, seed=1)),
    "smote": lambda: ss.Calibrated(ss.SMOTE(LR(), seed=1)),
    "bagging": lambda: ss.Calibrated(ss.ResampledBagging(LR(), method="under", n_models=2, seed=1)),
    "around a pipeline": lambda: ss.Calibrated(
        preprocessing.StandardScaler() | ss.ReplayOverSampler(LR(), seed=1)
    ),
    "no sampler": lambda: ss.Calibrated(naive_bayes.GaussianNB()),
    "auto": lambda: ss.AutoSampler(LR(), seed=1),
}


def prequential(model, events, n_classes=2):
    """The true labels, and the probabilities given before each was learned."""
    return np.array([y for _, y in events]), drifts.prequential(model, events, n_classes)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_probabilities_are_close_to_the_true_ones(name):
    events, model = blobs(0, 15_000, (0.98, 0.02)), MODELS[name]()
    labels, probas = prequential(model, events)
    true = [1 / (1 + 49 * math.exp(2 - 2 * x["a"])) for x, _ in events]  # by Bayes' rule
    assert probas[:, 1].mean() == pytest.approx(labels.mean(), rel=0.15)
    slack = 1.3 if "tree" in name else 1.2  # a tree's steps cannot follow the true curve
    assert log_loss(labels, probas[:, 1]) < slack * log_loss(labels, true)

    borderline = {"a": 1.9, "b": 0.0}
    assert (model.predict_one(borderline), model.predict_balanced_one(borderline)) == (0, 1)
    assert model.predict_both_one(borderline) == (1, model.predict_proba_one(borderline))


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrap", [ss.AutoSampler, lambda m, seed: ss.Calibrated(ss.SMOTE(m, seed=seed))]
)
def test_each_of_several_classes_is_calibrated(wrap):
    shares = (0.9, 0.07, 0.03)
    events = blobs(0, 8_000, shares)
    _, probas = prequential(wrap(naive_bayes.GaussianNB(), seed=1), events, 3)
    gaps = np.subtract.outer([x["a"] for x, _ in events], [0, 2, 4])
    truth = shares * np.exp(-(gaps**2) / 2)
    truth /= truth.sum(axis=1, keepdims=True)
    assert probas[1:].sum(axis=1) == pytest.approx(1)
    assert probas.mean(axis=0) == pytest.approx(truth.mean(axis=0), rel=0.15)
    assert drifts.regret(probas, truth) < 1.04  # the prior alone has 2.1


def assert_each_bin_comes_true(probas, truth):
    """In rare events by bin, within a tenth and the Poisson noise of the labels that it sees."""
    predicted, truth = probas[8_000:, 1], truth[8_000:, 1]
    bins = np.digitize(predicted, [0.003, 0.01, 0.03, 0.1, 0.3])
    assert np.bincount(bins).min() > 100
    said, true = np.bincount(bins, predicted), np.bincount(bins, truth)
    assert (np.abs(said - true) < 0.1 * true + 3 * np.sqrt(true)).all(), (said, true)


@pytest.mark.parametrize("name", ["under", "focused", "hybrid", "smote", "no sampler", "auto"])
@pytest.mark.slow
def test_each_bin_of_probability_comes_true(name):
    events, truth = drifts.stream(0, np.full(40_000, 0.03))
    assert_each_bin_comes_true(drifts.prequential(MODELS[name](), events), truth)


@pytest.mark.parametrize("name", ["under", "auto"])
@pytest.mark.parametrize("drift", ["concept jumps", "concept turns"])
@pytest.mark.slow
def test_probabilities_stay_calibrated_while_the_concept_drifts(drift, name):
    events, truth = drifts.STREAMS[drift](0)
    probas = drifts.prequential(MODELS[name](), events)
    assert drifts.swing(probas, truth) < 0.25
    assert_each_bin_comes_true(probas, truth)


@pytest.mark.slow_except("Calibrated")
@pytest.mark.parametrize("wrap", [ss.AutoSampler, ss.Calibrated, ss.RandomUnderSampler])
def test_weights_count_in_the_probabilities(wrap):
    """Only every tenth common event is learned, with the weight of ten."""
    events, predicted = blobs(0, 40_000), []
    model = wrap(LR(), seed=1)
    if wrap is ss.RandomUnderSampler:
        model = ss.Calibrated(model)
    for i, (x, y) in enumerate(events):
        predicted.append(model.predict_proba_one(x)[1])
        if y or i % 10 == 0:
            model.learn_one(x, y, w=1 if y else 10)
    assert np.mean(predicted[4_000:]) == pytest.approx(np.mean([y for _, y in events]), rel=0.1)
    assert model.predict_balanced_one({"a": 1.6, "b": 0.0}) == 1


@pytest.mark.parametrize("bad", [{"w": -1}, {"w": math.nan}, {"rate": 0}, {"rate": "1"}])
def test_a_bad_weight_is_refused_before_anything_changes(bad):
    model = train(MODELS["under"](), blobs(0, 200))
    before = pickle.dumps(model)
    with pytest.raises((ValueError, TypeError), match=f"{next(iter(bad))} must be"):
        model.learn_one({"a": 1.0}, 1, **bad)
    assert pickle.dumps(model) == before


@pytest.mark.slow
def test_calibrated_follows_a_change_of_rate_and_scores_few_events():
    events = [({}, y) for y in binary(0, (0.1, 10_000), (0.01, 30_000)).tolist()]
    _, probas = prequential(MODELS["under"](), events)
    assert probas[2_000:10_000, 1].mean() == pytest.approx(0.1, rel=0.15)
    assert probas[15_000:, 1].mean() == pytest.approx(0.01, rel=0.15)
    model = train(ss.Calibrated(ss.RandomUnderSampler(Recorder(), seed=1)), events[10_000:])
    assert model.model.classifier.predictions < 0.25 * 30_000


@pytest.mark.parametrize("name", ["under", "auto"])
def test_a_class_that_has_not_come_is_improbable(name):
    model = train(MODELS[name](), [({"a": 1.0}, 0)] * 2_000)
    assert 0 < model.predict_proba_one({"a": 1.0})[1] < 0.001


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [ss.Calibrated, ss.AutoSampler])
def test_behind_a_relay_the_probabilities_are_for_the_stream_before_it(wrap):
    predicted = []
    for seed in range(4):  # each run learns from only 1,000 events
        relay, model = ss.StreamSampler(seed=seed), wrap(LR(), seed=seed)
        for i, (x, y) in enumerate(blobs(seed, 25_000, (0.98, 0.02))):
            if i > 2_000 and i % 3 == 0:
                predicted.append(model.predict_proba_one(x)[1])
            if relay.draw(y):
                model.learn_one(x, y, rate=relay.rate(y))
    assert np.mean(predicted) == pytest.approx(0.02, rel=0.15)


def test_a_model_that_is_trained_already_is_corrected_at_once():
    events = blobs(0, 20_000, (0.98, 0.02))
    for seed in range(4):
        history = events[: 8_000 + 4_000 * seed]
        model = ss.Calibrated(train(ss.RandomUnderSampler(LR(), seed=seed), history))
        assert 1 / 1.3 < mean_over_rate(model, events[:5_000]) < 1.3


def test_a_prediction_of_nan_does_not_spoil_the_fit():
    class Fragile(Recorder):
        def predict_proba_one(self, x):
            return {0: x["p"], 1: x["p"]}

    events = [({"p": math.nan if i == 50 else 0.5}, i % 2) for i in range(300)]
    model = train(ss.Calibrated(Fragile()), events)
    assert math.isnan(model.predict_proba_one({"p": math.nan})[1])
    assert model.predict_proba_one({"p": 0.5})[1] == pytest.approx(0.5, abs=0.1)


def test_calibrating_twice_is_refused():
    with pytest.raises(ValueError, match="AutoSampler is calibrated already"):
        ss.Calibrated(ss.AutoSampler(LR()))


@pytest.mark.slow
def test_auto_trusts_the_candidates_that_predict_well():
    class NeedsBalance(naive_bayes.GaussianNB):
        def predict_proba_one(self, x):
            balanced = self.class_counts[1] > 0.6 * self.class_counts[0]
            return super().predict_proba_one(x if balanced else {"b": x["b"]})

    of_the_best = []
    for seed in range(4):
        model, events = ss.AutoSampler(NeedsBalance(), seed=seed), blobs(seed, 3_000)
        labels, probas = prequential(model, events)
        best = average_precision_score(labels, [x["a"] for x, _ in events])
        of_the_best.append(average_precision_score(labels, probas[:, 1]) / best)
        assert set(list(model.trust)[:2]) == {"focused", "replay"}
    assert np.mean(of_the_best) > 0.85


@pytest.mark.slow
def test_auto_shifts_its_probabilities_to_a_desired_mix():
    events = blobs(0, 5_000)
    real, shifted = (train(ss.AutoSampler(LR(), 1, desired_dist=d), events) for d in (None, EVEN))
    midway = {"a": 1.0, "b": 0.0}
    assert (real.predict_one({"a": 1.8}), shifted.predict_one({"a": 1.8})) == (0, 1)
    p, share = real.predict_proba_one(midway)[1], real.sampler.seen[1] / len(events)
    odds = p / (1 - p) * (1 - share) / share
    assert shifted.predict_proba_one(midway)[1] == pytest.approx(odds / (1 + odds), abs=0.03)
    real.mutate({"desired_dist": EVEN})
    assert real.predict_proba_one(midway) == pytest.approx(shifted.predict_proba_one(midway))


@pytest.mark.slow
def test_a_stray_label_does_not_stop_the_scoring():
    labels = [2, *binary(0, (0.05, 30_000)).tolist()]
    model = train(
        ss.Calibrated(ss.RandomUnderSampler(Recorder(), seed=1)), (({}, y) for y in labels)
    )
    assert model.model.classifier.predictions > 0.2 * len(labels)


@pytest.mark.slow
def test_a_sampler_inside_an_ensemble_is_calibrated_from_the_outside():
    bagged = ensemble.BaggingClassifier(ss.RandomUnderSampler(LR(), seed=1), 2, seed=1)
    labels, probas = prequential(ss.Calibrated(bagged), blobs(0, 8_000))
    assert probas[1_000:, 1].mean() == pytest.approx(labels.mean(), rel=0.15)


def mean_over_rate(model, probes):
    return np.mean([model.predict_proba_one(x)[1] for x, _ in probes]) / 0.02


@pytest.mark.parametrize("name", ["under", "auto"])
@pytest.mark.slow
def test_the_mean_prediction_is_steady_on_a_steady_stream(name):
    """A service with late labels publishes from one such moment for weeks."""
    probes, events = blobs(9, 1_000, (0.98, 0.02)), blobs(0, 100_000, (0.98, 0.02))
    model = train(MODELS[name](), events[:20_000])
    means = [
        mean_over_rate(train(model, events[start : start + 2_000]), probes)
        for start in range(20_000, 100_000, 2_000)
    ]
    assert np.log(means).std() < 0.14


@pytest.mark.slow
@pytest.mark.parametrize("mixes", [(EVEN, {0: 9, 1: 1}), ({0: 9, 1: 1}, EVEN)])
def test_the_probabilities_hold_while_the_model_follows_a_new_mix(mixes):
    """Against a twin whose mix stays, since both follow the chance swings of the stream."""
    events = blobs(0, 50_000, (0.98, 0.02))
    model = train(ss.Calibrated(ss.RandomUnderSampler(LR(), mixes[0], seed=1)), events[:30_000])
    twin = deepcopy(model)
    model.model.mutate({"desired_dist": mixes[1]})
    means, usual = (
        drifts.prequential(m, events[30_000:])[:, 1].reshape(4, -1).mean(axis=1)
        for m in (model, twin)
    )
    assert means == pytest.approx(usual, rel=1 / 3)


@pytest.mark.slow
def test_the_mean_keeps_up_with_a_young_model():
    probes, errors = blobs(9, 2_000, (0.98, 0.02)), []
    for seed in range(6):
        events = blobs(seed, 10_000, (0.98, 0.02))
        model = ss.Calibrated(ss.RandomUnderSampler(LR(), seed=seed))
        for start in range(0, 10_000, 2_500):
            errors.append(mean_over_rate(train(model, events[start : start + 2_500]), probes))
    assert np.sqrt(np.mean(np.log(errors) ** 2)) < 0.3


@pytest.mark.slow
def test_a_jump_of_the_rate_is_followed_within_a_hundred_rare_events():
    events = [({}, y) for y in binary(0, (0.01, 60_000), (0.05, 4_000)).tolist()]
    _, probas = prequential(MODELS["under"](), events)
    assert probas[62_000:, 1].mean() == pytest.approx(0.05, rel=0.25)


def test_calibrated_resumes_from_a_pickle_after_a_new_target_came_before_the_second_class():
    model = ss.Calibrated(ss.RandomUnderSampler(LR(), EVEN, seed=1, actual_dist={0: 95, 1: 5}))
    model.learn_one({"a": 1.0}, 1)
    model.model.mutate({"desired_dist": {0: 3, 1: 1}})
    twin = pickle.loads(pickle.dumps(train(model, blobs(0, 2_000))))
    probas = drifts.prequential(twin, blobs(1, 4_000))
    assert probas.tolist() == drifts.prequential(model, blobs(1, 4_000)).tolist()
    assert average_precision_score([y for _, y in blobs(1, 4_000)], probas[:, 1]) > 0.4


WRAPPINGS = {
    "bare": lambda: ss.Calibrated(LR()),
    "focused": MODELS["focused"],
    "over, tree": MODELS["over, tree"],
    "hybrid": MODELS["hybrid"],
    "around a calibrated one": lambda: ss.Calibrated(ss.SMOTE(ss.Calibrated(LR()), {0: 4, 1: 1})),
    "auto": MODELS["auto"],
}


@pytest.mark.slow_except("bare", "hybrid")
@pytest.mark.parametrize("name", WRAPPINGS)
def test_the_balanced_decision_is_the_real_probability_moved_to_the_desired_mix(name):
    events = blobs(0, 6_000)
    model = train(WRAPPINGS[name](), events)
    desired, prior = model.sampler.shares, model._calibrator.prior
    for x, _ in events[:300]:
        decision, proba = model.predict_both_one(x)
        assert decision == max(proba, key=lambda y: proba[y] * desired[y] / prior[y])


@pytest.mark.slow
def test_a_stray_label_is_never_the_balanced_decision():
    events = [(x, 2 if i in (100, 900) else y) for i, (x, y) in enumerate(blobs(0, 3_000))]
    model = train(ss.Calibrated(naive_bayes.GaussianNB(), seed=1), events)
    assert {model.predict_balanced_one(x) for x, _ in events} == {0, 1}
