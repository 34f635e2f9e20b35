import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from imblearn.ensemble import BalancedBaggingClassifier
from imblearn.pipeline import make_pipeline
from imblearn.utils.estimator_checks import estimator_checks_generator
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler

from streamsample.batch import (
    SMOTE,
    OneSidedSelection,
    RandomOverSampler,
    RandomUnderSampler,
    SMOTETomek,
)
from tests.batch.tables import RANDOM, SAMPLERS, make_table, seeded

pytestmark = pytest.mark.filterwarnings("ignore::streamsample.batch.ResamplingWarning")

MAIN = [*RANDOM, SMOTE]
X, Y = make_table(160, 40)


@pytest.mark.slow_except("RandomUnderSampler", "RandomOverSampler", "TomekLinks")
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_samplers_pass_imbalanced_learns_estimator_checks(sampler):
    checks = list(estimator_checks_generator(seeded(sampler)))
    assert len(checks) >= 15
    for estimator, check in checks:
        check(estimator)


@pytest.mark.slow
def test_imbalanced_learn_is_not_imported():
    script = "import sys, streamsample.batch; sys.exit('imblearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.slow_except("SMOTE")
@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("sampler", MAIN)
def test_a_grid_search_tunes_a_sampler_in_imbalanced_learns_pipeline(sampler, routing):
    pipeline = make_pipeline(StandardScaler(), seeded(sampler), LogisticRegression())
    name = f"{sampler.__name__.lower()}__multiplier"
    search = GridSearchCV(pipeline, {name: [1, 4]}, scoring="recall", cv=2, error_score="raise")
    with sklearn.config_context(enable_metadata_routing=routing):
        search.fit(pd.DataFrame(X, columns=list("abc")), Y)
    assert search.best_params_ == {name: 4}
    assert search.best_estimator_[:-1].get_feature_names_out().tolist() == list("abc")


@pytest.mark.parametrize("sampler", MAIN)
@pytest.mark.parametrize(
    ("amount", "share"),
    [({}, 0.5), ({"desired_dist": {0: 1, 1: 3}}, 0.75), ({"multiplier": 2}, 1 / 3)],
)
def test_a_sampler_gives_each_member_of_balanced_bagging_the_asked_mix(sampler, amount, share):
    bagging = BalancedBaggingClassifier(sampler=sampler(**amount), n_estimators=2, bootstrap=False)
    for member in bagging.fit(X, Y).estimators_:
        assert member[-1].tree_.value[0, 0, 1] == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_aligned_arrays_follow_their_rows(sampler):
    fitted, weights, groups = seeded(sampler), np.arange(200.0), [f"g{row}" for row in range(200)]
    X_new, y_new, weights_new, groups_new, nothing = fitted.fit_resample(
        X, Y, sample_weight=weights, groups=groups, unused=None
    )
    source, copies = fitted.sample_indices_, ~fitted.is_synthetic_
    assert np.array_equal(X_new[copies], X[source[copies]]) and np.array_equal(y_new, Y[source])
    assert np.array_equal(weights_new, source) and nothing is None
    assert groups_new == fitted.follow(groups) == [groups[row] for row in source]
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).follow(weights), source)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_class_weights_restore_the_original_mix(sampler):
    fitted = seeded(sampler)
    _, y_new = fitted.fit_resample(X, Y)
    weights = [fitted.class_weight_[label] for label in y_new]
    assert np.average(y_new, weights=weights) == pytest.approx(0.2)
    assert np.mean(weights) == pytest.approx(1)


@pytest.mark.parametrize("sampler", RANDOM)
def test_corrected_probabilities_are_those_of_the_original_mix(sampler):
    X, y = make_table(9000, 700, 300)
    fitted = seeded(sampler)
    proba = LogisticRegression().fit(*fitted.fit_resample(X, y)).predict_proba(X)
    assert proba[:, 0].mean() < 0.75
    assert fitted.correct_proba(proba).mean(axis=0) == pytest.approx([0.9, 0.07, 0.03], abs=0.01)


