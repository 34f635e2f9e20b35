from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import (
    checks,
    ensemble,
    feature_extraction,
    forest,
    imblearn,
    linear_model,
    naive_bayes,
    preprocessing,
    tree,
)

import streamsample as ss
from tests.streams import EVEN, Recorder, binary, blobs, distance, draws, train

NAMES = {"RandomUnderSampler": "under", "RandomOverSampler": "over", "RandomSampler": "hybrid"}
each_wrapper = pytest.mark.parametrize("name", NAMES)


class BatchRecorder(Recorder):
    def learn_many(self, X, y, w=1.0):
        assert len(X), "an empty batch"
        self.events += zip(X["id"], y, strict=True)
        self.weights += np.broadcast_to(w, len(X)).tolist()


@each_wrapper
def test_the_model_learns_what_the_sampler_draws(name):
    labels = binary(0, (0.05, 3_000))
    model = train(getattr(ss, name)(Recorder(), EVEN, seed=1), enumerate(labels))
    uses = draws(ss.StreamSampler(EVEN, method=NAMES[name], seed=1), labels)
    assert [x for x, _ in model.classifier.events] == np.arange(3_000).repeat(uses).tolist()
    assert model.sampler.kept == Counter(model.classifier.labels)


@each_wrapper
@pytest.mark.parametrize("library", [imblearn, ss])
def test_a_program_for_river_runs_on_either_import(library, name):
    inner = linear_model.LogisticRegression()
    arguments = (0.8, 42) if name == "RandomSampler" else (42,)
    model = getattr(library, name)(inner, {False: 0.4, True: 0.6}, *arguments)
    train(model, blobs(0, 3_000))
    assert (model.seed, model.desired_dist[True], model.classifier) == (42, 0.6, inner)
    assert model.predict_proba_one({"a": 1.5}) == inner.predict_proba_one({"a": 1.5})
    assert model.predict_one({"a": 1.5})


def test_the_hybrid_without_a_target_makes_one_update_an_event():
    model = train(ss.RandomSampler(Recorder(), seed=1), blobs(0, 2_000))
    assert len(model.classifier.events) == pytest.approx(2_000, rel=0.1)


@pytest.mark.parametrize("wrap", [ss.RandomUnderSampler, ss.RandomSampler, ss.ReplayOverSampler])
def test_mutate_sets_the_mix_from_the_next_event(wrap):
    events = blobs(0, 10_000, (0.9, 0.1))
    model = train(wrap(Recorder(), multiplier=2, seed=1), events)
    model.mutate({"desired_dist": {0: 1, 1: 3}})
    with pytest.raises(ValueError, match="share of class 0"):
        model.mutate({"desired_dist": {0: -1}})
    assert (model.clone().desired_dist, model.multiplier) == ({0: 1, 1: 3}, None)
    model.classifier.events.clear()
    assert np.mean(train(model, events).classifier.labels) == pytest.approx(0.75, abs=0.01)


def test_mutate_reaches_the_model_inside():
    model = ss.RandomSampler(preprocessing.StandardScaler() | linear_model.LogisticRegression())
    model.mutate({"sampling_rate": 0.1, "classifier": {"LogisticRegression": {"l2": 0.5}}})
    assert model.classifier["LogisticRegression"].l2 == 0.5
    assert train(model, blobs(0, 5_000)).sampler.kept.total() == pytest.approx(500, rel=0.15)


@pytest.mark.parametrize("wrap", [ss.RandomOverSampler, ss.RandomSampler])
def test_weights_stand_for_the_repeats(wrap):
    repeated, weighted = (wrap(Recorder(), seed=1, weighted=flag) for flag in (False, True))
    for i, y in enumerate(binary(0, (0.05, 1_000))):
        repeated.learn_one(i, y, w=2)
        weighted.learn_one(i, y, w=2)
    calls = weighted.classifier
    repeats = Counter(x for x, _ in repeated.classifier.events)
    assert list(zip(calls.events, calls.weights, strict=True)) == [
        (event, 2 * repeats[event[0]]) for event in dict.fromkeys(repeated.classifier.events)
    ]


