"""Quix Streams around river: score each event, produce the score, and learn the event.

It runs in an environment of its own, as it pins an older confluent-kafka, and prints its seconds.
They begin at the first event, so its start and its group's rebalance are not counted.
"""

import json
import sys
import tempfile
import time
from itertools import count

from quixstreams import Application
from river import imblearn, linear_model, preprocessing

config, source, sink, size = json.loads(sys.argv[1])
logistic = preprocessing.StandardScaler() | linear_model.LogisticRegression()
model = imblearn.RandomUnderSampler(logistic, {0: 0.5, 1: 0.5}, seed=1)
numbers, began = count(), []


def score_and_learn(x):
    if not began:
        began.append(time.perf_counter())
    y = x.pop("y")
    proba = model.predict_proba_one(x)
    model.learn_one(x, y)
    probabilities = {"0": proba[False], "1": proba[True]}
    return {"id": next(numbers), "decision": proba[True] > 0.5, "probabilities": probabilities}


with tempfile.TemporaryDirectory() as folder:
    app = Application(
        config["bootstrap.servers"],
        consumer_group=config["group.id"],
        auto_offset_reset="earliest",
        consumer_extra_config={k: v for k, v in config.items() if k.startswith("fetch.")},
        state_dir=folder,
        loglevel="ERROR",
    )
    scores = app.dataframe(app.topic(source)).apply(score_and_learn)
    scores.to_topic(app.topic(sink), key=lambda score: str(score["id"]))
    app.run(count=size, collect=False)
print(time.perf_counter() - began[0])
