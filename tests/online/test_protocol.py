"""Every classifier of ours is a well-behaved river classifier."""

import pickle

import pytest
from river import (
    base,
    checks,
    ensemble,
    evaluate,
    linear_model,
    metrics,
    naive_bayes,
    preprocessing,
    tree,
)
from sklearn.metrics import roc_auc_score

import streamsample as ss
from tests.streams import EVEN, blobs, predictions, train

WRAPPERS = {
    "under": ss.RandomUnderSampler,
    "focused": ss.FocusedUnderSampler,
    "over": ss.RandomOverSampler,
    "hybrid": ss.RandomSampler,
    "replay": ss.ReplayOverSampler,
    "smote": ss.SMOTE,
    "bagging": lambda model, **options: ss.ResampledBagging(model, n_models=2, **options),
    "calibrated": lambda model, **options: ss.Calibrated(ss.RandomUnderSampler(model, **options)),
    "auto": ss.AutoSampler,
}
pytestmark = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


@pytest.mark.slow
@pytest.mark.parametrize("model", [linear_model.LogisticRegression, tree.HoeffdingTreeClassifier])
def test_rivers_checks_pass(wrap, model):
    wrapped = wrap(model(), seed=1)
    assert wrapped._unit_test_skips() == model()._unit_test_skips()
    checks.check_estimator(wrapped)


@pytest.mark.slow
def test_a_pickle_resumes_identically_and_a_clone_starts_afresh(wrap):
    events = blobs(0, 2_000, (0.85, 0.1, 0.05))
    model = preprocessing.StandardScaler() | wrap(naive_bayes.GaussianNB(), seed=1)
    first = predictions(model, events[:1_000])
    restored, clone = pickle.loads(pickle.dumps(model)), model.clone()
    assert predictions(restored, events[1_000:]) == predictions(model, events[1_000:])
    assert predictions(clone, events[:1_000]) == first


def test_predicting_does_not_change_what_is_learned(wrap):
    events = blobs(0, 1_000)
    asked, silent = (wrap(linear_model.LogisticRegression(), seed=1) for _ in range(2))
    predictions(asked, events)
    assert predictions(train(silent, events), events[:50]) == predictions(asked, events[:50])


def test_a_refused_label_changes_nothing(wrap):
    pipeline = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    model = train(wrap(pipeline, desired_dist=EVEN, seed=1), blobs(0, 500))
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="did you mean 1"):
        model.learn_one({"a": 1.0, "b": 1.0}, "1")
    assert pickle.dumps(model) == before


def test_a_label_that_a_new_target_leaves_out_changes_nothing(wrap):
    model = train(wrap(naive_bayes.GaussianNB(), seed=1), blobs(0, 300, (0.6, 0.2, 0.2)))
    model.sampler.retarget(EVEN)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="not in desired_dist"):
        model.learn_one({"a": 1.0, "b": 1.0}, 2)
    assert pickle.dumps(model) == before


def test_keywords_that_the_bare_model_is_spared_do_no_harm(wrap):
    plain, weighted = (
        preprocessing.StandardScaler() | wrap(naive_bayes.GaussianNB(), seed=1) for _ in range(2)
    )
    for x, y in blobs(0, 200):
        plain.learn_one(x, y)
        weighted.learn_one(x, y, w=2)
    assert weighted.predict_proba_one(x, t=1) == pytest.approx(plain.predict_proba_one(x))


@pytest.mark.slow_except("under", "replay")
def test_a_wrapper_learns_in_an_ensemble_with_late_labels(wrap):
    member = wrap(preprocessing.StandardScaler() | linear_model.LogisticRegression(), seed=1)
    model = ensemble.BaggingClassifier(member, n_models=2, seed=1)
    score = evaluate.progressive_val_score(blobs(0, 1_500), model, metrics.ROCAUC(), delay=20)
    assert score.get() > 0.8


