"""Draw the README's picture of the trained mix: ``python -m benchmarks.drift_plot``."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from river import dummy, imblearn

from benchmarks.suites.mix import binary, phases
from streamsample import RandomUnderSampler
from streamsample.evaluate import compare

EVEN = {0: 0.5, 1: 0.5}


def main() -> None:
    shares = phases((0.02, 100_000), (0.2, 100_000), (0.9, 100_000), (0.03, 100_000))
    labels = binary(shares, np.random.default_rng(0)).tolist()
    models = {
        "streamsample": RandomUnderSampler(dummy.PriorClassifier(), EVEN, seed=0),
        "river": imblearn.RandomUnderSampler(dummy.PriorClassifier(), EVEN, seed=0),
    }
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    table = compare(models, (({}, y) for y in labels), positive=1)
    ax = table.plot_mix(figure.subplots(), windows=80)
    ax.set_title("What an under-sampler trains on when asked for 50/50")
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.get_legend().set_loc("upper left")
    figure.savefig(Path(__file__).parent.parent / "docs" / "img" / "drift.png", dpi=110)


if __name__ == "__main__":
    main()
