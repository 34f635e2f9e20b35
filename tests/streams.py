"""Made-up streams, stand-in models and the measures that tests share."""

import numpy as np
from river import base

EVEN = {0: 0.5, 1: 0.5}
METHODS = ["under", "over", "hybrid"]


def binary(seed, *phases):
    """Labels in phases of (share of class 1, length)."""
    shares = np.concatenate([np.full(length, share) for share, length in phases])
    return (np.random.default_rng(seed).random(len(shares)) < shares).astype(int)


def mixed(seed, shares, n):
    return np.random.default_rng(seed).choice(len(shares), n, p=shares)


def draws(sampler, labels, batch=None):
    """The sampler's decisions, event by event or in batches."""
    if batch is None:
        return np.array([sampler.draw(label) for label in np.asarray(labels).tolist()])
    starts = range(0, len(labels), batch)
    return np.concatenate([sampler.draw_many(labels[i : i + batch]) for i in starts])


def distance(labels, uses, desired=None):
    """Half the summed absolute difference between the used and the desired shares."""
    used = np.bincount(labels, uses)
    wanted = np.array(list(desired.values())) if desired else np.ones(len(used))
    return np.abs(used / used.sum() - wanted / wanted.sum()).sum() / 2


def blobs(seed, n, shares=(0.95, 0.05), gap=2.0):
    """Events with two features, whose first is `gap` larger for each next class."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(shares), n, p=shares)
    points = rng.normal(size=(n, 2)) + np.outer(labels, [gap, 0])
    return [
        ({"a": a, "b": b}, y) for (a, b), y in zip(points.tolist(), labels.tolist(), strict=True)
    ]


def train(model, events):
    for x, y in events:
        model.learn_one(x, y)
    return model


def predictions(model, events):
    result = []
    for x, y in events:
        result.append(model.predict_proba_one(x))
        model.learn_one(x, y)
    return result


class Recorder(base.Classifier):
    """Keeps what it is taught, and always predicts even odds."""

    def __init__(self):
        self.events, self.weights, self.predictions = [], [], 0

    def learn_one(self, x, y, w=1.0):
        self.events.append((x, y))
        self.weights.append(w)

    def predict_proba_one(self, x):
        self.predictions += 1
        return {0: 0.5, 1: 0.5}

    @property
    def labels(self):
        return [y for _, y in self.events]