@pytest.mark.parametrize(
    "model",
    [
        naive_bayes.GaussianNB(),
        forest.ARFClassifier(),
        ensemble.SRPClassifier(),
        preprocessing.StandardScaler() | naive_bayes.GaussianNB(),
        ensemble.BaggingClassifier(naive_bayes.GaussianNB()),
    ],
    ids=str,
)
def test_weighted_refuses_a_model_that_would_not_use_the_weight(model):
    with pytest.raises(ValueError, match="learns from w"):
        ss.RandomOverSampler(model, weighted=True)


@each_wrapper
@pytest.mark.parametrize("library", [pd, pl])
def test_batches_meet_the_mix_and_weights_follow_their_rows(name, library):
    labels = binary(0, (0.02, 20_000))
    model = getattr(ss, name)(BatchRecorder(), seed=1)
    for ids in np.split(np.arange(20_000), [0, 30, 60, 90, 120, 150, 1_000, 5_000]):
        X, y = library.DataFrame({"id": ids}), library.Series(labels[ids])
        model.learn_many(X, y, w=library.Series(ids * 2.0))
    ids, taught = np.transpose(model.classifier.events)
    assert (labels[ids] == taught).all() and (ids * 2.0 == model.classifier.weights).all()
    assert distance(taught, None) < 0.01


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_pipeline_learns_and_predicts_in_batches(library, weighted):
    rows, labels = zip(*blobs(0, 3_000), strict=True)
    sampled = ss.RandomOverSampler(linear_model.LogisticRegression(), seed=1, weighted=weighted)
    model = preprocessing.StandardScaler() | sampled
    X, y = library.DataFrame(list(rows)), library.Series(labels)
    for start in range(0, 3_000, 100):
        model.learn_many(X[start : start + 100], y[start : start + 100])
    assert np.mean(np.asarray(model.predict_many(X))[np.equal(labels, 1)]) > 0.8
    assert np.asarray(model.predict_proba_many(X))[0, 1] == pytest.approx(
        model.predict_proba_one(rows[0])[True]
    )


def test_a_malformed_batch_is_refused_before_it_is_counted():
    model = ss.RandomUnderSampler(linear_model.LogisticRegression())
    with pytest.raises(ValueError, match="X has 2 rows, but y has 3"):
        model.learn_many(pd.DataFrame({"a": [1, 2]}), pd.Series([0, 1, 0]))
    assert not model.sampler.seen


@pytest.mark.slow
@each_wrapper
def test_batch_methods_exist_when_the_model_has_them(name):
    wrap = getattr(ss, name)
    assert not hasattr(wrap(preprocessing.StandardScaler() | tree.SGTClassifier()), "learn_many")
    checks.check_estimator(wrap(naive_bayes.GaussianNB(), seed=1))


@pytest.mark.parametrize("bad", [{"sampling_rate": -1}, {"multiplier": 2}, {"seed": 2}])
def test_a_refused_mutation_changes_nothing(bad):
    model = ss.RandomSampler(Recorder(), EVEN, seed=np.int64(1))
    with pytest.raises(ValueError):
        model.mutate({"desired_dist": {0: 1, 1: 3}, **bad})
    assert model.desired_dist == model.sampler.shares == EVEN


@each_wrapper
def test_a_text_pipeline_learns_a_series_of_texts(name):
    labels = pd.Series(binary(0, (0.1, 400)))
    texts = labels.map({0: "see you now", 1: "win cash now"})
    bare = feature_extraction.BagOfWords() | naive_bayes.MultinomialNB()
    model = getattr(ss, name)(bare.clone(), seed=1)
    for learner in (bare, model):
        learner.learn_many(texts, labels)
    assert model.predict_many(texts).tolist() == bare.predict_many(texts).tolist()
    assert list(model.predict_proba_one("now").values()) == pytest.approx([0.5, 0.5], abs=0.01)
