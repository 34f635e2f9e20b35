"""Peak memory of the three main samplers, and their time beside one copy of their output."""

import numpy as np

from benchmarks.measure import peak_bytes, print_table
from benchmarks.suites.tables import METHODS, as_pandas, make_table, samplers, times

SIZES = ((100_000, 50, 0.02), (1_000_000, 5, 0.02), (1_000_000, 20, 0.001), (50_000, 300, 0.2))


def run(options):
    header = [
        *("method", "container", "rows", "features", "rare", "output MB", "peak MB"),
        *("peak / output", "peer's peak / output", "ms", "one copy of the output, ms"),
    ]
    sizes = SIZES[:1] if options.quick else SIZES
    rows = (row for size in sizes for row in _measure(*size))
    print_table("Peak extra memory, and the copy limit", header, rows)


def _measure(rows, features, rare):
    table = make_table(rows, features, rare)
    for method in METHODS:
        for container, data in {"numpy": table, "pandas": as_pandas(*table)}.items():
            ours, peer = (
                lambda sampler=sampler, data=data: sampler.fit_resample(*data)
                for sampler in samplers(method)
            )
            output = [np.asarray(part) for part in ours()]
            size, peak = sum(part.nbytes for part in output), peak_bytes(ours)
            spent, copy = times(ours, lambda output=output: [part.copy("K") for part in output])
            yield (
                *(method, container, rows, features, f"{rare:.1%}", size / 1e6, peak / 1e6),
                *(peak / size, peak_bytes(peer) / size, spent * 1e3, copy * 1e3),
            )
