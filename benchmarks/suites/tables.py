"""RandomUnderSampler, RandomOverSampler and SMOTE beside imbalanced-learn, on dense tables."""

import itertools
import statistics
import timeit
import warnings

import numpy as np
import pandas as pd
from imblearn import combine, over_sampling, under_sampling

from benchmarks.measure import best_times, print_table
from streamsample import batch

METHODS = ("RandomUnderSampler", "RandomOverSampler", "SMOTE")
ROWS = (1_000, 10_000, 100_000, 1_000_000)
FEATURES = (5, 20, 50, 300)
RARE = (0.001, 0.02, 0.2)


def run(options):
    ratios = {(method, form): [] for method in METHODS for form in ("numpy", "pandas")}

    def cells():
        for rows, features, rare in grid(ROWS[:2] if options.quick else ROWS):
            table = make_table(rows, features, rare)
            forms = {"numpy": table, "pandas": as_pandas(*table)}
            for (method, form), found in ratios.items():
                ours, peer = race(method, *forms[form])
                found.append(peer / ours)
            yield rows, features, f"{rare:.1%}", *(found[-1] for found in ratios.values())

    names = [f"{method}, {form}" for method, form in ratios]
    print_table("Times faster than imbalanced-learn", ["rows", "features", "rare", *names], cells())
    print_summary(
        {method: ratios[method, "numpy"] + ratios[method, "pandas"] for method in METHODS}
        | dict(zip(names, ratios.values(), strict=True))
    )


def grid(sizes):
    """Every cell but those that take the peer minutes, which `tables_large` samples."""
    for rows, features, rare in itertools.product(sizes, FEATURES, RARE):
        if rows * features <= 50_000_000 and (rows * rare <= 20_000 or features == 5):
            yield rows, features, rare


def print_summary(ratios):
    """The geometric mean and the range of each list of ratios."""
    rows = (
        (name, len(found), statistics.geometric_mean(found), min(found), max(found))
        for name, found in ratios.items()
    )
    print_table("Summary", ["method", "cells", "geometric mean", "least", "most"], rows)


def make_table(rows, features, rare):
    """Two overlapping Gaussian classes in random order, with at least 12 rare rows."""
    rng = np.random.default_rng(rows + features)
    y = np.zeros(rows, np.int64)
    y[rng.choice(rows, max(round(rows * rare), 12), replace=False)] = 1
    X = rng.standard_normal((rows, features))
    X[y == 1] += 2 / np.sqrt(features)
    return X, y


def as_pandas(X, y):
    return pd.DataFrame(X).add_prefix("x"), pd.Series(y, name="label")


def samplers(method, **parameters):
    """Our sampler and the peer's, with the same parameters."""
    (peer,) = (
        getattr(module, method)
        for module in (over_sampling, under_sampling, combine)
        if hasattr(module, method)
    )
    if "random_state" in peer().get_params():
        parameters["random_state"] = 0
    return getattr(batch, method)(**parameters), peer(**parameters)


def race(method, X, y, budget=0.04, **parameters):
    """Our best time for ``fit_resample``, and the peer's."""
    ours, peer = samplers(method, **parameters)
    with warnings.catch_warnings(action="ignore"):
        return times(
            lambda: ours.fit_resample(X, y), lambda: peer.fit_resample(X, y), budget=budget
        )


def times(*jobs, budget=0.04):
    """Each job's best time. No turns: the peer's idle threads would spin on into our job."""
    return [_best_time(job, budget) for job in jobs]


def _best_time(job, budget):
    # The first run pays for memory that the process has never touched, so it only sets the pace.
    first = timeit.timeit(job, number=1)
    if first > 4:
        return min(first, timeit.timeit(job, number=1))
    return best_times(job, budget=max(budget, first / 4))[0]
