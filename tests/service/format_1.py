"""The models in the stored checkpoints. Those name this module, so it keeps its name."""

from river import base

import streamsample
from streamsample.online.labelling import Labelling, teach
from tests.estimators import Centroids
from tests.service.helpers import HALF


class Tallies(base.Classifier):
    """Stands in for a river model, so that the file depends on no version of river."""

    def __init__(self):
        self.counts = {False: [1, 1], True: [1, 1]}

    def learn_one(self, x, y):
        self.counts[x["a"] > 0.75][y] += 1

    def predict_proba_one(self, x):
        counts = self.counts[x["a"] > 0.75]
        return {y: count / sum(counts) for y, count in enumerate(counts)}


class OneOfEach(base.Classifier):
    def __init__(self):
        self.members = [
            streamsample.RandomUnderSampler(Tallies(), HALF, seed=1),
            streamsample.RandomOverSampler(Tallies(), multiplier=3, seed=1),
            streamsample.RandomSampler(Tallies(), seed=1),
            streamsample.ReplayOverSampler(Tallies(), seed=1),
            streamsample.SMOTE(Tallies(), seed=1),
            streamsample.ResampledBagging(Tallies(), n_models=2, seed=1),
            streamsample.AutoSampler(Tallies(), seed=1),
            # Since format 2:
            streamsample.FocusedUnderSampler(Tallies(), seed=1),
            streamsample.Thresholded(Tallies()),
            streamsample.Thresholded(Tallies(), miss_cost=5),
            streamsample.Thresholded(Tallies(), alert_rate=0.2),
            streamsample.Thresholded(Tallies(), recall=0.8),
            # Since format 3:
            streamsample.Stacked(
                {"a": streamsample.Refitted(Centroids(), 50, seed=1, every=195), "b": Tallies()}
            ),
        ]

    def learn_one(self, x, y):
        for member in self.members[:12]:
            member.learn_one(x, y)
        for member in self.members[12:]:  # with late labels, it stores more
            teach(member.learn_one, x, y, Labelling(lag=200))

    def predict_proba_one(self, x):
        return self.members[0].predict_proba_one(x)
