"""A wrapper's parameter has one value, which the model, its sampler and its clones all obey."""

import pickle

import numpy as np
import pytest
from river import base, linear_model

import streamsample as ss
from tests.streams import EVEN, Recorder, binary, distance, train

WRAPPERS = [
    ss.RandomUnderSampler,
    ss.RandomOverSampler,
    ss.RandomSampler,
    ss.ReplayOverSampler,
    ss.SMOTE,
    ss.ResampledBagging,
    ss.AutoSampler,
]
OTHER_VALUES = {
    "seed": 7,
    "memory": None,
    "feedback": False,
    "actual_dist": EVEN,
    "max_repeats": 2,
    "buffer_size": 2,
    "k_neighbors": 2,
    "n_models": 2,
    "method": "under",
    "weighted": True,
}


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_what_cannot_change_is_refused(wrap):
    model = wrap(Recorder(), seed=1)
    before = model._get_params()
    for name in before.keys() & OTHER_VALUES.keys():
        with pytest.raises(AttributeError, match=f"{name} cannot be changed"):
            setattr(model, name, OTHER_VALUES[name])
        assert getattr(model.clone({name: OTHER_VALUES[name]}), name) == OTHER_VALUES[name]
    assert model._get_params() == before


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_the_target_is_the_same_whoever_sets_it(wrap):
    model, given = wrap(Recorder(), seed=1), {0: 3, 1: 1}
    model.sampler.retarget(given)
    given[0] = model.desired_dist[1] = 99
    for same in (model, model.clone(), pickle.loads(pickle.dumps(model))):
        assert same.desired_dist == {0: 3, 1: 1}
    model.desired_dist = EVEN
    assert model.sampler.shares == EVEN


@pytest.mark.parametrize("wrap", [ss.ReplayOverSampler, ss.SMOTE])
def test_the_sampler_of_a_replay_is_an_over_sampler_like_any_other(wrap):
    labels = binary(0, (0.01, 20_000))
    model = wrap(Recorder(), seed=1)
    assert distance(labels, model.sampler.draw_many(labels)) < 0.001
    assert model.sampler.rates[1] == pytest.approx(np.mean(labels == 0) / labels.mean())


def test_the_rates_of_a_replay_follow_its_counts_from_the_start():
    model = train(ss.ReplayOverSampler(Recorder(), {1: 1, 0: 1}), enumerate([1] + [0] * 9))
    assert (model.sampler.pivot, model.sampler.rates) == (0, {0: 1, 1: 9})


def test_bagging_is_one_of_rivers_ensembles():
    model = ss.ResampledBagging(Recorder(), n_models=1)
    assert isinstance(model, base.Ensemble) and list(model) == model.models
    assert model in {model}


@pytest.mark.parametrize("wrap", [ss.AutoSampler, ss.Calibrated, ss.ResampledBagging])
def test_a_wrapper_with_answers_of_its_own_does_not_pass_on_the_models(wrap):
    assert not hasattr(wrap(linear_model.LogisticRegression()), "predict_proba_many")


def test_a_subclass_may_store_its_arguments_as_rivers_classes_do():
    class Mine(ss.RandomUnderSampler):
        def __init__(self, classifier, desired_dist=None, seed=None):
            self.desired_dist = desired_dist
            super().__init__(classifier, desired_dist, seed)
            self.seed = seed

    model = Mine(Recorder(), EVEN, 3).clone()
    model.sampler.retarget({0: 3, 1: 1})
    assert (model.seed, model.desired_dist) == (3, {0: 3, 1: 1})


def test_a_refusal_by_the_model_leaves_the_target():
    model = ss.RandomUnderSampler(linear_model.LogisticRegression(), EVEN)
    with pytest.raises(ValueError, match="nope"):
        model.mutate({"desired_dist": {0: 3, 1: 1}, "classifier": {"nope": 1}})
    assert model.desired_dist == EVEN
