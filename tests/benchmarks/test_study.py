import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

from benchmarks.study import pools, protocols, report, runs
from streamsample.batch import ResamplingSearchCV


@pytest.fixture
def small_study(monkeypatch):
    """Three folds, and a quick classifier under each name."""
    monkeypatch.setattr(protocols, "FOLDS", 3)
    for name in list(protocols.CLASSIFIERS):
        quick = GaussianNB(), {"var_smoothing": [1e-9, 1]}
        monkeypatch.setitem(protocols.CLASSIFIERS, name, quick)


def test_mixtures_are_in_the_papers_ranges():
    for number in range(200):
        X, y = pools.mixture(number)
        assert 200 <= len(X) == len(y) <= 1000 and 6 <= X.shape[1] <= 40
        assert 0.05 <= y.sum() / (y == 0).sum() <= 0.35 and y.sum() >= pools.FOLDS


def test_a_keel_file_is_read_with_its_smaller_class_as_the_rare_one(tmp_path):
    path = tmp_path / "set.dat"
    rows = ["M, 0.5, positive", "F, 1.5,positive ", "F, <null>, negative", "M, 2.5, negative"]
    path.write_text("\n".join(["@attribute Sex {M, F}", "@data", *rows]))
    X, y = pools.read_keel(path)
    assert (X.tolist(), y.tolist()) == ([[0.5, 0, 1], [1.5, 1, 0], [2.5, 0, 1]], [0, 0, 1])


@pytest.mark.slow
def test_shared_fits_give_the_score_of_a_search_inside_each_outer_fold(small_study):
    X, y = pools.load("artificial", 3)
    results = protocols.outer_scores("tree", X, y) | protocols.inner_scores("tree", X, y)
    numbers, expected = protocols.fold_numbers(y), []
    for held in range(3):
        rest, inner = numbers != held, numbers[numbers != held]
        cv = [(inner != fold, inner == fold) for fold in set(inner)]
        search = ResamplingSearchCV(
            *protocols.CLASSIFIERS["tree"], methods=protocols.METHODS, cv=cv
        )
        expected.append(search.fit(X[rest], y[rest]).score(X[~rest], y[~rest]))
    every = protocols.strategies(results)["full search"]
    assert protocols.nested(results, every) == pytest.approx(np.mean(expected))
    assert protocols.same_folds(results, every) > np.mean(expected)


@pytest.mark.slow
def test_a_stopped_study_goes_on_and_is_reported(small_study, tmp_path, monkeypatch, capsys):
    loaded = []
    monkeypatch.setattr(runs, "load", lambda *job: loaded.append(job) or pools.mixture(3))
    jobs = runs.list_jobs({"real": ["made-up"], "artificial": [3]})
    runs.run_missing(jobs[:4], tmp_path, n_jobs=1)
    runs.run_missing(jobs, tmp_path, n_jobs=1)
    assert len(loaded) == len(jobs) == 9

    tables = report.score_tables(runs.read_results(jobs, tmp_path))
    scores = tables["real, same folds", "tree"].loc["made-up"]
    assert (
        scores["full search"] == scores.max()
        and scores["ROS, searched"] >= scores["ROS, equalised"]
    )
    report.print_report(tables)
    assert f"| real, same folds | tree | {scores['no resampling']:.3f} |" in capsys.readouterr().out
    assert [len(ax.lines) for ax in report.draw_curves(tables).axes] == [7] * 9
