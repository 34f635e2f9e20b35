"""How far the trained mix is from the desired one, beside river's samplers."""

import warnings
from functools import partial

import numpy as np
from river import base, imblearn

import streamsample
from benchmarks import datasets
from benchmarks.measure import print_table

SAMPLERS = ["RandomUnderSampler", "RandomOverSampler", "RandomSampler"]
HEADER = ["stream", "under", "over", "hybrid", "river under", "river over", "river hybrid"]


class Counting(base.Classifier):
    """Counts its updates by class."""

    def __init__(self):
        self.counts = [0] * 100

    def learn_one(self, x, y):
        self.counts[y] += 1


def phases(*parts):
    return np.concatenate([np.full(length, share) for share, length in parts])


def binary(shares, rng):
    return (rng.random(len(shares)) < shares).astype(int)


def zipf(n_classes, rng):
    weights = 1 / np.arange(1, n_classes + 1)
    return rng.choice(n_classes, 100_000, p=weights / weights.sum())


# The stream, and the first event that is scored.
MADE_UP = {
    "1% rare, 20,000 events": (partial(binary, phases((0.01, 20_000))), 0),
    "0.17% rare, 285,000 events": (partial(binary, phases((0.0017, 285_000))), 0),
    "1% then 10%": (partial(binary, phases((0.01, 50_000), (0.1, 50_000))), 55_000),
    "5% then 95%": (partial(binary, phases((0.05, 50_000), (0.95, 50_000))), 55_000),
    "10% then 1%": (partial(binary, phases((0.1, 50_000), (0.01, 50_000))), 55_000),
    "0, 1, 0, 1, ...": (lambda rng: np.arange(20_000) % 2, 0),
    "rising from 0.1% to 5%": (partial(binary, np.geomspace(0.001, 0.05, 100_000)), 0),
    "falling from 30% to 0.5%": (partial(binary, np.linspace(0.3, 0.005, 100_000)), 0),
    "0.5%, with bursts of 30%": (partial(binary, phases(*[(0.005, 4_500), (0.3, 500)] * 20)), 0),
    "20 classes, Zipf": (partial(zipf, 20), 0),
    "two rare classes, only in separate bursts": (
        lambda rng: np.tile(np.repeat([0, 1, 0, 2], [2_000, 50, 2_000, 100]), 25),
        0,
    ),
    "50,000 common, then 500 rare, six times": (
        partial(binary, phases(*[(0, 50_000), (1, 500)] * 6)),
        0,
    ),
}


def distance(wrapper, labels, start, seed):
    n_classes = max(labels) + 1
    inner = Counting()
    model = wrapper(inner, dict.fromkeys(range(n_classes), 1 / n_classes), seed=seed)
    for index, label in enumerate(labels):
        if index == start:
            inner.counts = [0] * 100
        model.learn_one(None, label)
    used = np.array(inner.counts[:n_classes])
    return np.abs(used / used.sum() - 1 / n_classes).sum() / 2


def row(name, stream, start, seeds):
    streams = [stream(np.random.default_rng(seed)).tolist() for seed in range(seeds)]
    wrappers = [getattr(library, name) for library in (streamsample, imblearn) for name in SAMPLERS]
    distances = [
        [distance(wrapper, labels, start, seed) for seed, labels in enumerate(streams)]
        for wrapper in wrappers
    ]
    return [name, *(f"{mean:.3f}" for mean in np.mean(distances, axis=1))]


def run(options):
    warnings.simplefilter("ignore", streamsample.MixWarning)
    seeds = 2 if options.quick else 10
    rows = (row(name, *stream, seeds) for name, stream in MADE_UP.items())
    print_table(f"Distance from equal shares, mean of {seeds} seeds", HEADER, rows)
    if options.data:
        rows = []
        for path in sorted((options.data / "streams").glob("*.csv.gz")):
            name = path.name.removesuffix(".csv.gz")
            labels = [y for _, y in datasets.read(options.data, name, rows=None)]
            codes = np.unique(labels, return_inverse=True)[1]
            rows.append(row(name, lambda rng, codes=codes: codes, 0, seeds))
        print_table("Real streams", HEADER, rows)
