"""The classifiers and the search inside and around scikit-learn's own tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.feature_selection import RFECV
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from streamsample.batch import (
    SMOTE,
    RandomOverSampler,
    RandomUnderSampler,
    Resampled,
    ResampledBagging,
    ResampledBoosting,
)
from tests.batch.kinds import bagging, boosting, each_kind, members, resampled, search
from tests.batch.tables import make_table, seeded

X, y = make_table(270, 30)
FRAME = pd.DataFrame(X).add_prefix("x")


class Validated(GaussianNB):
    def fit(self, X, y, sample_weight=None, X_val=None, y_val=None, init_score=None):
        self.X_val_, self.y_val_ = X_val, y_val
        assert (init_score == X[:, 0]).all()
        return super().fit(X, y, sample_weight)


@each_kind
def test_validation_rows_are_left_alone_while_other_parameters_follow_their_rows(kind):
    model = kind(seeded(RandomUnderSampler), Validated())
    model.fit(X, y, X_val=X, y_val=y, init_score=X[:, 0])
    assert all(member.X_val_ is X and member.y_val_ is y for member in members(model))


@pytest.mark.slow
def test_after_over_sampling_only_validation_rows_of_ones_own_stop_a_booster():
    booster = HistGradientBoostingClassifier(
        max_iter=60, max_leaf_nodes=4, early_stopping=True, scoring="roc_auc", random_state=0
    )
    model = Resampled(seeded(RandomOverSampler), booster)
    X, y = make_table(2_000, 40, gap=0.5)
    X_val, y_val = make_table(2_000, 40, gap=0.5, seed=1)
    assert model.fit(X, y).estimator_.n_iter_ == 60
    assert model.fit(X, y, X_val=X_val, y_val=y_val).estimator_.n_iter_ < 60


@pytest.mark.slow_except("False")
@each_kind
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_weights_reach_the_estimator_by_position_and_through_a_calibration(kind, in_pipeline):
    estimator = LogisticRegression()
    estimator = make_pipeline(StandardScaler(), estimator) if in_pipeline else estimator
    model = kind(seeded(RandomOverSampler), estimator)
    weights = np.where(y, 300.0, 1.0)
    assert model.fit(X, y).predict(X).mean() < 0.4 < model.fit(X, y, weights).predict(X).mean()
    calibrated = CalibratedClassifierCV(model, cv=2).fit(X, y, sample_weight=weights)
    assert calibrated.calibrated_classifiers_[0].estimator.predict(X).mean() > 0.4


@each_kind
def test_with_metadata_routing_the_estimator_alone_asks_for_the_weights(kind):
    weights = np.where(y, 300.0, 1.0)
    with config_context(enable_metadata_routing=True):
        asking = LogisticRegression().set_fit_request(sample_weight=True)
        model = kind(seeded(RandomOverSampler), asking)
        if kind is search:
            model.set_params(scoring="average_precision")
        assert clone(model).fit(X, y, weights).predict(X).mean() > 0.4
        with pytest.raises(ValueError, match=r"LogisticRegression\.fit"):
            model.set_params(estimator=LogisticRegression()).fit(X, y, weights)


@each_kind
def test_columns_in_another_order_are_refused_even_if_the_estimator_would_take_them(kind):
    class Careless(GaussianNB):
        def fit(self, X, y, sample_weight=None):
            return super().fit(np.asarray(X), y, sample_weight)

        def predict(self, X):
            return super().predict(np.asarray(X))

    for estimator in (Careless(), make_pipeline(FunctionTransformer(), Careless())):
        model = kind(seeded(RandomUnderSampler), estimator).fit(FRAME, y)
        with pytest.raises(ValueError, match="same order, but X has 'x2' in place of 'x0'"):
            model.predict(FRAME.iloc[:, ::-1])


@pytest.mark.slow_except("resampled", "bagging")
@each_kind
def test_a_pipeline_that_picks_its_columns_by_name_takes_them_in_any_order(kind):
    picking = make_pipeline(make_column_transformer(("passthrough", ["x0", "x1"])), GaussianNB())
    for estimator in (picking, Resampled(None, picking)):
        model = kind(seeded(RandomUnderSampler), estimator).fit(FRAME, y)
        assert (model.predict(FRAME[["x1", "x0"]]) == model.predict(FRAME)).all()


def test_a_dict_keyed_by_text_is_told_that_the_classes_were_renumbered():
    model = Resampled(RandomUnderSampler(desired_dist={"ok": 2, "fraud": 1}), GaussianNB())
    with pytest.raises(ValueError, match=r"cross_val_predict.* renumber.* key desired_dist by 0"):
        cross_val_predict(model, X, np.where(y, "fraud", "ok"), method="predict_proba")


def test_inside_a_vote_a_class_goes_by_its_place_in_sorted_order():
    X, codes = make_table(300, 200, 50)
    model = Resampled(RandomUnderSampler(sampling_strategy={0: 100}), GaussianNB())
    vote = VotingClassifier([("model", model)]).fit(X, codes + 1)
    assert vote.estimators_[0].estimator_.class_count_.tolist() == [100, 200, 50]


@pytest.mark.slow_except("Boosting")
@pytest.mark.parametrize("kind", [ResampledBagging, ResampledBoosting])
def test_a_subclass_of_a_tree_with_the_usual_fit_is_a_member(kind):
    class Tree(DecisionTreeClassifier):
        def fit(self, X, y, sample_weight=None):
            return super().fit(X, y, sample_weight)

    assert kind(RandomUnderSampler(), Tree(), random_state=0).fit(X, y).predict(X)[y == 1].all()


@pytest.mark.slow_except("resampled")
@pytest.mark.parametrize("kind", [resampled, search])
@pytest.mark.parametrize(
    "estimator", [LogisticRegression(), DecisionTreeClassifier(random_state=0)]
)
def test_feature_elimination_reads_the_estimators_coefficients_or_importances(estimator, kind):
    selector = RFECV(kind(seeded(SMOTE), estimator), cv=2, scoring="balanced_accuracy")
    selector.fit(X, X[:, 1] > 1)
    assert (
        selector.cv_results_["mean_test_score"][0] > 0.9
    )  # the last feature left is the right one
    assert not hasattr(kind(seeded(SMOTE), GaussianNB()).fit(X, y), "coef_")


@pytest.mark.parametrize("kind", [ResampledBagging, ResampledBoosting])
def test_a_grid_reaches_the_default_tree_and_keeps_its_other_settings(kind):
    model = kind(RandomUnderSampler(), n_estimators=3, random_state=0)
    grid = GridSearchCV(model, {"estimator__max_depth": [2]}, cv=2).fit(X, y)
    tree, usual = grid.best_estimator_.estimators_[0], model.fit(X, y).estimators_[0]
    assert (tree.get_depth(), tree.max_features) == (2, usual.max_features)


@each_kind
def test_a_pickle_does_not_grow_with_the_training_rows(kind):
    def size(scale):
        model = kind(seeded(SMOTE), LogisticRegression()).fit(*make_table(90 * scale, 10 * scale))
        return len(pickle.dumps(model))

    assert size(50) < size(2) + 100


def test_row_positions_are_there_after_fit_and_a_pickle_says_that_it_left_them_out():
    model = Resampled(seeded(SMOTE), DummyClassifier()).fit(X, y)
    opened = pickle.loads(pickle.dumps(model)).sampler_
    assert len(model.sampler_.sample_indices_) == 540
    assert opened.class_weight_ == model.sampler_.class_weight_
    with pytest.raises(AttributeError, match="pickle leaves out"):
        opened.follow(y)
    assert len(pickle.loads(pickle.dumps(opened.fit(X, y))).follow(y)) == 540


def recall(model, X, y):
    return model.predict(X)[y == 1].mean()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:scoring takes no sample_weight")
@pytest.mark.parametrize(
    "model",
    [
        bagging(SMOTE(), None).set_params(oob_score=True),
        bagging(SMOTE(), GaussianNB()),
        search(SMOTE(), GaussianNB()).set_params(scoring=recall),
    ],
)
def test_joblibs_multiprocessing_backend_gives_the_same_model(model):
    expected = model.fit(X, y, np.ones(len(y))).predict_proba(X)
    with parallel_config(backend="multiprocessing"):
        parallel = clone(model).set_params(n_jobs=2).fit(X, y, np.ones(len(y)))
        assert (parallel.predict_proba(X) == expected).all()


def test_a_balanced_forest_as_scikit_learns_own_predicts_the_same():
    frame, labels = FRAME.mask(FRAME > 2), np.where(y, "fraud", "ok")
    model = bagging(SMOTE(), DecisionTreeClassifier(max_depth=4)).fit(frame, labels)
    forest = pickle.loads(pickle.dumps(model.to_random_forest()))
    assert forest.predict_proba(frame) == pytest.approx(model.predict_proba(frame))
    assert (forest.predict(frame) == model.predict(frame)).all()
    assert forest.feature_importances_ == pytest.approx(model.feature_importances_)
    assert (forest.max_depth, len(forest), list(forest.feature_names_in_)) == (4, 3, list(FRAME))
    with pytest.raises(TypeError, match="the members are GaussianNB"):
        bagging(SMOTE(), GaussianNB()).fit(X, y).to_random_forest()


def bagging_out_of_bag(sampler, estimator):
    return bagging(sampler, estimator).set_params(oob_score=True)


@pytest.mark.parametrize("kind", [resampled, bagging, bagging_out_of_bag, boosting, search])
def test_no_sampler_sees_a_row_of_weight_zero(kind):
    is_left_out = np.arange(len(y)) % 3 == 0
    seen = []

    class Noting:
        def fit_resample(self, X, y):
            seen.extend(X[:, 0])
            self.sample_indices_ = np.arange(len(y))
            return X, y

    model = kind(Noting(), GaussianNB()).fit(X, y, 1.0 * ~is_left_out)
    assert set(seen) == set(X[~is_left_out, 0])
    for rows in getattr(model, "estimators_samples_", ()):
        assert not is_left_out[rows].any()


@pytest.mark.parametrize("kind", [resampled, bagging, bagging_out_of_bag, boosting])
def test_a_class_with_no_weight_at_all_keeps_its_column_and_is_never_predicted(kind):
    X, y = make_table(100, 30, 30, gap=2)
    sampler = seeded(RandomUnderSampler, desired_dist={0: 1, 1: 1, 2: 1})
    model = kind(sampler, LogisticRegression()).fit(X, y, 1.0 * (y != 1))
    assert model.predict_proba(X).shape == (160, 3) and set(model.predict(X)) == {0, 2}


@pytest.mark.parametrize("kind", [resampled, bagging])
def test_rows_of_weight_zero_give_the_model_that_deleting_them_would(kind):
    X, y = make_table(300, 250)
    is_kept = np.arange(len(y)) % 2 == 0
    model = kind(seeded(RandomUnderSampler), GaussianNB())
    expected = model.fit(X[is_kept], y[is_kept]).predict_proba(X)
    assert model.fit(X, y, 1.0 * is_kept).predict_proba(X) == pytest.approx(expected)


def test_a_searchs_multipliers_go_by_the_rows_that_have_a_weight():
    weights = np.ones(len(y))
    weights[np.flatnonzero(y)[:20]] = 0
    model = search(SMOTE(k_neighbors=1), GaussianNB()).set_params(multipliers=[20, "balance"])
    assert model.fit(X, y, weights).cv_results_["multiplier"].tolist() == [20, 27]


def test_columns_are_checked_if_a_sampler_has_hidden_their_names_from_the_estimator():
    picking = make_pipeline(make_column_transformer(("passthrough", [0, 1])), GaussianNB())
    model = Resampled(lambda X, y: (np.asarray(X), y), picking).fit(FRAME, y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(FRAME.iloc[:, ::-1])


@pytest.mark.parametrize("kind", [resampled, search])
def test_a_series_that_follows_the_rows_keeps_the_index_that_x_keeps(kind):
    class Aligning(GaussianNB):
        def fit(self, X, y, offset):
            assert (X["x0"] - offset == 0).all()
            return super().fit(X, y)

    kind(seeded(RandomUnderSampler), Aligning()).fit(FRAME, y, offset=FRAME["x0"])


@each_kind
def test_an_estimator_may_list_its_classes_in_an_order_of_its_own(kind):
    class Backwards(GaussianNB):
        def fit(self, X, y, sample_weight=None):
            self.inner_, self.classes_ = GaussianNB().fit(X, y, sample_weight), [1, 0]
            return self

        def predict(self, X):
            return self.inner_.predict(X)

        def predict_proba(self, X):
            return self.inner_.predict_proba(X)[:, ::-1]

    found, usual = (kind(seeded(SMOTE), each()).fit(X, y) for each in (Backwards, GaussianNB))
    assert found.predict_proba(X) == pytest.approx(usual.predict_proba(X))


@each_kind
def test_an_estimator_that_changes_its_arguments_is_refused_as_by_clone(kind):
    class Doubling(GaussianNB):
        def __init__(self, var_smoothing=1e-9):
            super().__init__(var_smoothing=2 * var_smoothing)

    with pytest.raises(RuntimeError, match="modifies parameter"):
        kind(SMOTE(), Doubling()).fit(X, y)


def test_a_default_tree_that_was_tuned_still_asks_for_routed_weights():
    model = ResampledBoosting(RandomUnderSampler()).set_params(estimator__max_depth=2)
    with config_context(enable_metadata_routing=True):
        assert model.fit(X, y, np.ones(len(y))).estimators_[0].max_depth == 2
