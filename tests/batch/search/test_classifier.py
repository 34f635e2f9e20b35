import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from imblearn.pipeline import Pipeline
from matplotlib.figure import Figure
from scipy.sparse import csr_array
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import FitFailedWarning, NotFittedError, UnsetMetadataPassedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics import average_precision_score, get_scorer, make_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    GroupKFold,
    KFold,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.multiclass import OutputCodeClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from streamsample import batch
from streamsample.batch import SMOTE, RandomOverSampler, RandomUnderSampler, ResamplingSearchCV
from streamsample.batch import table as table_module
from streamsample.batch.base import AmountSampler, Sampler
from tests.batch.tables import unlike_repeated_rows

X, y = make_classification(240, 5, weights=[0.875], flip_y=0, class_sep=0.6, random_state=0)
SAMPLERS = [
    kind
    for kind in map(vars(batch).get, batch.__all__)
    if isinstance(kind, type) and issubclass(kind, Sampler)
]


def search(estimator=None, **options):
    options = {"cv": 3, "multipliers": [2, "balance"], "random_state": 0, "racing": False} | options
    return ResamplingSearchCV(GaussianNB() if estimator is None else estimator, **options)


def scores(fitted):
    return fitted.cv_results_["mean_test_score"]


@pytest.fixture
def spy():
    """A classifier that notes the rows that it trains on, with the rows that it is then asked."""
    calls = []

    class Spy(ClassifierMixin, BaseEstimator):
        def fit(self, X, y, **fit_params):
            self.classes_, self.trained_ = np.unique(y), (X, y, fit_params)
            return self

        def predict_proba(self, X):
            calls.append((*self.trained_, X))
            return np.full((len(X), 2), 0.5)

        def predict(self, X):
            return self.classes_[self.predict_proba(X).argmax(axis=1)]

    return Spy(), calls


@pytest.mark.slow
@parametrize_with_checks(
    [
        search(DecisionTreeClassifier(random_state=0), cv=10, racing=True, methods=["under"]),
        search(GaussianNB(), cv=2, methods=["smote"], multipliers=["balance"]),
        search(RidgeClassifier(), cv=2, methods=["over"], multipliers=[2]),
    ],
    expected_failed_checks=unlike_repeated_rows,
)
@pytest.mark.filterwarnings("ignore::streamsample.batch.ResamplingWarning")
def test_the_search_passes_scikit_learns_checks(estimator, check):
    check(estimator)


BY_MARGIN = make_scorer(average_precision_score, response_method="decision_function")


@pytest.mark.slow_except("estimator0")
@pytest.mark.parametrize(
    ("estimator", "name", "values", "scoring"),
    [
        (DecisionTreeClassifier(random_state=0), "max_depth", [2, 4], "average_precision"),
        (RidgeClassifier(), "alpha", [1, 100], "average_precision"),
        (LogisticRegression(), "C", [1], "recall"),
        (LogisticRegression(), "C", [1], BY_MARGIN),
        (LogisticRegression(), "C", [1], "roc_auc"),
        (KNeighborsClassifier(), "n_neighbors", [5], "f1"),
        (RandomForestClassifier(3, random_state=0), "max_depth", [3], "balanced_accuracy"),
    ],
)
def test_scores_are_those_of_a_grid_search_over_a_pipeline(estimator, name, values, scoring):
    kinds, cv = (RandomUnderSampler, RandomOverSampler, SMOTE), StratifiedKFold(3)
    methods = ["none", *(kind(random_state=1) for kind in kinds)]
    ours = search(estimator, param_grid={name: values}, methods=methods, cv=cv, scoring=scoring)
    ours.fit(X, y)
    steps = [kind(multiplier=m, random_state=1) for kind in kinds for m in (2, None)]
    peer = GridSearchCV(
        Pipeline([("a", "passthrough"), ("b", estimator)]),
        {"a": ["passthrough", *steps], f"b__{name}": values},
        cv=cv,
        scoring=scoring,
    ).fit(X, y)
    for column in ("mean_test_score", "std_test_score", "split2_test_score"):
        assert ours.cv_results_[column] == pytest.approx(peer.cv_results_[column])
    assert (ours.best_index_, ours.best_score_) == (
        peer.best_index_,
        pytest.approx(peer.best_score_),
    )
    assert ours.best_params_ == {name: peer.best_params_[f"b__{name}"]}
    assert ours.score(X, y) == pytest.approx(peer.score(X, y))
    assert (ours.predict(X) == peer.predict(X)).all()


