"""The reservoir's half-life, on made-up streams whose rare class stays put or keeps moving."""

import numpy as np
from sklearn.metrics import average_precision_score

from benchmarks.lightgbm_peer import small_trees
from benchmarks.measure import print_table
from streamsample import Reservoir

HALF_LIVES = [10_000, 100_000, 1_000_000, "auto", None]
N_RARE = 30_000
N_PARTS = 60


def part(rng, rare, turn):
    """The rare class lies two deviations from the common one, in the direction `turn`."""
    y = (rng.random(int(N_RARE / N_PARTS / rare)) < rare).astype(int)
    X = rng.standard_normal((len(y), 6), np.float32)
    X[y == 1, :2] += 2 * np.array([np.cos(turn), np.sin(turn)])
    return X, y


def precisions(rare, whole_turn):
    rng = np.random.default_rng(0)
    reservoirs = [Reservoir(10_000, seed=1, half_life=half_life) for half_life in HALF_LIVES]
    scores = []
    for number in range(N_PARTS):
        X, y = part(rng, rare, whole_turn * number / N_PARTS)
        if number >= N_PARTS - 5:
            scores.append([average_precision_score(y, scored(r, X)) for r in reservoirs])
        for reservoir in reservoirs:
            reservoir.add_many(X, y)
    return np.mean(scores, axis=0)


def scored(reservoir, events):
    X, y, weights = reservoir.sample()
    factors = (np.bincount(y, weights) / np.bincount(y)).clip(1)
    return small_trees().fit(X, y, sample_weight=weights / factors[y]).predict_proba(events)[:, 1]


def run(options):
    streams = [(rare, turn) for rare in (0.001, 0.05) for turn in (0, np.pi)]
    rows = (
        [f"{rare:.1%}", "yes" if turn else "no", *precisions(rare, turn).tolist()]
        for rare, turn in streams
    )
    print_table("Average precision", ["rare", "moves", *map(str, HALF_LIVES)], rows)
