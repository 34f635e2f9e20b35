"""Makes the plain pickles that every later release must open and go on from.

``python tests/stored/make.py VERSION``, with that release installed, writes ``VERSION.pickle``.
Once a version is released, its file never changes.
"""

import pickle
import random
import sys
from pathlib import Path

import numpy as np
from river import linear_model, naive_bayes, preprocessing
from sklearn.naive_bayes import GaussianNB

import streamsample as ss
from streamsample import batch

PROBES = [{"a": -1.0, "b": 0.5}, {"a": 1.0, "b": 0.5}, {"a": 3.0, "b": 0.5}]


def events(seed, n, shares=(0.9, 0.1), feature="a"):
    """Each next class lies two deviations further along `feature`."""
    rng = random.Random(seed)
    for y in rng.choices(range(len(shares)), shares, k=n):
        x = {"a": rng.gauss(0, 1), "b": rng.gauss(0, 1)}
        x[feature] += 2 * y
        yield x, y


def logistic():
    return preprocessing.StandardScaler() | linear_model.LogisticRegression()


def two_class_models():
    return {
        "under": ss.RandomUnderSampler(logistic(), {0: 3, 1: 1}, seed=1, memory=50),
        "known": ss.RandomUnderSampler(logistic(), seed=2, multiplier=3, actual_dist={0: 9, 1: 1}),
        "over": ss.RandomOverSampler(logistic(), seed=3, multiplier=3, max_repeats=50),
        "hybrid": ss.RandomSampler(logistic(), sampling_rate=0.5, seed=4, weighted=True),
        "replay": ss.ReplayOverSampler(logistic(), seed=5, buffer_size=10),
        "smote": ss.SMOTE(logistic(), seed=6, buffer_size=10),
        "bagging": ss.ResampledBagging(logistic(), seed=7, n_models=2),
        "calibrated": ss.Calibrated(ss.RandomUnderSampler(logistic(), seed=8)),
    }


def trained_models():
    models = two_class_models()
    for model in models.values():
        for x, y in events(0, 1_500):
            model.learn_one(x, y)

    models["auto"] = ss.AutoSampler(naive_bayes.GaussianNB(), seed=9)
    for x, y in events(0, 150, (0.6, 0.25, 0.15)):
        models["auto"].learn_one(x, y)

    models["relayed"], relay = ss.Calibrated(logistic()), ss.StreamSampler(seed=10)
    for x, y in events(0, 3_000):
        if relay.draw(y):
            models["relayed"].learn_one(x, y, rate=relay.rate(y))

    models["one class"] = ss.Calibrated(ss.RandomUnderSampler(logistic(), seed=11))
    for x, y in events(0, 50, [1]):
        models["one class"].learn_one(x, y)
    return models


def fitted_on_a_table():
    rows, y = zip(*events(0, 150), strict=True)
    X = np.array([list(row.values()) for row in rows])
    search = batch.ResamplingSearchCV(GaussianNB(), methods=["over"], cv=3, random_state=0)
    return batch.SMOTE(random_state=0).fit(X, y), search.fit(X, y)


def facts(model):
    sampler = model.sampler
    return {
        "probabilities": [model.predict_proba_one(x) for x in PROBES],
        "counts": (sampler.seen, sampler.kept),
    }


if __name__ == "__main__":
    models = trained_models()
    smote, search = fitted_on_a_table()
    stored = {
        "models": models,
        "facts": {name: facts(model) for name, model in models.items()},
        "smote": (smote, smote.follow(list(range(150)))),
        "search": (search, search.predict_proba([[1.0, 0.5]])),
    }
    Path(__file__).with_name(f"{sys.argv[1]}.pickle").write_bytes(pickle.dumps(stored))
