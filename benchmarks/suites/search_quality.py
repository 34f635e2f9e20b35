"""What ResamplingSearchCV scores on held-out rows, beside the full search and beside the peer."""

import warnings

import numpy as np
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import StratifiedKFold
from sklearn.utils.parallel import Parallel, delayed

from benchmarks.measure import print_table
from benchmarks.study import pools
from benchmarks.suites.search import CLASSIFIERS, searches
from streamsample.batch import ResamplingSearchCV

SCORERS = ["average_precision", "roc_auc", "f1", "recall", "balanced_accuracy"]
MODELS = CLASSIFIERS | {"forest": RandomForestClassifier(10, random_state=0)}
MOST_ROWS = 1_500


def run(options):
    halves = pools.keel_halves(MOST_ROWS, 2 if options.quick else None)
    header = ["sets", "model", "full search", "racing", "difference", "its standard error", "fits"]
    print_table("Held-out average precision on KEEL", header, racing_rows(halves))
    print_table(
        "Held-out scores with 4% rare: ours, then GridSearchCV over imbalanced-learn",
        ["model", *SCORERS],
        peer_rows(1 if options.quick else 6),
    )


def racing_rows(halves):
    for half, names in halves.items():
        found = np.array(Parallel(2)(delayed(race)(name) for name in names))  # set, model, figure
        by_model = dict(zip(CLASSIFIERS, found.swapaxes(0, 1), strict=True))
        for model, figures in (by_model | {"all three": found.mean(axis=1)}).items():
            full, raced, fits = figures.T
            error = (raced - full).std() / len(names) ** 0.5
            cells = full.mean(), raced.mean(), (raced - full).mean(), error, fits.mean()
            yield f"{len(names)} {half}", model, *(f"{cell:.3f}" for cell in cells)


def race(name):
    warnings.simplefilter("ignore")  # in a worker process
    X, y = pools.load("real", name)

    def figures(model, training, held_out):
        search = ResamplingSearchCV(model, random_state=0, progress=False)
        full = clone(search).set_params(racing=False).fit(X[training], y[training])
        search.fit(X[training], y[training])
        fits = search.cv_results_["n_folds"].mean() / search.n_splits_
        return *(each.score(X[held_out], y[held_out]) for each in (full, search)), fits

    splits = list(StratifiedKFold(3, shuffle=True, random_state=2).split(X, y))
    return [np.mean([figures(m, *split) for split in splits], axis=0) for m in CLASSIFIERS.values()]


def peer_rows(n_tables):
    for name, model in MODELS.items():
        found = np.mean(Parallel(2)(delayed(duel)(model, seed) for seed in range(n_tables)), axis=0)
        yield name, *(f"{ours:.3f}, {peer:.3f}" for ours, peer in found)


def duel(model, seed):
    """Both learn from 1,000 rows, and are scored on 20,000."""
    X, y = make_classification(21_000, 10, n_informative=5, weights=[0.96], random_state=seed)
    training, held_out = (X[:1_000], y[:1_000]), (X[1_000:], y[1_000:])
    ours, peer = searches(model, training[1], n_jobs=1)
    results = peer.set_params(scoring=SCORERS, refit=False).fit(*training).cv_results_
    scores = []
    for name in SCORERS:
        best = results["params"][results[f"rank_test_{name}"].argmin()]
        theirs = clone(peer.estimator).set_params(**clone(best, safe=False)).fit(*training)
        ours.set_params(scoring=name).fit(*training)
        scores.append([get_scorer(name)(each, *held_out) for each in (ours, theirs)])
    return scores
