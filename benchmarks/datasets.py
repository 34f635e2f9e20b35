"""Labelled streams: those that any clone can get, and those in an optional folder."""

import csv
import gzip
from itertools import islice
from pathlib import Path

from river import datasets, preprocessing
from river.datasets import synth

LONGEST = 30_000
QUALITY_FILES = [
    "mammography",
    "annthyroid",
    "creditcard_10k",
    "jit_camel",
    "cover",
    "bank_marketing",
]
MORE_FILES = ["insurance_fraud", "police_stops", "pulsars", "shoppers"]
"""With `QUALITY_FILES` and two models, these make the twenty pairs."""


def bundled() -> dict[str, list]:
    """Binary streams from river. Balanced ones keep only every so many events of class 1."""
    return {
        "shuttle": list(datasets.Shuttle().take(15_000)),
        "foliage": [(x, int(kind == "foliage")) for x, kind in datasets.ImageSegments()],
        "phishing, thinned": _thinned(datasets.Phishing(), 4),
        "bananas, thinned": _thinned(datasets.Bananas(), 8),
        "agrawal, thinned": _thinned(synth.Agrawal(classification_function=2, seed=1), 30),
        "rbf, thinned": _thinned(synth.RandomRBF(seed_model=1, seed_sample=2), 25),
    }


def bundled_multiclass() -> list:
    """Image segments, with five of the seven classes thinned to different degrees."""
    strides = {"foliage": 2, "cement": 3, "window": 5, "path": 8, "grass": 12}
    events = enumerate(datasets.ImageSegments())
    return [(x, kind) for i, (x, kind) in events if i % strides.get(kind, 1) == 0]


def read(folder: Path, name: str, rows: int | None = LONGEST) -> list:
    """A CSV file of numbers whose last column is the class."""
    with gzip.open(folder / "streams" / f"{name}.csv.gz", "rt", encoding="utf-8-sig") as file:
        (*names, _), *lines = filter(None, islice(csv.reader(file), rows and rows + 1))
    return [(dict(zip(names, map(float, x), strict=True)), int(float(y))) for *x, y in lines]


def standardised(events: list) -> list:
    """Each event scaled by those up to it, as a pipeline would."""
    scaler, scaled = preprocessing.StandardScaler(), []
    for x, y in events:
        scaler.learn_one(x)
        scaled.append((scaler.transform_one(x), y))
    return scaled


def _thinned(dataset, stride: int) -> list:
    events = enumerate(dataset.take(LONGEST))
    return [(x, int(y)) for i, (x, y) in events if not y or i % stride == 0]