@pytest.mark.parametrize("cv", [3, TimeSeriesSplit(3), KFold(3, shuffle=True, random_state=0)])
def test_no_copy_or_child_of_a_validation_row_is_trained_on(spy, cv):
    # Each row has a column of its own, so a row's parents are the columns that it has.
    estimator, calls = spy
    search(estimator, cv=cv).fit(np.eye(len(y)), y)
    assert len(calls) == 3 * 7
    assert any(((trained > 0).sum(axis=1) == 2).any() for trained, *_ in calls)
    for trained, _, _, asked in calls:
        assert not (trained.any(axis=0) & asked.any(axis=0)).any()
        assert (asked.max(axis=1) == 1).all() and asked.sum(axis=0).max() == 1
        if isinstance(cv, TimeSeriesSplit):
            assert trained.nonzero()[1].max() < asked.nonzero()[1].min()


@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
def test_groups_stay_together(spy, cv):
    estimator, calls = spy
    groups = np.arange(len(y)) // 8
    search(estimator, cv=cv, methods=["over"]).fit(groups[:, None], y, groups=groups)
    assert calls
    for trained, _, _, asked in calls:
        assert not set(trained.ravel()) & set(asked.ravel())


def test_fit_parameters_follow_their_rows(spy):
    estimator, calls = spy
    ids = np.arange(1.0, len(y) + 1)
    fitted = search(estimator, methods=["under", "over"])
    fitted.fit(ids[:, None], y, sample_weight=ids, note="same for all")
    for trained, _, fit_params, *_ in [*calls, fitted.best_estimator_.trained_]:
        assert (fit_params["sample_weight"] == trained[:, 0]).all()
        assert fit_params["note"] == "same for all"


@pytest.mark.parametrize("scoring", ["average_precision", "roc_auc", "f1"])
def test_weights_also_weight_the_scores(scoring):
    weights, options = np.linspace(0.1, 5, len(y)), {"cv": StratifiedKFold(3), "scoring": scoring}
    with config_context(enable_metadata_routing=True):
        scorer = get_scorer(scoring).set_score_request(sample_weight=True)
        model = GaussianNB().set_fit_request(sample_weight=True)
        peer = GridSearchCV(model, {}, cv=options["cv"], scoring=scorer)
        peer.fit(X, y, sample_weight=weights)
    ours = search(methods=["none"], **options).fit(X, y, sample_weight=weights)
    assert ours.best_score_ == pytest.approx(peer.best_score_)


def test_a_scorer_that_takes_no_weights_goes_without():
    def accuracy(model, X, y):
        return (model.predict(X) == y).mean()

    weights, options = np.linspace(0.1, 5, len(y)), {"cv": StratifiedKFold(3), "scoring": accuracy}
    with warnings.catch_warnings(action="ignore"):  # only newer versions warn
        peer = GridSearchCV(GaussianNB(), {}, **options).fit(X, y, sample_weight=weights)
    with pytest.warns(UserWarning, match="scoring takes no sample_weight"):
        ours = search(methods=["none"], **options).fit(X, y, sample_weight=weights)
    assert ours.best_score_ == pytest.approx(peer.best_score_)


