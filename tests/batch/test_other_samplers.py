"""Samplers that are not ours, in the classifiers and the search."""

import numpy as np
import pandas as pd
import pytest
from imblearn import FunctionSampler, over_sampling, under_sampling
from imblearn.pipeline import make_pipeline as make_peer_pipeline
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from streamsample.batch import (
    SMOTE,
    RandomUnderSampler,
    Resampled,
    ResampledBagging,
    ResampledBoosting,
    ResamplingSearchCV,
)
from tests.batch.kinds import bagging, each_kind, members, resampled, search
from tests.batch.tables import make_table, seeded

X, y = make_table(270, 30)
NEW_X, NEW_Y = make_table(900, 100, seed=1)


def first_of_each(X, y):
    rows = np.concatenate([np.flatnonzero(y == label)[:15] for label in np.unique(y)])
    return np.asarray(X)[rows], y[rows]


class Plain:
    """It has nothing of scikit-learn's."""

    def fit_resample(self, X, y):
        return first_of_each(X, y)


class Weighed(GaussianNB):
    def fit(self, X, y, sample_weight=None):
        self.X_, self.weights_ = X, sample_weight
        return super().fit(X, y, sample_weight)


@pytest.mark.slow_except("resampled")
@each_kind
@pytest.mark.parametrize(
    "sampler",
    [
        over_sampling.SVMSMOTE(random_state=0),
        under_sampling.ClusterCentroids(random_state=0),
        under_sampling.RandomUnderSampler(random_state=0),
        FunctionSampler(func=first_of_each),
        Plain(),
        first_of_each,
    ],
    ids=lambda sampler: type(sampler).__name__,
)
def test_anyones_sampler_balances_the_training_rows_and_is_left_unfitted(sampler, kind):
    before = dict(vars(sampler))
    model = kind(sampler, GaussianNB()).fit(X, np.where(y, "rare", "common"))
    assert members(model)[0].class_prior_[1] > 0.35  # from 0.1; SVMSMOTE falls short of a half
    assert (model.predict(NEW_X) == "rare")[NEW_Y == 1].mean() > 0.6
    assert vars(sampler) == before


def test_a_list_of_theirs_and_ours_is_imbalanced_learns_pipeline():
    steps = [over_sampling.SVMSMOTE(sampling_strategy=0.5, random_state=0), "passthrough"]
    steps.append(seeded(RandomUnderSampler))
    frame = pd.DataFrame(X).add_prefix("x")
    ours = Resampled(steps, LogisticRegression()).fit(frame, y)
    peer = make_peer_pipeline(*steps, LogisticRegression()).fit(frame, y)
    assert ours.predict_proba(frame) == pytest.approx(peer.predict_proba(frame))


@pytest.mark.parametrize("kind", [resampled, bagging, search])
def test_weights_follow_the_rows_of_a_sampler_with_sample_indices(kind):
    model = kind(under_sampling.NearMiss(), Weighed()).fit(X, y, np.exp(X[:, 0]))
    for member in members(model):
        assert member.weights_ == pytest.approx(np.exp(member.X_[:, 0]))


class Mistaken(Plain):
    def __init__(self, sample_indices):
        self.sample_indices_ = sample_indices


@each_kind
@pytest.mark.parametrize("sampler", [Plain(), Mistaken(np.zeros(30, int)), Mistaken([999] * 30)])
def test_weights_are_refused_and_not_dropped_if_the_rows_cannot_be_traced(sampler, kind):
    with pytest.raises(ValueError, match=r"sample_weight cannot follow .* sample_indices_"):
        kind(sampler, GaussianNB()).fit(X, y, np.ones(len(y)))


@pytest.mark.parametrize("kind", [ResampledBagging, ResampledBoosting])
def test_each_member_gets_other_rows_from_a_seeded_sampler_of_theirs(kind):
    model = kind(under_sampling.RandomUnderSampler(random_state=0), Weighed(), n_estimators=3)

    def rows():
        return [frozenset(member.X_[:, 0]) for member in model.fit(X, y).estimators_]

    first = rows()
    assert first == rows() and len(frozenset.union(*first)) > 60


def test_boosting_weights_untraced_rows_as_it_does_traced_ones():
    untraced = ResampledBoosting(lambda X, y: (X, y), n_estimators=10, random_state=0).fit(X, y)
    traced = ResampledBoosting(None, n_estimators=10, random_state=0).fit(X, y)
    assert untraced.estimator_weights_ == pytest.approx(traced.estimator_weights_)


@pytest.mark.parametrize("kind", [resampled, bagging, search])
def test_a_sampler_that_changes_its_input_spoils_neither_x_nor_another_draw(kind):
    def shifting(X, y):
        X += 100
        return X, y

    given = X.copy()
    model = kind(shifting, GaussianNB()).fit(given, y)
    assert (given == X).all()
    assert all(member.theta_ == pytest.approx(100, abs=5) for member in members(model))


def test_the_search_tells_their_smote_from_ours_and_keeps_its_own_amount():
    methods = ["passthrough", SMOTE(), over_sampling.SMOTE()]
    model = ResamplingSearchCV(GaussianNB(), methods=methods, multipliers=[3], cv=3).fit(X, y)
    assert model.cv_results_["method"].tolist() == ["none", "SMOTE()", "SMOTE() from imblearn"]
    assert model.cv_results_["imbalance_ratio"].tolist() == [9, 3, 1]


def test_a_candidate_that_loses_a_class_fails_and_the_search_goes_on():
    methods = ["none", lambda X, y: (X[y == 0], y[y == 0])]
    with pytest.warns(match=r"the sampler left no row of \{1\}"):
        model = ResamplingSearchCV(GaussianNB(), methods=methods, cv=2).fit(X, y)
    assert model.best_method_ == "none"


@each_kind
@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        (lambda X, y: X, "must return X and y"),
        (lambda X, y: (X, y[:10]), "rows and 10 labels"),
        (lambda X, y: (X, y + 1), r"the labels \{2\}, which are not in y"),
    ],
)
def test_what_is_wrong_with_a_samplers_result_is_named(sampler, message, kind):
    with pytest.raises((TypeError, ValueError), match=message):
        kind(sampler, GaussianNB()).fit(X, y)


def test_each_fold_of_a_search_has_a_sampler_of_its_own():
    class Once:
        is_used = False

        def fit_resample(self, X, y):
            assert not self.is_used
            self.is_used = True
            return X, y

    assert search(Once(), GaussianNB()).fit(X, y).best_method_ == "Once"


def test_two_functions_of_one_name_are_two_candidates():
    methods = [lambda X, y: (X, y), lambda X, y: first_of_each(X, y)]
    results = ResamplingSearchCV(GaussianNB(), methods=methods, cv=2).fit(X, y).cv_results_
    assert results["method"].tolist() == ["<lambda>", "<lambda> (2)"]
    assert results["imbalance_ratio"].tolist() == [9, 1]
