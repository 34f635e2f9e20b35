"""Models, events and processes for the service's tests."""

import json
import multiprocessing
import random
import time
from collections import Counter

from river import base, linear_model, preprocessing

from streamsample import RandomUnderSampler
from streamsample.service import run

HALF = {0: 0.5, 1: 0.5}

# Children fork from a server that has done the imports, and that runs no Kafka threads.
if "forkserver" in multiprocessing.get_all_start_methods():
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(
        ["pytest", "confluent_kafka", "streamsample.service", __name__]
    )
else:
    processes = multiprocessing.get_context("spawn")


class Recorder(base.Classifier):
    """Remembers what it has learned."""

    _multiclass = True

    def __init__(self):
        self.examples = []
        self.counts = Counter()

    def learn_one(self, x, y):
        self.examples.append((dict(x), y))
        self.counts[y] += 1

    def predict_proba_one(self, x):
        return {y: n / len(self.examples) for y, n in self.counts.items()}


def logistic():
    return preprocessing.StandardScaler() | linear_model.LogisticRegression()


def fraud_model():
    """The scaler comes first, so it would see even the events that the sampler refuses."""
    sampled = RandomUnderSampler(linear_model.LogisticRegression(), HALF, seed=1)
    return preprocessing.StandardScaler() | sampled


def payments(n, rare=0.05, seed=0):
    rng = random.Random(seed)
    labels = [int(rng.random() < rare) for _ in range(n)]
    return [{"a": round(rng.gauss(1.5 * y, 1), 4), "b": rng.randrange(9), "y": y} for y in labels]


def with_late_labels(events, delay):
    """Each event under an id, and for the rare class alone a label `delay` events later."""
    for i, event in enumerate(events):
        yield {"id": i, "a": event["a"], "b": event["b"]}
        if i >= delay and events[i - delay]["y"]:
            yield {"id": i - delay, "y": 1}


def event(id, **fields):
    return {"id": id, "n": id, **fields}


def label(id, y=1, **fields):
    return {"id": id, "y": y, **fields}


def joined(messages, **options):
    """The number and label of each event in the order of learning, and the counters."""
    result = run(Recorder(), messages, id="id", **options)
    return [(x["n"], y) for x, y in result.model.examples], result.counters


def as_lines(events):
    return b"".join(json.dumps(event).encode() + b"\n" for event in events)


def predictions(model):
    return [model.predict_proba_one({"a": a / 2, "b": a % 3}) for a in range(-4, 8)]


def start(target, *args):
    process = processes.Process(target=target, args=args, daemon=True)
    process.start()
    return process


def wait_until(condition, seconds=60, pause=0.005):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