@pytest.mark.slow_except("cv1-average_precision")
@pytest.mark.parametrize("scoring", ["average_precision", "f1"])
@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
def test_with_metadata_routing_each_part_gets_what_it_asks_for(scoring, cv):
    extras = {"sample_weight": np.linspace(0.1, 5, len(y)), "groups": np.arange(len(y)) // 4}
    plain = search(cv=cv, scoring=scoring).fit(X, y, **extras)
    with config_context(enable_metadata_routing=True):
        if scoring == "f1":
            with pytest.raises(UnsetMetadataPassedError):
                search(cv=cv, scoring=scoring).fit(X, y, **extras)
            scoring = get_scorer(scoring).set_score_request(sample_weight=True)
        routed = search(GaussianNB().set_fit_request(sample_weight=True), cv=cv, scoring=scoring)
        assert scores(routed.fit(X, y, **extras)) == pytest.approx(scores(plain))
        outer = get_scorer("accuracy").set_score_request(sample_weight=False)
        assert cross_val_score(routed, X, y, cv=2, scoring=outer, params=extras).min() > 0.5


def test_with_few_rare_rows_there_are_fewer_folds():
    rows = np.sort([*np.flatnonzero(y == 0), *np.flatnonzero(y)[:7]])
    with pytest.warns(batch.ResamplingWarning, match="too few for 10 folds: the search uses 7"):
        assert ResamplingSearchCV(GaussianNB()).fit(X[rows], y[rows]).n_splits_ == 7
    with pytest.raises(ValueError, match="at least 2 of each class"):
        ResamplingSearchCV(GaussianNB()).fit(X[:20], np.arange(20) == 0)


def test_thresholds_in_a_grid_are_told_apart():
    model, grid = FixedThresholdClassifier(LogisticRegression()), {"threshold": [0.9, 0.5, 0.05]}
    fitted = search(model, param_grid=grid, methods=["over"], multipliers=[2], scoring="recall")
    assert (np.diff(scores(fitted.fit(X, y))) > 0.1).all()
    assert (fitted.predict(X) == (fitted.best_estimator_.predict_proba(X)[:, 1] >= 0.05)).all()


def test_multipliers_past_balance_are_one_candidate(spy):
    estimator, calls = spy
    results = ResamplingSearchCV(estimator, methods=["over"], racing=False).fit(X, y).cv_results_
    assert results["multiplier"].tolist() == [1.25, 1.5, 2, 3, 5, 7]
    assert results["imbalance_ratio"] == pytest.approx(7 / results["multiplier"], rel=0.02)
    assert len(calls) == 6 * 10


def test_balance_is_each_folds_own(spy):
    estimator, calls = spy
    search(estimator, methods=["under", "smote"], multipliers=[99], cv=TimeSeriesSplit(3)).fit(X, y)
    assert {labels.mean() for _, labels, _, _ in calls} == {0.5}


def test_a_folds_neighbours_are_found_once(monkeypatch):
    asked, real = [], table_module.neighbours

    def counting(*args, **kwargs):
        found = real(*args, **kwargs)
        asked.append(len(found))
        return found

    monkeypatch.setattr(table_module, "neighbours", counting)
    search(DummyClassifier(), methods=["none", "smote"], multipliers=[1.25, 1.5, 2, 3, 5, 7]).fit(
        X, y
    )
    assert 0 < sum(asked) <= 3 * 20


def test_ties_go_to_less_resampling():
    options = {"estimator": DummyClassifier(), "multipliers": [5, 1.5, 3]}
    fitted = search(methods=["smote", "under", "none"], **options).fit(X, y)
    assert (fitted.best_method_, fitted.best_multiplier_, fitted.best_sampler_) == ("none", 1, None)
    fitted = search(methods=["under", "over"], **options).fit(X, y)
    assert (fitted.best_method_, fitted.best_multiplier_) == ("over", 1.5)


def test_a_candidate_that_leaves_too_few_rows_loses_and_the_search_goes_on():
    with pytest.warns(FitFailedWarning, match="1 of 7 .* 'under' at multiplier 7: .*n_neighbors"):
        fitted = search(KNeighborsClassifier(41), scoring="neg_log_loss").fit(X, y)
    assert np.flatnonzero(np.isnan(scores(fitted))).tolist() == [2]
    assert fitted.cv_results_["rank_test_score"][2] == 7
    assert fitted.best_score_ == np.nanmax(scores(fitted))
    assert fitted.plot(Figure().subplots()).lines


@pytest.mark.slow
@pytest.mark.parametrize("form", [np.array, pd.DataFrame])
def test_an_estimator_that_changes_its_rows_does_not_spoil_the_next(form):
    def found(copy):
        model = make_pipeline(StandardScaler(copy=copy), KNeighborsClassifier())
        grid = {"kneighborsclassifier__n_neighbors": [3, 9]}
        return scores(search(model, param_grid=grid).fit(form(X * 5 + 20), y))

    assert found(copy=False) == pytest.approx(found(copy=True))


def test_a_faulty_scorer_stops_the_search_at_its_first_fit(spy):
    estimator, calls = spy
    with pytest.raises(ValueError, match="pos_label"):
        search(estimator, scoring="f1").fit(X, np.where(y, "fraud", "ok"))
    assert len(calls) <= 1


def test_score_refuses_labels_that_are_not_for_these_rows():
    fitted = search(methods=["none"]).fit(X, y)
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        fitted.score(X[:100], y)
    with pytest.raises(ValueError, match=r"labels \{'0', '1'\}, but .* fitted on \{0, 1\}"):
        fitted.score(X, y.astype(str))


def test_the_best_is_refitted_on_all_rows():
    fitted = search(methods=["over"], multipliers=[3]).fit(X, y)
    assert fitted.best_estimator_.class_count_.tolist() == [210, 90]
    assert len(fitted.best_sampler_.sample_indices_) == 300
    assert (pickle.loads(pickle.dumps(fitted)).predict_proba(X) == fitted.predict_proba(X)).all()


@pytest.mark.slow_except("TomekLinks", "ADASYN")
@pytest.mark.parametrize("kind", SAMPLERS)
@pytest.mark.filterwarnings("ignore::streamsample.batch.ResamplingWarning")
def test_every_sampler_can_be_a_candidate(kind):
    given = kind()
    fitted = search(methods=[given]).fit(X, y)
    assert fitted.best_method_ == f"{kind.__name__}()"
    assert type(fitted.best_sampler_) is kind and vars(given) == vars(kind())
    assert (scores(fitted) == scores(search(methods=[given]).fit(X, y))).all()
    if issubclass(kind, AmountSampler):
        assert fitted.cv_results_["imbalance_ratio"] == pytest.approx([3.5, 1], rel=0.03)
    else:
        assert fitted.cv_results_["multiplier"].tolist() == [1]


@pytest.mark.slow
def test_the_seed_decides_the_result_and_processes_do_not():
    frame = pd.DataFrame(X)
    first = scores(search().fit(frame, y))
    assert (scores(search(n_jobs=2).fit(frame, y)) == first).all()
    assert (scores(search(random_state=1).fit(frame, y)) != first).all()


@pytest.mark.slow_except("labels1")
@pytest.mark.parametrize("labels", [["ok", "fraud"], [1, 0], [True, False], [2, 7]])
def test_the_rare_class_is_scored_whatever_its_label(labels):
    named, cv = pd.Series(np.array(labels)[y]), StratifiedKFold(3)
    fitted = search(cv=cv).fit(X, named)
    assert scores(fitted) == pytest.approx(scores(search(cv=cv).fit(X, y)))
    assert fitted.classes_.tolist() == sorted(labels)
    assert (fitted.predict(X) == np.array(labels)[search(cv=cv).fit(X, y).predict(X)]).all()


@pytest.mark.slow
def test_more_classes_score_all_but_the_largest():
    X, y = make_classification(
        300, n_classes=3, n_informative=4, weights=[0.1, 0.7], random_state=0
    )

    def reference(model, X, y):
        proba = model.predict_proba(X)
        return np.mean([average_precision_score(y == label, proba[:, label]) for label in (0, 2)])

    cv = StratifiedKFold(3)
    fitted = search(cv=cv).fit(X, y)
    assert fitted.score(X, y) == pytest.approx(reference(fitted, X, y))
    assert scores(fitted) == pytest.approx(scores(search(cv=cv, scoring=reference).fit(X, y)))


@pytest.mark.slow_except("DataFrame0")
@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, csr_array, np.ndarray.tolist])
def test_every_container_gives_the_same_scores(form):
    model = DecisionTreeClassifier(max_depth=2, random_state=0)
    expected = scores(search(model).fit(X, y))
    assert scores(search(model).fit(form(X), y.tolist())) == pytest.approx(expected)


