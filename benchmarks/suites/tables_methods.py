"""The other nine samplers beside imbalanced-learn, on numpy."""

import itertools

from benchmarks.measure import print_table
from benchmarks.suites.tables import make_table, print_summary, race

METHODS = (
    *("BorderlineSMOTE", "ADASYN", "NearMiss", "TomekLinks", "EditedNearestNeighbours"),
    *("NeighbourhoodCleaningRule", "OneSidedSelection", "SMOTETomek", "SMOTEENN"),
)
SMALL = list(itertools.product((1_000, 10_000), (5, 30, 200), (0.02, 0.2)))
LARGE = [(100_000, 5, 0.05), (100_000, 30, 0.05)]


def run(options):
    ratios = {method: [] for method in METHODS}

    def cells():
        for rows, features, rare in SMALL[:6] if options.quick else SMALL + LARGE:
            X, y = make_table(rows, features, rare)
            for method, found in ratios.items():
                ours, peer = race(method, X, y)
                found.append(peer / ours)
            yield rows, features, f"{rare:.0%}", *(found[-1] for found in ratios.values())

    header = ["rows", "features", "rare", *METHODS]
    print_table("Times faster than imbalanced-learn", header, cells())
    print_summary(ratios)
