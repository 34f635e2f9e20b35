import numpy as np
import pandas as pd
import polars as pl
import pytest
from imblearn.pipeline import make_pipeline as make_peer_pipeline
from scipy.sparse import csr_array
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import AdaBoostClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from streamsample.batch import (
    SMOTE,
    RandomOverSampler,
    RandomUnderSampler,
    Resampled,
    ResampledBagging,
    ResampledBoosting,
    TomekLinks,
)
from tests.batch.kinds import members
from tests.batch.tables import SAMPLERS, make_table, seeded, unlike_repeated_rows

pytestmark = pytest.mark.filterwarnings("ignore::streamsample.batch.ResamplingWarning")

X, y = make_table(270, 30)
NEW_X, NEW_Y = make_table(4_500, 500, seed=1)
ENSEMBLES = [ResampledBagging, ResampledBoosting]
KINDS = [Resampled, *ENSEMBLES]


def build(kind, sampler, estimator=None, **options):
    if kind is Resampled:
        return Resampled(sampler, estimator or DecisionTreeClassifier(max_depth=2, random_state=0))
    return kind(sampler, estimator, **{"n_estimators": 5, "random_state": 0} | options)


class Spy(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        self.X_, self.y_, self.weights_ = X, y, sample_weight
        self.model_ = GaussianNB().fit(X, y)
        self.classes_ = self.model_.classes_
        return self

    def predict(self, X):
        return self.model_.predict(X)


@pytest.mark.slow
@parametrize_with_checks(
    [
        Resampled(None, LogisticRegression(tol=1e-10)),
        Resampled(seeded(SMOTE), LogisticRegression()),
        build(ResampledBagging, RandomUnderSampler()),
        build(ResampledBagging, SMOTE(), RidgeClassifier(), n_estimators=3),
        build(ResampledBoosting, RandomUnderSampler()),
    ],
    expected_failed_checks=unlike_repeated_rows,
)
def test_the_classifiers_pass_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.slow_except("RandomUnderSampler", "SMOTEENN", "TomekLinks")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_any_sampler_serves_and_is_left_as_it_was(sampler, kind):
    given = seeded(sampler)
    model = build(kind, given).fit(X, np.array(["ok", "fraud"])[y])
    assert balanced_accuracy_score(NEW_Y, model.predict(NEW_X) == "fraud") > 0.6
    assert vars(given) == vars(seeded(sampler))


def test_resampled_as_a_pipelines_last_step_predicts_as_imbalanced_learns_pipeline():
    steps = [seeded(SMOTE, multiplier=3), seeded(RandomUnderSampler)]
    ours = make_pipeline(StandardScaler(), Resampled(steps, LogisticRegression())).fit(X, y)
    peer = make_peer_pipeline(StandardScaler(), *steps, LogisticRegression()).fit(X, y)
    assert ours.predict_proba(NEW_X) == pytest.approx(peer.predict_proba(NEW_X))
    assert [len(step.sample_indices_) for step in ours[-1].sampler_] == [360, 180]


def test_a_grid_search_reaches_the_sampler():
    model = Resampled(seeded(SMOTE), LogisticRegression())
    search = GridSearchCV(model, {"sampler__multiplier": [1, 9]}, scoring="recall", cv=2)
    assert search.fit(X, y).best_params_ == {"sampler__multiplier": 9}


@pytest.mark.parametrize("nothing", [None, "passthrough", [], ["passthrough", None]])
def test_a_grid_can_have_no_resampling_among_its_samplers(nothing):
    ours = Resampled(nothing, GaussianNB()).fit(X, y).predict_proba(NEW_X)
    assert (ours == GaussianNB().fit(X, y).predict_proba(NEW_X)).all()


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("kind", [Resampled, ResampledBagging])
def test_weights_follow_their_rows_through_a_pipeline(kind, routing):
    ids = np.arange(1.0, len(y) + 1)
    steps = [seeded(RandomOverSampler, multiplier=3), seeded(RandomUnderSampler)]
    with config_context(enable_metadata_routing=routing):
        spy = Spy().set_fit_request(sample_weight=True) if routing else Spy()
        name = "sample_weight" if routing else f"{kind.__name__.lower()}__sample_weight"
        pipeline = make_pipeline("passthrough", build(kind, steps, spy))
        pipeline.fit(ids[:, None], y, **{name: ids})
    for member in members(pipeline[-1]):
        assert len(member.y_) == 180 and (member.weights_ == member.X_[:, 0]).all()
        assert (member.y_ == y[member.weights_.astype(int) - 1]).all()


@pytest.mark.parametrize("kind", ENSEMBLES)
@pytest.mark.parametrize("sampler", [RandomUnderSampler, SMOTE])
def test_each_member_has_its_own_rows_at_the_asked_mix(sampler, kind):
    model = kind(sampler(desired_dist={0: 3, 1: 1}, random_state=0), Spy(), n_estimators=4)
    again = clone(model).fit(X, y)
    rows = [member.X_.tobytes() for member in model.fit(X, y).estimators_]
    assert len(set(rows)) == len(rows) > 1
    assert rows == [member.X_.tobytes() for member in again.estimators_]
    assert {member.y_.mean() for member in model.estimators_} == {0.25}


def test_bagging_makes_members_differ_where_the_sampler_does_not():
    def distinct(sampler, **options):
        model = build(ResampledBagging, sampler, Spy(), **options).fit(X, y)
        rows = [member.X_ for member in model.estimators_]
        return len({each.tobytes() for each in rows}), len(np.unique(rows[0])) == rows[0].size

    assert distinct(TomekLinks()) == (5, False)
    assert distinct(TomekLinks(), bootstrap=False) == (1, True)
    assert distinct(RandomUnderSampler()) == (5, True)
    assert distinct(RandomUnderSampler(multiplier=1.1)) == (5, False)


@pytest.mark.parametrize("member", [None, make_pipeline(ExtraTreeClassifier())])
def test_each_member_has_a_seed_of_its_own_that_the_ensembles_decides(member):
    def answers():
        model = build(ResampledBagging, None, member, bootstrap=False).fit(X, y)
        return [each.predict(NEW_X).tobytes() for each in model.estimators_]

    assert answers() == answers() and len(set(answers())) == 5


@pytest.mark.parametrize("kind", ENSEMBLES)
def test_the_feature_that_decides_is_the_important_one(kind):
    importances = (
        kind(RandomUnderSampler(), random_state=0).fit(X, X[:, 1] > 1).feature_importances_
    )
    assert importances.argmax() == 1 and importances.sum() == pytest.approx(1)


def test_boosting_keeps_no_member_that_is_worse_than_chance():
    class Contrary(Spy):
        def predict(self, X):
            return 1 - super().predict(X)

    with pytest.raises(ValueError, match="no member was better than chance"):
        build(ResampledBoosting, RandomUnderSampler(), Contrary()).fit(X, y)


@pytest.mark.parametrize("kind", ENSEMBLES)
def test_with_metadata_routing_the_default_members_get_the_weights(kind):
    model, weights = build(kind, RandomUnderSampler()), 1 + 9.0 * (X[:, 0] > 0)
    unweighted = model.fit(X, y).predict_proba(NEW_X)
    weighted = model.fit(X, y, sample_weight=weights).predict_proba(NEW_X)
    with config_context(enable_metadata_routing=True):
        routed = make_pipeline(model).fit(X, y, sample_weight=weights).predict_proba(NEW_X)
        CalibratedClassifierCV(model, cv=2).fit(X, y, sample_weight=weights)
    assert (routed == weighted).all() and (routed != unweighted).any()


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [None, KNeighborsClassifier()])
def test_bagging_gives_the_same_model_with_one_job_or_two(estimator):
    one, two = (build(ResampledBagging, SMOTE(), estimator, n_jobs=n).fit(X, y) for n in (1, 2))
    assert (one.predict_proba(NEW_X) == two.predict_proba(NEW_X)).all()


