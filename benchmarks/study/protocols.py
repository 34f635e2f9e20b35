"""The fits of the study, and each strategy's score under the paper's protocol and a nested one.

The nested protocol holds out each of the ten folds in turn, and searches on the other nine. The
model that leaves out folds i and j serves twice, as inner fold j of outer fold i and the reverse,
and the outer models are those of the paper's protocol. So it takes 45 more fits, not 90.
"""

from itertools import combinations, product

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ParameterGrid, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from benchmarks.study.pools import FOLDS
from streamsample.batch import SMOTE, RandomOverSampler, RandomUnderSampler, ResamplingSearchCV
from streamsample.batch.search.candidates import MULTIPLIERS, list_candidates
from streamsample.batch.search.folds import Fold
from streamsample.batch.search.results import ranking
from streamsample.batch.search.scoring import AveragePrecision, average_precision
from streamsample.batch.search.trials import Trainer


class Neighbours(KNeighborsClassifier):
    """Takes fewer neighbours when under-sampling leaves under two rows for each."""

    def fit(self, X, y):
        self.n_neighbors = min(self.n_neighbors, len(y) // 2)
        return super().fit(X, y)


CLASSIFIERS = {
    "tree": (DecisionTreeClassifier(random_state=0), {"min_samples_leaf": [1, 5, 20]}),
    "neighbours": (Neighbours(algorithm="brute"), {"n_neighbors": [3, 9, 27]}),
    "logistic": (
        LogisticRegression(l1_ratio=1, solver="liblinear", tol=1e-3, random_state=0),
        {"C": [0.1, 1, 10]},
    ),
}
SAMPLERS = {
    "RUS": RandomUnderSampler(random_state=0),
    "ROS": RandomOverSampler(random_state=0),
    "SMOTE": SMOTE(random_state=0),
}
METHODS = ["none", *SAMPLERS.values()]


def fold_numbers(y):
    """The fold of each row."""
    numbers = np.empty(len(y), int)
    for number, (_, rows) in enumerate(
        StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(y, y)
    ):
        numbers[rows] = number
    return numbers


def outer_scores(classifier, X, y):
    """A search's results, with ``scores[trial, fold]``."""
    numbers = fold_numbers(y)
    folds = [(numbers != fold, numbers == fold) for fold in range(FOLDS)]
    options = {"methods": METHODS, "cv": folds, "racing": False, "progress": False}
    search = ResamplingSearchCV(*CLASSIFIERS[classifier], **options)
    results = search.fit(X, y).cv_results_
    names = {"none": "none"} | {repr(sampler): name for name, sampler in SAMPLERS.items()}
    return {
        "method": np.array([names[method] for method in results["method"]]),
        "multiplier": results["multiplier"],
        "rows_changed": results["rows_changed"],
        "scores": np.column_stack([results[f"split{fold}_test_score"] for fold in range(FOLDS)]),
    }


def inner_scores(classifier, X, y):
    """``inner[trial, i, j]``: the score on fold j of a model that saw neither i nor j."""
    estimator, grid = CLASSIFIERS[classifier]
    models = [clone(estimator).set_params(**setting) for setting in ParameterGrid(grid)]
    trainer, numbers = Trainer(models, X, y, AveragePrecision(0)), fold_numbers(y)
    candidates = list_candidates(METHODS, MULTIPLIERS, dict(enumerate(np.bincount(y))), seed=0)
    entries = list(product(candidates, range(len(models))))
    inner = np.full((len(entries), FOLDS, FOLDS), np.nan)
    for pair in combinations(range(FOLDS), 2):
        held = np.isin(numbers, pair)
        trials = trainer.run(Fold(np.flatnonzero(~held), np.flatnonzero(held)), entries)
        for i, j in (pair, pair[::-1]):
            rows = numbers[held] == j
            hits = y[held][rows] == 1
            inner[:, i, j] = [average_precision(hits, trial.proba[rows, 1]) for trial in trials]
    return {"inner": inner}


def strategies(results):
    """The trials that each strategy chooses among. All of them tune the classifier."""
    method, multiplier = results["method"], results["multiplier"]
    return {
        "no resampling": method == "none",
        **{f"{name}, searched": method == name for name in SAMPLERS},
        **{
            f"{name}, equalised": (method == name) & (multiplier == multiplier.max())
            for name in SAMPLERS
        },
        "full search": np.ones(len(method), bool),
    }


def same_folds(results, among):
    """The paper's protocol: the best mean over the folds is also the reported score."""
    return results["scores"][among].mean(axis=1).max()


def nested(results, among):
    """The mean over the folds of the trial that the other nine folds chose."""
    ties = results["multiplier"][among], results["rows_changed"][among]
    inner, outer = np.nanmean(results["inner"][among], axis=2), results["scores"][among]
    return np.mean([outer[ranking(inner[:, fold], *ties)[0], fold] for fold in range(FOLDS)])
