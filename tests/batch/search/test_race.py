import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import make_classification
from sklearn.model_selection import TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from streamsample.batch import ResamplingSearchCV

X, y = make_classification(400, 5, weights=[0.92], flip_y=0, class_sep=0.6, random_state=0)


def results(estimator=None, **options):
    search = ResamplingSearchCV(estimator or GaussianNB(), random_state=0, **options).fit(X, y)
    return search, search.cv_results_


def by_fold(results, n_folds=10):
    return np.column_stack([results[f"split{fold}_test_score"] for fold in range(n_folds)])


@pytest.mark.slow
def test_a_race_makes_under_half_the_fits_and_shows_which():
    search, raced = results(KNeighborsClassifier())
    _, full = results(KNeighborsClassifier(), racing=False)
    was_scored = ~np.isnan(by_fold(raced))
    assert (by_fold(raced)[was_scored] == by_fold(full)[was_scored]).all()
    assert (was_scored.sum(axis=1) == raced["n_folds"]).all()
    assert (raced["cut_short"] == (raced["n_folds"] < 10)).all()
    assert was_scored.mean() < 0.45 and not full["cut_short"].any()

    finished = ~raced["cut_short"]
    assert finished[0] and finished[search.best_index_]
    assert search.best_score_ == pytest.approx(full["mean_test_score"][finished].max())
    assert raced["rank_test_score"][finished].max() < raced["rank_test_score"][~finished].min()
    estimates = raced["mean_test_score"], np.nanmean(by_fold(raced), axis=1)
    ours, plain = (np.abs(each - full["mean_test_score"]).mean() for each in estimates)
    assert ours < plain
    assert search.plot(Figure().subplots()).get_legend().get_title().get_text()


class Fading(ClassifierMixin, BaseEstimator):
    """Its `place` among the settings is its rank on the first two folds."""

    def __init__(self, place=0):
        self.place = place

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X):
        return np.full(len(X), self.place)


def test_a_slow_starter_in_the_better_three_quarters_can_still_win():
    def scorer(model, X, y):
        place, fold = model.decision_function(X)[0], X[0, 0] // 10
        return 100 if place == 14 and fold >= 2 else -place

    rows = np.arange(100)
    cv = [(rows[rows // 10 != fold], rows[rows // 10 == fold]) for fold in range(10)]
    search = ResamplingSearchCV(Fading(), {"place": range(20)}, methods=["none"], cv=cv)
    search.set_params(scoring=scorer).fit(rows[:, None], rows % 2)
    assert search.best_params_ == {"place": 14}
    assert (search.cv_results_["n_folds"][15:] == 2).all()


@pytest.mark.slow_except("f1-True")
@pytest.mark.parametrize(
    ("scoring", "racing", "is_cut"),
    [("f1", "auto", False), ("f1", True, True), ("neg_log_loss", "auto", True)],
)
def test_a_scorer_of_labels_gets_every_fold_by_default(scoring, racing, is_cut):
    _, found = results(scoring=scoring, racing=racing, multipliers=[2, 4], cv=4)
    assert found["cut_short"].any() == is_cut


def test_a_time_series_is_judged_on_its_latest_folds_first():
    _, found = results(cv=TimeSeriesSplit(4))
    assert not np.isnan(by_fold(found, 4)[:, 2:]).any()
    assert np.isnan(by_fold(found, 4)[:, 0]).any()


@pytest.mark.slow
def test_a_race_gives_the_same_scores_in_one_process_or_two():
    one, two = (by_fold(results(n_jobs=n_jobs, cv=4)[1], 4) for n_jobs in (1, 2))
    assert np.array_equal(one, two, equal_nan=True)