@pytest.mark.parametrize("counts", [(100, 100), (70, 70, 70)])
def test_boosting_with_nothing_to_resample_is_adaboost(counts):
    X, y = make_table(*counts)
    ours = ResampledBoosting(RandomUnderSampler(), n_estimators=8, learning_rate=0.7).fit(X, y)
    peer = AdaBoostClassifier(n_estimators=8, learning_rate=0.7).fit(X, y)
    assert ours.estimator_weights_ == pytest.approx(peer.estimator_weights_)
    assert (ours.predict(NEW_X) == peer.predict(NEW_X)).all()


@pytest.mark.parametrize("sampler", [RandomUnderSampler, SMOTE])
def test_boosting_starts_at_the_resampled_mix_and_scales_given_weights(sampler):
    given = np.where(X[:, 2] > 0, 3.0, 0.0)
    first = build(ResampledBoosting, sampler(), Spy()).fit(X, y).estimators_[0]
    assert first.weights_ == pytest.approx(1)
    model = build(ResampledBoosting, sampler(), Spy()).fit(X, y, sample_weight=given)
    for member in model.estimators_:
        real = np.isin(member.X_[:, 2], X[:, 2])
        assert ((member.weights_ > 0) == (member.X_[:, 2] > 0))[real].all()


@pytest.mark.slow
def test_boosting_stays_finite_over_many_rounds():
    X, y = make_table(100, 10, gap=4)
    model = build(ResampledBoosting, RandomUnderSampler(), n_estimators=300, learning_rate=3)
    assert np.isfinite(model.fit(X, y).estimator_weights_).all()
    assert model.score(X, y) > 0.9


