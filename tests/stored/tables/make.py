"""Stores the classifiers for tables. Run it with a release on the path, and that release's name."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.naive_bayes import GaussianNB

from streamsample import batch

y = np.where(np.arange(100) % 5, "ok", "fraud")
X = pd.DataFrame({"amount": np.sin(np.arange(100)) + (y == "fraud"), "hour": np.arange(100) % 24})


def fitted_models():
    sampler = batch.RandomUnderSampler(random_state=0)
    models = [
        batch.Resampled(sampler, GaussianNB()),
        batch.ResampledBagging(sampler, n_estimators=3),
        batch.ResampledBoosting(sampler, n_estimators=3),
        batch.ResamplingSearchCV(GaussianNB(), methods=["under"], cv=2, random_state=0),
    ]
    return [model.fit(X, y) for model in models]


if __name__ == "__main__":
    stored = [(model, model.predict_proba(X)) for model in fitted_models()]
    Path(__file__).with_name(f"{sys.argv[1]}.pickle").write_bytes(pickle.dumps(stored))
