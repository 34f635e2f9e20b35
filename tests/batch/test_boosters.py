"""The classifiers and the search around the real LightGBM, XGBoost and CatBoost."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from streamsample.batch import SMOTE, RandomOverSampler, RandomUnderSampler, ResampledBagging
from tests.batch.kinds import bagging, each_kind, members, resampled, search
from tests.batch.tables import make_table, seeded

pytestmark = pytest.mark.slow


def lightgbm(categories=None, **options):
    kind = pytest.importorskip("lightgbm").LGBMClassifier
    return kind(**{"n_estimators": 10, "min_child_samples": 3} | options, n_jobs=1, verbose=-1)


def xgboost(categories=None, **options):
    kind = pytest.importorskip("xgboost").XGBClassifier
    return kind(**{"n_estimators": 10} | options, enable_categorical=True, n_jobs=1)


def catboost(categories=None, **options):
    kind = pytest.importorskip("catboost").CatBoostClassifier
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return kind(**{"n_estimators": 10, "depth": 3} | options, cat_features=categories, **quiet)


each_booster = pytest.mark.parametrize("booster", [lightgbm, xgboost, catboost])


def table(labels, seed=0):
    X, codes = make_table(*[300, 40, 40][: len(labels)], gap=4, seed=seed)
    return X, np.array(labels)[codes]


@each_kind
@each_booster
@pytest.mark.parametrize(
    "labels",
    [["ok", "fraud"], [-1, 1], [1, 2], [False, True], [5, 0, 3], ["9", "10", "2"]],
    ids=str,
)
def test_a_booster_takes_any_labels_and_answers_in_their_sorted_order(labels, booster, kind):
    model = kind(seeded(RandomUnderSampler), booster()).fit(*table(labels))
    model = pickle.loads(pickle.dumps(model))
    X, y = table(labels, seed=1)
    assert model.classes_.tolist() == sorted(labels)
    assert balanced_accuracy_score(y, model.predict(X)) > 0.85
    assert model.predict(X).shape == y.shape and type(model.predict(X).tolist()[0]) is type(
        labels[0]
    )
    assert balanced_accuracy_score(y, model.classes_[model.predict_proba(X).argmax(axis=1)]) > 0.8


@each_kind
@each_booster
@pytest.mark.parametrize("sampler", [RandomUnderSampler, SMOTE])
def test_a_booster_learns_from_a_category_and_can_be_calibrated(sampler, booster, kind):
    X, y = table(["ok", "fraud"])
    shops = pd.Categorical(np.where(y == "ok", "north", "south"))
    frame = pd.DataFrame({"the noise": np.random.default_rng(0).normal(size=len(X)), "shop": shops})
    model = kind(seeded(sampler), booster(categories=["shop"]))
    assert (model.fit(frame, y).predict(frame) == y).all()
    assert (CalibratedClassifierCV(model, cv=2).fit(frame, y).predict(frame) == y).all()


@each_kind
@each_booster
def test_a_booster_refuses_its_columns_in_another_order(booster, kind):
    X, y = table([0, 1])
    frame = pd.DataFrame(X).add_prefix("sensor ")
    model = kind(seeded(RandomUnderSampler), booster()).fit(frame, y)
    with pytest.raises(ValueError, match="must be in the same order"):
        model.predict(frame.iloc[:, ::-1])


def validation(booster, X, y):
    if booster is lightgbm:
        return {"eval_X": X, "eval_y": y}
    return {"eval_set": [(X, y)], "verbose": False}


@each_kind
@each_booster
@pytest.mark.parametrize("labels", [["ok", "fraud"], [1, 2], [0, 1]], ids=str)
def test_a_booster_stops_early_on_as_many_validation_rows_as_training_rows(labels, booster, kind):
    X, y = table(labels)
    X_val, y_val = table(labels[::-1], seed=1)  # so each round makes the loss there worse
    estimator = booster(n_estimators=200, early_stopping_rounds=3)
    model = kind(seeded(RandomOverSampler), estimator)
    model.fit(X, y, **validation(booster, X_val, y_val))
    for member in members(model):
        history = list(member.evals_result_.values())[-1]
        assert len(next(iter(history.values()))) == 4


@each_booster
@pytest.mark.parametrize("kind", [resampled, bagging, search])
def test_a_booster_may_end_a_pipeline_with_weights(booster, kind):
    X, y = table(["ok", "fraud"])
    pipeline = make_pipeline(StandardScaler(), booster())
    weights = np.where(y == "ok", 1e-4, 1)
    model = kind(seeded(RandomUnderSampler), pipeline)
    assert (model.fit(X, y).predict(X) == "fraud").mean() < 0.3
    assert (model.fit(X, y, weights).predict(X) == "fraud").mean() > 0.6


@pytest.mark.parametrize(
    ("booster", "options"),
    [
        (catboost, {}),
        (catboost, {"random_seed": 1}),
        (lightgbm, {"colsample_bytree": 0.4, "seed": 1}),
        (xgboost, {"subsample": 0.5}),
    ],
)
def test_bagged_boosters_have_different_seeds_that_the_ensembles_decides(booster, options):
    X, y = make_table(300, 40)
    model = ResampledBagging(None, booster(**options), n_estimators=3, bootstrap=False)

    def answers():
        fitted = model.set_params(random_state=0).fit(X, y)
        return [member.predict_proba(X).tobytes() for member in fitted.estimators_]

    assert answers() == answers() and len(set(answers())) == 3


def test_a_catboost_with_categories_may_be_fitted_already_and_inside_a_pipeline():
    frame, y = pd.DataFrame({"shop": ["north"] * 90 + ["south"] * 10}), [0] * 90 + [1] * 10
    pipeline = make_pipeline(catboost(categories=["shop"])).fit(frame, y)
    assert bagging(RandomUnderSampler(), pipeline).fit(frame, y).predict(frame).tolist() == y
