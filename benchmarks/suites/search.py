"""ResamplingSearchCV beside GridSearchCV over an imbalanced-learn pipeline."""

import statistics

import numpy as np
import pandas as pd
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import Pipeline
from imblearn.under_sampling import RandomUnderSampler
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from benchmarks.measure import best_times, peak_bytes, print_table
from benchmarks.suites.tables import make_table
from streamsample.batch import ResamplingSearchCV

CLASSIFIERS = {
    "tree": DecisionTreeClassifier(random_state=0),
    "neighbours": KNeighborsClassifier(),
    "logistic": LogisticRegression(l1_ratio=1, solver="liblinear", random_state=0),
}
PAPER = [(200, 6, 0.1), (400, 15, 0.25), (600, 20, 0.05), (1000, 10, 0.1), (1000, 40, 0.15)]
"""Rows, features and the rare share, from the paper's smallest size to its largest."""
FOLDS = StratifiedKFold(10, shuffle=True, random_state=0)


def run(options):
    sizes = PAPER[:1] if options.quick else PAPER
    compare("Arrays, n_jobs=1", sizes)
    compare("Arrays, n_jobs=2", sizes, n_jobs=2)
    compare("Data frames, n_jobs=1", sizes[:3:2], form=pd.DataFrame)
    if not options.quick:
        compare("Ten times the paper's rows, n_jobs=2", [(10_000, 10, 0.1)], n_jobs=2)
    X, y = make_table(*sizes[-1])
    peaks = [
        peak_bytes(lambda s=s: s.fit(X, y)) / 1e6 for s in searches(CLASSIFIERS["neighbours"], y, 1)
    ]
    print_table(f"Peak memory, {len(y):,} rows", ["ours, MB", "peer, MB"], [peaks])
    header = [
        "model",
        "method",
        "mean, raw",
        "by rates",
        "search",
        "Brier, raw",
        "by rates",
        "search",
    ]
    print_table("Probabilities of a class of 5%, trained at balance", header, corrections())


def compare(title, sizes, n_jobs=1, form=np.asarray):
    """Times faster and, in brackets, the ratio if all but the classifier itself were free."""
    ratios = {name: [] for name in CLASSIFIERS}

    def cell(name, X, y):
        ours, peer = searches(CLASSIFIERS[name], y, n_jobs)
        times = best_times(lambda: ours.fit(X, y), lambda: peer.fit(X, y), budget=0.5, rounds=2)
        in_model = ours.cv_results_["mean_fit_time"] + ours.cv_results_["mean_score_time"]
        least = in_model @ ours.cv_results_["n_folds"] / n_jobs
        ratios[name].append(times[1] / times[0])
        return f"{times[1] / times[0]:.2f} ({times[1] / least:.1f})"

    def rows():
        for size in sizes:
            X, y = make_table(*size)
            yield *size[:2], f"{size[2]:.0%}", *(cell(name, form(X), y) for name in CLASSIFIERS)
        yield "geometric mean", "", "", *map(statistics.geometric_mean, ratios.values())

    if n_jobs > 1:  # start the workers, and import both libraries in them
        X, y = make_table(*PAPER[0])
        for search in searches(CLASSIFIERS["logistic"], y, n_jobs):
            search.fit(X, y)
    header = ["rows", "features", "rare", *CLASSIFIERS]
    print_table(f"{title}: times faster (and the limit that the model sets)", header, rows())


def searches(model, y, n_jobs):
    """Our default search, and the peer with the same distinct candidates."""
    ours = ResamplingSearchCV(model, cv=FOLDS, n_jobs=n_jobs, random_state=0, progress=False)
    ratio = y.sum() / (y == 0).sum()
    amounts = sorted({min(ratio * multiplier, 1.0) for multiplier in ours.multipliers[:-1]} | {1.0})
    samplers = [kind(random_state=0) for kind in (RandomUnderSampler, RandomOverSampler, SMOTE)]
    grid = [
        {"sampler": ["passthrough"]},
        {"sampler": samplers, "sampler__sampling_strategy": amounts},
    ]
    pipeline = Pipeline([("sampler", "passthrough"), ("model", model)])
    options = {
        "scoring": "average_precision",
        "cv": FOLDS,
        "n_jobs": n_jobs,
        "error_score": "raise",
    }
    return ours, GridSearchCV(pipeline, grid, **options)


def corrections():
    """The search's learned correction on new rows, beside none and dividing by sampling rates."""
    X, y = make_table(24_000, 10, 0.05)
    for name, model in (
        CLASSIFIERS | {"forest": RandomForestClassifier(20, random_state=0)}
    ).items():
        for method in ("under", "over"):
            options = {"methods": [method], "multipliers": ["balance"], "random_state": 0}
            search = ResamplingSearchCV(model, progress=False, **options).fit(X[:2000], y[:2000])
            raw = search.best_estimator_.predict_proba(X[2000:])
            three = raw, search.best_sampler_.correct_proba(raw), search.predict_proba(X[2000:])
            means = [f"{proba[:, 1].mean():.1%}" for proba in three]
            yield (
                name,
                method,
                *means,
                *(f"{brier_score_loss(y[2000:], p[:, 1]):.3f}" for p in three),
            )
