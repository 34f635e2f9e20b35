"""Over-sampling and SMOTE on columns that are offset and unevenly scaled, as real ones are."""

import statistics

import faiss
import numpy as np
from imblearn.over_sampling import SMOTE
from sklearn.base import BaseEstimator

from benchmarks.measure import print_table
from benchmarks.suites.tables import make_table, race, times

SIZES = [
    (rows, features, rare)
    for rows in (3_000, 30_000, 300_000)
    for features in (7, 40)
    for rare in (0.01, 0.05)
]


class FaissNeighbours(BaseEstimator):
    """Exact search in single precision, in the form that imbalanced-learn takes."""

    def __init__(self, n_neighbors=6):
        self.n_neighbors = n_neighbors

    def fit(self, X):
        self.index_ = faiss.IndexFlatL2(X.shape[1])
        self.index_.add(X.astype(np.float32))
        return self

    def kneighbors(self, X, return_distance=False):
        return self.index_.search(X.astype(np.float32), self.n_neighbors)[1]

    def kneighbors_graph(self):
        raise NotImplementedError  # it looks for this, but never calls it


def ratios(rows, features, rare):
    X, y = make_table(rows, features, rare)
    rng = np.random.default_rng(features)
    X = X * 10 ** rng.uniform(-1, 2, features) + rng.normal(0, 1_000, features)
    ours_over, peer_over = race("RandomOverSampler", X, y)
    ours, peer = race("SMOTE", X, y)
    [with_faiss] = times(lambda: SMOTE(k_neighbors=FaissNeighbours()).fit_resample(X, y))
    return peer_over / ours_over, peer / ours, with_faiss / ours


def run(options):
    sizes = SIZES[:4] if options.quick else SIZES
    found = [ratios(*size) for size in sizes]
    rows = [(*size[:2], f"{size[2]:.0%}", *row) for size, row in zip(sizes, found, strict=True)]
    means = map(statistics.geometric_mean, zip(*found, strict=True))
    header = ["rows", "features", "rare", "over", "SMOTE", "SMOTE, the peer with faiss"]
    print_table("Times faster", header, [*rows, ("geometric mean", "", "", *means)])
