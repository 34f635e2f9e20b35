from collections import Counter

import numpy as np
import pytest
from river import ensemble, tree

import streamsample as ss
from tests.streams import Recorder, binary, blobs, distance, train


@pytest.mark.parametrize("method", ["over", "under"])
def test_each_member_meets_the_mix_with_its_own_poisson_draws(method):
    labels = binary(0, (0.1, 20_000))
    model = ss.ResampledBagging(Recorder(), method=method, n_models=3, seed=1)
    train(model, enumerate(labels.tolist()))
    uses = np.array([np.bincount([x for x, _ in m.events], minlength=20_000) for m in model])
    assert all(distance(labels, member) < 0.02 for member in uses)
    of_pivot = uses[:, labels == model.sampler.pivot]
    assert (of_pivot.mean(), of_pivot.var()) == pytest.approx((1, 1), abs=0.07)
    assert np.abs(np.corrcoef(of_pivot) - np.eye(3)).max() < 0.07
    assert model.sampler.seen == Counter(labels.tolist())


def test_the_prediction_is_the_mean_of_the_members():
    model = train(ss.ResampledBagging(tree.HoeffdingTreeClassifier(), seed=1), blobs(0, 500))
    votes = [member.predict_proba_one({"a": 1.0})[1] for member in model]
    assert len(set(votes)) == len(model) == 10
    assert model.predict_proba_one({"a": 1.0})[1] == pytest.approx(np.mean(votes))


def test_members_of_a_random_model_have_numbers_of_their_own():
    model = ss.ResampledBagging(ensemble.BaggingClassifier(Recorder(), 2), n_models=3, seed=1)
    for member in model:
        train(member, blobs(0, 50))
    assert len({str(member.models[0].events) for member in model}) == 3
