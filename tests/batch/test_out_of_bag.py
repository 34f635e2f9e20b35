import pickle

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE as PeerSMOTE
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import BaggingClassifier
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from streamsample.batch import (
    SMOTE,
    EditedNearestNeighbours,
    NearMiss,
    RandomOverSampler,
    RandomUnderSampler,
    Resampled,
    ResampledBagging,
)
from tests.batch.tables import make_table

X, y = make_table(270, 30)


def forest(sampler, estimator=None, **options):
    options = {"n_estimators": 12, "oob_score": True, "random_state": 0} | options
    return ResampledBagging(sampler, estimator, **options)


@pytest.mark.slow_except("None-auto", "RandomUnderSampler()-True")
@pytest.mark.filterwarnings("ignore::streamsample.batch.ResamplingWarning")
@pytest.mark.parametrize("bootstrap", ["auto", True])
@pytest.mark.parametrize(
    "sampler",
    [
        None,
        RandomUnderSampler(),
        RandomOverSampler(),
        SMOTE(),
        NearMiss(),
        EditedNearestNeighbours(),
        PeerSMOTE(),
    ],
    ids=repr,
)
def test_labels_that_are_noise_cannot_be_predicted_out_of_bag(sampler, bootstrap):
    X, y = make_table(800, 200, gap=0)
    model = forest(sampler, bootstrap=bootstrap, n_estimators=6).fit(X, y)
    assert roc_auc_score(y, model.predict_proba(X)[:, 1]) > 0.6  # even NearMiss learns the noise
    assert roc_auc_score(y, model.oob_decision_function_[:, 1]) == pytest.approx(0.5, abs=0.07)


def test_the_out_of_bag_recall_foretells_that_on_new_rows():
    model = forest(RandomUnderSampler(), oob_score=recall_score, n_estimators=45)
    model.fit(*make_table(3_000, 500))
    X, y = make_table(3_000, 3_000, seed=1)
    assert model.oob_score_ == pytest.approx(recall_score(y, model.predict(X)), abs=0.04)


def test_each_row_is_predicted_by_the_third_of_the_members_that_lack_it():
    X, y = make_table(100, 20, 2)
    model = forest(None, KNeighborsClassifier()).fit(X, np.array(["c", "b", "a"])[y])
    lacks = np.array([~np.isin(np.arange(len(y)), rows) for rows in model.estimators_samples_])
    votes = np.array([member.predict_proba(X) for member in model.estimators_])
    assert (lacks.sum(axis=0) == 4).all()
    assert model.oob_decision_function_ == pytest.approx((votes * lacks[..., None]).sum(axis=0) / 4)
    assert model.oob_score_ == (model.oob_decision_function_.argmax(axis=1) == 2 - y).mean()


class Remembering(KNeighborsClassifier):
    def fit(self, X, y):
        self.X_ = X
        return super().fit(X, y)


@pytest.mark.parametrize("oob_score", [False, True])
def test_each_members_rows_are_those_that_it_trained_on(oob_score):
    samplers = [RandomOverSampler(multiplier=2), RandomUnderSampler()]
    model = forest(samplers, Remembering(), oob_score=oob_score, bootstrap=True).fit(X, y)
    for member, rows in zip(model.estimators_, model.estimators_samples_, strict=True):
        assert sorted(X[rows, 0]) == sorted(member.X_[:, 0]) and (np.diff(rows) >= 0).all()
    with pytest.raises(AttributeError, match="a pickle or a copy leaves out"):
        _ = pickle.loads(pickle.dumps(model)).estimators_samples_


def test_a_fit_without_oob_score_leaves_no_stale_score():
    model = forest(RandomUnderSampler()).fit(X, y).set_params(oob_score=False).fit(X, y)
    assert not hasattr(model, "oob_score_") and not hasattr(model, "oob_decision_function_")


def test_oob_score_refuses_a_class_of_one_row():
    with pytest.raises(ValueError, match="2 rows of each class, but class 1 has 1"):
        forest(RandomUnderSampler()).fit(*make_table(50, 1))


@pytest.mark.slow
def test_rows_that_scikit_learns_bagging_holds_out_have_no_synthetic_children():
    X, y = make_table(720, 80, features=10, gap=0)
    member = Resampled(SMOTE(), DecisionTreeClassifier())
    model = BaggingClassifier(member, n_estimators=25, oob_score=True, random_state=0).fit(X, y)
    assert roc_auc_score(y, model.oob_decision_function_[:, 1]) == pytest.approx(0.5, abs=0.1)


def test_a_metric_that_fails_leaves_the_fitted_model_as_it_was():
    model = forest(RandomUnderSampler()).fit(X, y)
    before = dict(vars(model))
    with pytest.raises(TypeError):
        model.set_params(oob_score=lambda truth: 0).fit(X[:100, :2], y[:100])
    assert all(vars(model)[name] is before[name] for name in before.keys() - {"oob_score"})


def test_the_members_rows_take_far_less_memory_than_their_positions_would():
    X, y = make_table(20_000, 200)
    model = ResampledBagging(RandomOverSampler(), DummyClassifier(), n_estimators=2).fit(X, y)
    n_positions = sum(map(len, model.estimators_samples_))
    assert n_positions == 80_000 and len(pickle.dumps(vars(model))) < n_positions / 2