@pytest.mark.slow_except("Boosting")
@pytest.mark.parametrize("kind", KINDS)
def test_decisions_hold_for_the_resampled_mix_and_one_call_gives_the_real_one(kind):
    X, y = make_table(1_800, 200, seed=2)
    model = build(kind, seeded(RandomUnderSampler), n_estimators=15)
    assert model.fit(X, y).predict(NEW_X)[NEW_Y == 1].mean() > 0.65
    assert model.predict_proba(NEW_X)[:, 1].mean() > 0.2
    real = CalibratedClassifierCV(model).fit(X, y).predict_proba(NEW_X)[:, 1]
    assert real.mean() == pytest.approx(0.1, rel=0.15)


@pytest.mark.slow_except("SMOTE-ResampledBagging", "RandomUnderSampler-ResampledBoosting")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sampler", [RandomUnderSampler, SMOTE])
@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, csr_array, np.ndarray.tolist])
def test_every_container_gives_the_same_model(form, sampler, kind):
    expected = build(kind, seeded(sampler)).fit(X, y).predict_proba(X)
    found = build(kind, seeded(sampler)).fit(form(X), y.tolist()).predict_proba(form(X))
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sampler", [RandomUnderSampler, SMOTE])
def test_trees_learn_from_missing_values(sampler, kind):
    gaps = np.where(y[:, None] == 1, np.nan, X)
    assert build(kind, seeded(sampler)).fit(gaps, y).score(gaps, y) == 1


@pytest.mark.parametrize("kind", [Resampled, ResampledBagging])
def test_a_member_may_be_a_pipeline_over_text_columns(kind):
    frame = pd.DataFrame({"size": X[:, 0], "kind": np.where(y, "odd", "plain")})
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    model = build(kind, SMOTE(), make_pipeline(encoder, GaussianNB())).fit(frame, y)
    assert (model.score(frame, y), list(model.feature_names_in_)) == (1, ["size", "kind"])


@pytest.mark.parametrize("kind", ENSEMBLES)
def test_a_class_that_the_sampler_drops_is_never_predicted(kind):
    X, y = make_table(100, 50, 20, gap=2)
    model = build(kind, RandomUnderSampler(desired_dist={0: 1, 1: 0, 2: 1})).fit(X, y)
    assert set(model.predict(X)) == {0, 2}
    assert model.predict_proba(X).sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (Resampled(GaussianNB(), SMOTE()), TypeError, "estimator must be a classifier, got SMOTE"),
        (Resampled([StandardScaler()], GaussianNB()), TypeError, r"Scaler\(\) from sklearn"),
        (Resampled(SMOTE, GaussianNB()), TypeError, "sampler must be .* got <class"),
        (ResampledBagging(SMOTE(), oob_score="f1"), ValueError, "oob_score must be"),
        (ResampledBagging(SMOTE(), oob_score=True, n_estimators=2), ValueError, "3 or more"),
        (ResampledBagging("smote"), TypeError, "sampler must be"),
        (ResampledBagging(SMOTE(), LinearRegression()), TypeError, "must be a classifier"),
        (ResampledBagging(SMOTE(), n_estimators=0), ValueError, "n_estimators"),
        (ResampledBagging(SMOTE(), bootstrap="no"), ValueError, "bootstrap"),
        (ResampledBagging(SMOTE(k_neighbors=0)), ValueError, "k_neighbors"),
        (ResampledBagging(SMOTE(), DecisionTreeClassifier(max_depth=0)), ValueError, "max_depth"),
        (ResampledBoosting(SMOTE(), KNeighborsClassifier()), TypeError, "no sample_weight"),
        (ResampledBoosting(SMOTE(), learning_rate=0), ValueError, "learning_rate"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing_fitted(model, error, message):
    with pytest.raises(error, match=message):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)
