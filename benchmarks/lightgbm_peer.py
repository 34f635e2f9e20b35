"""What a team would run in our place: LightGBM, fitted again and again on its whole history."""

from dataclasses import dataclass
from time import process_time

import numpy as np
from lightgbm import LGBMClassifier


def small_trees(seed=0):
    """The best of the settings that were tried for the peer."""
    return LGBMClassifier(
        n_estimators=60,
        num_leaves=8,
        reg_lambda=5.0,
        colsample_bytree=0.6,
        min_child_samples=10,
        max_bin=63,
        random_state=seed,
        n_jobs=1,
        verbose=-1,
    )


@dataclass
class Replay:
    probas: np.ndarray  # a column for each class, in sorted order
    rows: int  # in the last fit
    seconds: float


def replay(X, y, times, wait, seed, found_at=None):
    """Score each row with a fit on those more than `wait` older, made when they had grown a tenth.

    A row counts as class 0 in the fits before its `found_at`.
    """
    began = process_time()
    classes, codes = np.unique(y, return_inverse=True)
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    n_old = np.searchsorted(times, times - wait)
    probas = np.empty((len(y), len(classes)))
    start = 0
    while start < len(y):
        rows = n_old[start]
        end = np.searchsorted(n_old, max(1.1 * rows, rows + 10))
        known = codes[:rows] * (True if found_at is None else found_at[:rows] <= times[start])
        counts = np.bincount(known, minlength=len(classes))
        probas[start:end] = (counts + 0.5) / (counts + 0.5).sum()
        if np.count_nonzero(counts) > 1:
            model = small_trees(seed).fit(X[:rows], known)
            probas[start:end, model.classes_] = model.predict_proba(X[start:end])
        start = end
    return Replay(probas / probas.sum(axis=1, keepdims=True), int(rows), process_time() - began)
