"""Samplers of your own: one for tables, and one for streams."""

import numpy as np
from river import datasets, linear_model, preprocessing

from streamsample import Calibrated, StreamSampler
from streamsample.batch.base import AmountSampler
from streamsample.batch.plan import Plan
from streamsample.online.wrapper import Wrapper


class KeepNewest(AmountSampler):
    """Under-samples a table by dropping each class's first rows."""

    _sampling_type = "under-sampling"
    _method = "under"

    def __init__(self, *, desired_dist=None, multiplier=None):
        self.desired_dist = desired_dist
        self.multiplier = multiplier

    def _draw(self, table, quotas, rng):
        keep = np.ones(table.n_rows, bool)
        for label, quota in quotas.items():
            rows = table.classes.rows(label)
            keep[rows[: len(rows) - quota]] = False
        return Plan(table.n_rows, kept=keep.nonzero()[0])


class Reweighted(Wrapper):
    """Gives each event of a stream its acceptance rate as a weight."""

    def __init__(self, classifier, desired_dist=None, seed=None):
        super().__init__(classifier, StreamSampler(desired_dist, method="hybrid", seed=seed))

    def learn_one(self, x, y, **kwargs):
        self.sampler.draw(y)
        self.classifier.learn_one(x, y, w=self.sampler.rate(y))


rows, labels = KeepNewest().fit_resample(list("abcde"), [0, 1, 0, 0, 0])
assert rows == ["b", "e"]
print("The table keeps", rows, "with the labels", labels)

reweighted = Reweighted(linear_model.LogisticRegression(), seed=1)
model = Calibrated(preprocessing.StandardScaler() | reweighted)
for x, y in datasets.Shuttle().take(1_000):
    model.learn_one(x, y)
print(reweighted.sampler.summary())
