"""ResampledBagging and ResampledBoosting beside imbalanced-learn's ensembles."""

import time
import warnings
from contextlib import contextmanager
from functools import partial, wraps
from unittest.mock import patch

import numpy as np
from imblearn.ensemble import BalancedRandomForestClassifier, RUSBoostClassifier
from sklearn.base import clone
from sklearn.metrics import average_precision_score, balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.parallel import Parallel, delayed

from benchmarks.measure import best_times, print_table
from benchmarks.study import pools
from benchmarks.suites.tables import make_table
from streamsample.batch import (
    SMOTE,
    EvolutionaryUnderSampler,
    RandomUnderSampler,
    ResampledBagging,
    ResampledBoosting,
)

UNDER = RandomUnderSampler(random_state=0)
MODELS = {
    "peer's balanced forest": BalancedRandomForestClassifier(random_state=0),
    "balanced forest": ResampledBagging(UNDER),
    "peer's RUSBoost": RUSBoostClassifier(random_state=0),
    "RUSBoost": ResampledBoosting(UNDER),
    "SMOTEBoost": ResampledBoosting(SMOTE(random_state=0)),
    "EUSBoost, 20 generations": ResampledBoosting(
        EvolutionaryUnderSampler(n_generations=20, random_state=0)
    ),
}
OUT_OF_BAG = {
    "peer's": BalancedRandomForestClassifier(bootstrap=True, oob_score=True, random_state=0),
    "ours": ResampledBagging(UNDER, oob_score=True),
    "ours, without oob_score": ResampledBagging(UNDER),
}
SIZES = [(300, 8, 0.1), (3_000, 20, 0.05), (30_000, 20, 0.05), (300_000, 20, 0.01)]


def run(options):
    halves = pools.keel_halves(None, 2 if options.quick else None)
    header = ["sets", "model", "balanced accuracy", "average precision", "failed fits"]
    print_table("Three folds of the KEEL sets", header, quality_rows(halves))
    header = ["model", "rows", "fit", "for each member", "in the trees", "predict, for each member"]
    sizes = SIZES[:2] if options.quick else SIZES
    print_table("Times faster than the peer", header, speed_rows(sizes))
    header = ["sets", "forest", "balanced accuracy", "average precision", "out of bag", "the same"]
    print_table("Out-of-bag estimates on the same folds", header, out_of_bag_rows(halves))
    print_table("With oob_score", ["rows", "times faster"], out_of_bag_speeds(sizes))


def quality_rows(halves):
    """The means leave out, for every model, the folds on which one of them fails to fit."""
    for half, names in halves.items():
        found = np.concatenate(Parallel(2)(delayed(scores)(name) for name in names))
        has_failed = np.isnan(found[:, :, 0])
        means = found[~has_failed.any(axis=1)].mean(axis=0)
        for model, figures, failures in zip(MODELS, means, has_failed.sum(axis=0), strict=True):
            cells = (f"{figure:.3f}" for figure in figures)
            yield f"{len(names)} {half}", model, *cells, f"{failures} of {len(found)}"


def scores(name):
    warnings.simplefilter("ignore")  # in a worker process
    X, y = pools.load("real", name)

    def figures(model, training, held_out):
        try:
            model.fit(X[training], y[training])
        except ValueError:
            return np.nan, np.nan
        return (
            balanced_accuracy_score(y[held_out], model.predict(X[held_out])),
            average_precision_score(y[held_out], model.predict_proba(X[held_out])[:, 1]),
        )

    splits = StratifiedKFold(3, shuffle=True, random_state=2).split(X, y)
    return [[figures(model, *split) for model in MODELS.values()] for split in splits]


def out_of_bag_rows(halves):
    for half, names in halves.items():
        found = np.concatenate(Parallel(2)(delayed(out_of_bag_scores)(name) for name in names))
        for model, figures in zip(OUT_OF_BAG, found.mean(axis=0), strict=True):
            yield f"{len(names)} {half}", model, *(f"{figure:.3f}" for figure in figures)


def out_of_bag_scores(name):
    warnings.simplefilter("ignore")
    X, y = pools.load("real", name)

    def figures(model, training, held_out):
        model = clone(model).fit(X[training], y[training])
        real = judged(y[held_out], model.predict_proba(X[held_out]))
        if not model.oob_score:
            return *real, np.nan, np.nan
        return *real, *judged(y[training], np.nan_to_num(model.oob_decision_function_))

    def judged(y, proba):
        return balanced_accuracy_score(y, proba[:, 1] > 0.5), average_precision_score(
            y, proba[:, 1]
        )

    splits = StratifiedKFold(3, shuffle=True, random_state=2).split(X, y)
    return [[figures(model, *split) for model in OUT_OF_BAG.values()] for split in splits]


def out_of_bag_speeds(sizes):
    for size in sizes:
        X, y = make_table(*size)
        fits = (partial(OUT_OF_BAG[name].fit, X, y) for name in ("peer's", "ours"))
        peer, ours = best_times(*fits)
        yield len(y), peer / ours


def speed_rows(sizes):
    """The peer's boosting stops at its first poor member, so members are compared too."""
    for name in ("balanced forest", "RUSBoost"):
        ours, peer = MODELS[name], MODELS[f"peer's {name}"]
        for size in sizes:
            X, y = make_table(*size)
            fits = best_times(*(lambda m=m, X=X, y=y: m.fit(X, y) for m in (ours, peer)))
            answers = best_times(*(lambda m=m, X=X: m.predict_proba(X) for m in (ours, peer)))
            members = len(ours.estimators_) / len(peer.estimators_)
            with share_in_trees() as share:
                ours.fit(X, y)
            ratio = fits[1] / fits[0]
            predicting = answers[1] / answers[0] * members
            yield name, len(y), ratio, ratio * members, f"{share[0]:.0%}", predicting


@contextmanager
def share_in_trees():
    """Gives a list that ends up with the share of the time spent in the trees' own methods."""
    spent, share = [], []
    methods = {name: getattr(DecisionTreeClassifier, name) for name in ("fit", "predict")}

    def timed(method):
        @wraps(method)
        def call(*args, **kwargs):
            began = time.perf_counter()
            result = method(*args, **kwargs)
            spent.append(time.perf_counter() - began)
            return result

        return call

    with patch.multiple(DecisionTreeClassifier, **{n: timed(m) for n, m in methods.items()}):
        began = time.perf_counter()
        yield share
        share.append(sum(spent) / (time.perf_counter() - began))
