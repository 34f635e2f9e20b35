"""The corners of the grid that take the peer longest. It needs 16 GB of memory."""

from benchmarks.measure import print_table
from benchmarks.suites.tables import METHODS, make_table, race

CELLS = ((1_000_000, 300, 0.02, METHODS), (1_000_000, 20, 0.2, ["SMOTE"]))


def run(options):
    header = ["method", "rows", "features", "rare", "seconds", "peer's seconds", "times faster"]
    print_table("The largest tables, in numpy", header, _cells(100 if options.quick else 1))


def _cells(shrink):
    for rows, features, rare, methods in CELLS:
        X, y = make_table(rows // shrink, features, rare)
        for method in methods:
            ours, peer = race(method, X, y)
            yield method, len(X), features, f"{rare:.1%}", ours, peer, peer / ours