@pytest.mark.parametrize("sampler", MAIN)
@pytest.mark.parametrize("seed", [int, np.random.RandomState, np.random.default_rng])
def test_a_seed_fixes_the_result(sampler, seed):
    first, again, other = (sampler(random_state=seed(n)).fit_resample(X, Y)[0] for n in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_fitted_attributes_are_those_of_the_last_good_call():
    sampler = RandomOverSampler()
    with pytest.raises(NotFittedError):
        sampler.follow([1])
    assert len(sampler.fit(pd.DataFrame(X, columns=list("abc")), Y).sample_indices_) == 320
    with pytest.raises(ValueError, match="200 rows, but groups has 2"):
        sampler.fit_resample(X, Y, groups=[1, 2])
    assert sampler.feature_names_in_.tolist() == list("abc")
    assert len(sampler.fit([1, 2, 3], [0, 0, 1]).sample_indices_) == 4
    assert not hasattr(sampler, "feature_names_in_")


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1, 0], "X has 4 rows, but y has 3"),
        ([0, 1, None, 0], "missing label, None, in row 2"),
        (np.array([0, 1, np.nan, 0]), "missing label, nan, in row 2"),
        (np.array([np.nan, 1, 0, 0]), "missing label, nan, in row 0"),
        (pd.Series(["a", "b", None, "a"]), "missing label.* in row 2"),
        (pd.Series([0, 1, None, 0], dtype="Int64"), "missing label.* in row 2"),
        (pl.Series(["a", "b", None, "a"]), "missing label.* in row 2"),
        ([0, 1, 0.5, 0], "continuous, with labels like 0.5"),
        (np.array([0, 1, np.inf, 0]), "continuous, with labels like inf"),
        (["a"] * 4, "1 class: {'a'}"),
        (np.ones((4, 2)), "Multilabel"),
        (None, "y is None"),
    ],
)
def test_bad_labels_are_named(labels, message):
    with pytest.raises(ValueError, match=message):
        RandomUnderSampler().fit_resample(X[:4], labels)


def test_ids_are_not_taken_for_classes():
    with pytest.raises(ValueError, match="20,000 classes"):
        RandomOverSampler().fit_resample(np.zeros(20_000), np.arange(20_000))


@pytest.mark.parametrize("value", [np.inf, -1e200])
@pytest.mark.parametrize(
    ("convert", "name"),
    [
        (pd.DataFrame.to_numpy, "2"),
        (lambda frame: frame.to_numpy().tolist(), "2"),
        (lambda frame: sparse.csr_array(frame.to_numpy()), "2"),
        (lambda frame: frame.astype({"a": str}), "'c'"),
        (lambda frame: frame.astype("Float64"), "'c'"),
        (lambda frame: frame.astype(object), "'c'"),
        (pl.from_pandas, "'c'"),
        (pa.Table.from_pandas, "'c'"),
    ],
)
def test_an_infinite_value_is_located(value, convert, name):
    frame = pd.DataFrame(X, columns=list("abc"), copy=True)
    frame.loc[7, "c"], frame.loc[3, "b"] = value, np.nan
    with pytest.raises(ValueError, match=f"column {name} holds .* in row 7"):
        SMOTE().fit_resample(convert(frame), Y)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["a", "b", "c"], r"shape \(3,\)"),
        (np.zeros((3, 2, 2)), "shape"),
        ([[1.0], [2.0, 3.0], [4.0]], "row 1"),
        (pl.LazyFrame({"x": [1, 2, 3]}), "collect"),
        ({"x": [1, 2, 3]}, "got dict"),
    ],
)
def test_rows_that_smote_cannot_read_are_explained(rows, message):
    with pytest.raises((TypeError, ValueError), match=message):
        SMOTE().fit_resample(rows, [0, 0, 1])


@pytest.mark.parametrize(
    "shares", [{1: 1, 2: 1, 3: 2}, {0: 0, 1: 1, 2: 1, 3: 0}, {-1: 1, 0: 1, 1: 2}]
)
def test_labels_that_bagging_renumbers_never_give_another_mix(shares):
    rows, codes = make_table(60, 40, 20)
    labels = np.array(sorted(shares)[-3:])[codes]
    bagging = BalancedBaggingClassifier(sampler=RandomUnderSampler(desired_dist=shares))
    with pytest.raises(ValueError, match="is not in the classes of y"):
        bagging.fit(rows, labels)


def test_a_narrow_numpy_integer_serves_as_the_number_of_neighbours():
    rows, labels = make_table(300, 200)
    narrow, plain = (seeded(SMOTE, k_neighbors=k).fit(rows, labels) for k in (np.int8(127), 127))
    assert np.array_equal(narrow.partner_indices_, plain.partner_indices_)


def test_the_seed_of_a_combined_method_reaches_its_cleaner():
    sampler = SMOTETomek(tomek=OneSidedSelection(), random_state=0)
    assert len({sampler.fit(X, Y).sample_indices_.tobytes() for _ in range(4)}) == 1


def test_a_subclass_with_imbalanced_learns_hook_is_refused():
    with pytest.raises(TypeError, match=r"Mine has .* _fit_resample.* override _draw"):

        class Mine(SMOTE):
            def _fit_resample(self, X, y):
                return X, y