@pytest.mark.slow_except("under", "over", "hybrid", "replay", "smote", "calibrated")
def test_the_decision_is_the_most_probable_class(wrap):
    events = blobs(0, 1_000, (0.8, 0.15, 0.05))
    model = train(wrap(naive_bayes.GaussianNB(), seed=1), events)
    for x, _ in events[:100]:
        proba = model.predict_proba_one(x)
        assert model.predict_one(x) == max(proba, key=proba.get)


@pytest.mark.slow_except("under")
def test_memory_stops_growing(wrap):
    model = wrap(linear_model.LogisticRegression(), seed=1)
    events = blobs(0, 8_000, (0.8, 0.2))
    size = len(pickle.dumps(train(model, events)))
    assert len(pickle.dumps(train(model, events * 2))) < 1.02 * size


@pytest.mark.parametrize(
    "model", [linear_model.LinearRegression(), linear_model.LogisticRegression, {}]
)
def test_what_is_no_classifier_is_refused(wrap, model):
    with pytest.raises(TypeError, match="classifier"):
        wrap(model)


def test_mutate_reaches_the_models_that_learn(wrap):
    def nested(model, attrs):
        name = "model" if isinstance(model, ss.Calibrated) else "classifier"
        return {name: nested(getattr(model, name), attrs)} if hasattr(model, "sampler") else attrs

    mutated, built = (wrap(linear_model.LogisticRegression(l2=l2), seed=1) for l2 in (0.0, 0.5))
    mutated.mutate(nested(mutated, {"l2": 0.5}))
    assert predictions(mutated, blobs(0, 300)) == predictions(built, blobs(0, 300))


def test_a_model_that_changes_its_features_spoils_no_later_use(wrap):
    class Doubling(base.Classifier):
        largest = 0.0

        def learn_one(self, x, y):
            Doubling.largest = max(Doubling.largest, x["a"])
            x["a"] *= 2

        def predict_proba_one(self, x):
            return {}

    train(wrap(Doubling(), seed=1), [({"a": 1.0}, int(i % 10 == 9)) for i in range(300)])
    assert Doubling.largest == 1


@pytest.mark.parametrize("labels", [[1, 2], [0, 1, 2], [-1, 0], ["ok"], [0.0, 1.0, -1.0]])
def test_a_binary_model_is_refused_labels_that_it_would_misread(wrap, labels):
    def new(**options):
        return wrap(preprocessing.StandardScaler() | linear_model.LogisticRegression(), **options)

    with pytest.raises(ValueError, match="binary: LogisticRegression"):
        new(desired_dist=dict.fromkeys(labels, 1))
    model = pickle.loads(pickle.dumps(train(new(), [({"a": 1.0}, y) for y in labels[:-1]])))
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="binary: LogisticRegression"):
        model.learn_one({"a": 1.0}, labels[-1])
    assert pickle.dumps(model) == before


@pytest.mark.slow_except("-1-under", "-1-calibrated", "-1-auto")
@pytest.mark.parametrize("first", [-1, 1])
def test_minus_one_serves_a_binary_model_as_zero_does(wrap, first):
    events = [({"a": 0.0, "b": 0.0}, max(first, 0)), *blobs(0, 1_000)]
    signed = [(x, 2 * y - 1) for x, y in events]
    plain, other = (
        train(wrap(linear_model.LogisticRegression(), seed=1), e) for e in (events, signed)
    )
    for x, _ in events[:20]:
        assert other.predict_proba_one(x)[1] == pytest.approx(plain.predict_proba_one(x)[1])


@pytest.mark.slow_except("under", "bagging", "auto")
def test_what_a_model_has_learned_is_kept(wrap):
    events = blobs(0, 5_000)
    model = wrap(train(linear_model.LogisticRegression(), events), seed=1)
    train(model, [({}, 0), ({}, 1)])  # a calibrator waits for both classes
    scores = [model.predict_proba_one(x)[1] for x, _ in events]
    assert roc_auc_score([y for _, y in events], scores) > 0.9
    assert model.clone().predict_proba_one({"a": 3.0})[1] == 0.5
