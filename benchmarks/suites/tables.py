"""RandomUnderSampler, RandomOverSampler and SMOTE beside imbalanced-learn, on dense tables."""

import gc
import itertools
import statistics
import time
import timeit
import warnings

import numpy as np
import pandas as pd
from imblearn import combine, over_sampling, under_sampling
from threadpoolctl import ThreadpoolController

from benchmarks.measure import best_times, print_table
from streamsample import batch

METHODS = ("RandomUnderSampler", "RandomOverSampler", "SMOTE")
ROWS = (1_000, 10_000, 100_000, 1_000_000)
FEATURES = (5, 20, 50, 300)
RARE = (0.001, 0.02, 0.2)
OPENMP = ThreadpoolController().select(user_api="openmp")


def run(options):
    ratios = {(method, form): [] for method in METHODS for form in ("numpy", "pandas")}

    def cells():
        for rows, features, rare in grid(ROWS[:2] if options.quick else ROWS):
            table = make_table(rows, features, rare)
            forms = {"numpy": table, "pandas": as_pandas(*table)}
            for (method, form), found in ratios.items():
                np.ones(5 * rows * features)  # touch the memory that both sides will need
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


def race(method, X, y, **parameters):
    """Our best time for ``fit_resample``, and the peer's."""
    ours, peer = samplers(method, **parameters)
    with warnings.catch_warnings(action="ignore"):
        found = times(lambda: ours.fit_resample(X, y), lambda: peer.fit_resample(X, y))
    if not method.startswith("Random"):
        time.sleep(0.1)  # until the threads of the peer's search stop spinning
    return found


def times(*jobs, budget=0.02):
    """Each job's best time. No turns: the peer's idle threads would spin on into our job."""
    return [_best_time(job, budget) for job in jobs]


def _is_settled(runs):
    return len(runs) >= (2 if runs[0] > 1.5 else 4) and sorted(runs)[1] < 1.15 * min(runs)


def _best_time(job, budget):
    gc.freeze()  # or else collecting before each timing takes longer than most timings
    # Once a large block has been freed, glibc stops handing memory back between small runs.
    # Page faults would otherwise slow whichever side makes more temporaries, mostly the peer.
    np.empty(30_000_000, np.uint8)
    runs = [timeit.timeit(job, number=1)]
    if runs[0] < 0.02:
        runs += best_times(job, budget=budget, rounds=8)
    else:
        # A virtual machine can take ten times as long over memory that has lain unused, so a
        # long job is repeated until its best time is confirmed.
        while runs[0] < 8 and len(runs) < 8 and not _is_settled(runs):
            runs.append(timeit.timeit(job, number=1))
    best = min(runs)
    if best < 0.5:
        # scikit-learn's threads can stall a short search for tens of milliseconds.
        with OPENMP.limit(limits=1):
            best = min(best, *best_times(job, budget=budget, rounds=1))
    gc.unfreeze()
    return best