def test_pipelines_get_their_own_kind_of_rows():
    frame = pd.DataFrame({"size": X[:, 0], "kind": np.where(y, "odd", "plain")})
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    fitted = search(make_pipeline(encoder, GaussianNB()), methods=["smote"]).fit(frame, y)
    assert (fitted.best_score_, list(fitted.feature_names_in_)) == (1, ["size", "kind"])
    texts = make_pipeline(CountVectorizer(), MultinomialNB())
    assert search(texts, methods=["over"]).fit(frame["kind"].tolist(), y).best_score_ == 1


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"racing": "yes"}, ValueError, "racing must be"),
        (
            {"cv": KFold(60)},
            ValueError,
            "has 30 rows, but none is among the 4 validation rows of fold",
        ),
        ({"cv": [(y == 0, y == 1)]}, ValueError, "none is among the 210 training rows of fold 1"),
        ({"cv": [(y >= 0, y >= 0)]}, ValueError, "trains on 240 of its 240 validation rows"),
        (
            {"estimator": GaussianNB(var_smoothing=-1e-12), "methods": ["over"]},
            ValueError,
            "every candidate failed.*var_smoothing",
        ),
        ({"cv": 1}, ValueError, "cv must be a whole number of at least 2"),
        ({"cv": iter([])}, ValueError, "no folds"),
        ({"methods": ["SMOTE"]}, ValueError, "one of {'none', 'under', 'over', 'smote'}"),
        ({"methods": "smote"}, TypeError, "methods must be a list"),
        ({"methods": [SMOTE(multiplier=2)]}, ValueError, "amount of its own"),
        ({"methods": [SMOTE(k_neighbors=0)]}, ValueError, "k_neighbors(.|\n)* was trying method"),
        ({"multipliers": []}, ValueError, "multipliers is empty"),
        ({"multipliers": [0.5]}, ValueError, "at least 1"),
        ({"param_grid": {"depth": [1]}}, ValueError, "depth"),
        ({"scoring": ["f1", "recall"]}, TypeError, "one scorer"),
        ({"scoring": lambda *_: np.nan}, ValueError, "every candidate scored NaN"),
        ({"scoring": lambda model, X, y: model.predict(X + 1).mean()}, ValueError, "as it stands"),
        ({"estimator": LinearRegression()}, TypeError, "must be a classifier"),
        ({"estimator": SVC(kernel="precomputed")}, ValueError, "precomputed"),
        ({"estimator": OutputCodeClassifier(LogisticRegression())}, TypeError, "has neither"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing_fitted(options, error, message):
    refused = search(**options)
    with pytest.raises(error, match=message):
        refused.fit(X, y)
    with pytest.raises(NotFittedError):
        refused.predict(X)


def test_the_progress_bar_counts_fits(capsys):
    search().fit(X, y)
    assert not capsys.readouterr().err
    search(progress=True).fit(X, y)
    assert "21/21" in capsys.readouterr().err


def test_the_plot_shows_each_method_at_its_best_setting():
    fitted = search(param_grid={"var_smoothing": [1e-9, 1]}).fit(X, y)
    lines = {line.get_label(): line.get_xydata() for line in fitted.plot(Figure().subplots()).lines}
    best = (
        pd.DataFrame(fitted.cv_results_).groupby(["method", "multiplier"])["mean_test_score"].max()
    )
    assert lines["smote"].tolist() == [[3.5, best["smote", 2]], [1, best["smote", 7]]]
    assert lines["no resampling"].tolist() == [[7, best["none", 1]]]
    assert lines["best"][0, 1] == fitted.best_score_


def test_scores_for_pairs_of_classes_are_refused():
    X, y = np.random.default_rng(0).normal(size=(90, 2)), np.repeat([0, 1, 2], [50, 25, 15])
    with pytest.raises(ValueError, match="not for each pair"):
        ResamplingSearchCV(SVC(decision_function_shape="ovo"), cv=3).fit(X, y)
