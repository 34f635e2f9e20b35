import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from streamsample.batch import ResamplingSearchCV
from streamsample.batch.search.calibration import Calibration
from streamsample.batch.search.scoring import average_precision

X, y = make_classification(8000, 5, weights=[0.9], class_sep=0.7, random_state=0)
OLD, NEW = slice(2000), slice(2000, None)


def balanced(estimator, method, **options):
    options |= {"methods": [method], "multipliers": ["balance"], "cv": 4, "random_state": 0}
    return ResamplingSearchCV(estimator, **options).fit(X[OLD], y[OLD])


@pytest.mark.slow
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5), st.integers(0, 3))))
def test_average_precision_is_scikit_learns(rows):
    hits, scores, weights = map(np.array, zip((True, 2, 1), *rows, strict=True))
    for given_weights in (None, weights):
        expected = average_precision_score(hits, scores, sample_weight=given_weights)
        assert average_precision(hits, scores, given_weights) == pytest.approx(expected)


@pytest.mark.slow_except("LogisticRegression-under", "DecisionTreeClassifier-smote")
@pytest.mark.parametrize("method", ["under", "over", "smote"])
@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        DecisionTreeClassifier(random_state=0),
        KNeighborsClassifier(),
        RandomForestClassifier(5, random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_probabilities_are_for_the_original_mix_and_keep_their_order(estimator, method):
    search = balanced(estimator, method)
    proba = search.predict_proba(X[NEW])
    assert proba[:, 1].mean() == pytest.approx(y[NEW].mean(), rel=0.15)
    assert (search.predict(X[NEW]) == search.best_estimator_.predict(X[NEW])).all()
    own = search.best_estimator_.predict_proba(X[NEW])[:, 1]
    assert search.score(X[NEW], y[NEW]) == pytest.approx(average_precision_score(y[NEW], own))


@pytest.mark.parametrize("scoring", ["neg_log_loss", "accuracy"])
def test_what_is_scored_is_what_new_rows_get(scoring):
    search = balanced(DecisionTreeClassifier(random_state=0), "under", scoring=scoring)
    assert search.best_score_ == pytest.approx(search.score(X[NEW], y[NEW]), abs=0.03)


def test_a_folds_labels_do_not_shape_the_probabilities_that_it_is_scored_on():
    rows = np.arange(900).reshape(3, -1)
    seen = []

    def scorer(model, X, y):
        if (X[0] == first_row).all():
            seen.append(model.predict_proba(X))
        return 0

    first_row, options = X[rows[1, 0]], {"methods": ["over"], "multipliers": [3], "random_state": 0}
    cv = [(rows[0], rows[1]), (rows[0], rows[2])]
    search = ResamplingSearchCV(LogisticRegression(), cv=cv, scoring=scorer, **options)
    labels = y[:900].copy()
    search.fit(X[:900], labels)
    before = seen[-1]
    labels[rows[1]] = labels[rows[1]][::-1]
    search.fit(X[:900], labels)
    assert (seen[-1] == before).all()


def test_a_single_fold_is_still_corrected():
    cv, options = [(np.arange(1000), np.arange(1000, 2000))], {"scoring": "neg_brier_score"}
    options |= {"methods": ["under"], "multipliers": ["balance"], "random_state": 0}
    search = ResamplingSearchCV(LogisticRegression(), cv=cv, **options).fit(X[OLD], y[OLD])
    assert search.best_score_ == pytest.approx(search.score(X[NEW], y[NEW]), abs=0.02)


def test_a_model_that_weights_its_classes_is_corrected_without_resampling_too():
    search = balanced(LogisticRegression(class_weight="balanced"), "none")
    assert search.predict_proba(X[NEW])[:, 1].mean() == pytest.approx(y[NEW].mean(), rel=0.15)


def test_resampling_is_not_credited_with_the_gain_of_the_correction():
    options = {"methods": ["none", "under"], "multipliers": [1.01], "random_state": 0}
    search = ResamplingSearchCV(KNeighborsClassifier(), scoring="neg_log_loss", cv=4, **options)
    none, hardly_any = search.fit(X[OLD], y[OLD]).cv_results_["mean_test_score"]
    assert none == pytest.approx(hardly_any, rel=0.03)


def test_weights_count_in_the_correction_and_in_its_score():
    weights = 1 + 4 * y
    search = ResamplingSearchCV(LogisticRegression(), methods=["none"], scoring="neg_log_loss")
    search.set_params(random_state=0).fit(X[OLD], y[OLD], sample_weight=weights[OLD])
    mean = np.average(search.predict_proba(X[NEW])[:, 1], weights=weights[NEW])
    assert mean == pytest.approx(np.average(y[NEW], weights=weights[NEW]), rel=0.1)
    assert search.best_score_ == pytest.approx(search.score(X[NEW], y[NEW], weights[NEW]), rel=0.1)


def test_calibration_undoes_a_known_distortion_of_three_classes():
    rng = np.random.default_rng(0)
    logits = rng.normal([2, 0, -1], 1.5, (20_000, 3))
    codes = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    distorted = softmax(2 * logits + [0, 3, 5], axis=1)
    restored = Calibration.fit(distorted, codes, np.ones(len(codes))).apply(distorted)
    assert np.abs(restored - softmax(logits, axis=1)).max() < 0.03


@pytest.mark.parametrize("codes", [[0, 0, 1, 1], [1, 1, 0, 0]], ids=["perfect", "backwards"])
def test_calibration_stays_finite_and_never_reverses_the_order(codes):
    proba = np.array([[1, 0], [1 - 1e-200, 1e-200], [0.2, 0.8], [0, 1]])
    rare = Calibration.fit(proba, np.array(codes), np.ones(4)).apply(proba)[:, 1]
    assert (np.diff(rare) >= 0).all() and rare[0] < rare[-1]
