"""The event loop, beside the loop that one would write by hand around river."""

import json
import random
import tempfile
import threading
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import quantiles

from river import base, imblearn, linear_model, preprocessing, tree

import streamsample
from benchmarks.measure import best_times, peak_bytes, print_table
from streamsample import service

HALF = {0: 0.5, 1: 0.5}


class Nothing(base.Classifier):
    def learn_one(self, x, y):
        pass

    def predict_proba_one(self, x):
        return {0: 0.5, 1: 0.5}


MODELS = {
    "none": Nothing,
    "logistic": lambda: preprocessing.StandardScaler() | linear_model.LogisticRegression(),
    "tree": tree.HoeffdingTreeClassifier,
}


def ours(model):
    return streamsample.RandomUnderSampler(MODELS[model](), HALF, seed=1)


def rivers(classifier):
    return imblearn.RandomUnderSampler(classifier, HALF, seed=1)


def make_events(n, features=10, text=0):
    """1% rare. Up to 20,000 different ones, over and over."""
    rng, events = random.Random(0), []
    for _ in range(min(n, 20_000)):
        y = int(rng.random() < 0.01)
        event = {f"f{i}": round(rng.gauss(y / 2, 1), 4) for i in range(features - text)}
        events.append(event | {f"t{i}": rng.choice("abcde") * 4 for i in range(text)} | {"y": y})
    return list(islice(cycle(events), n))


def pairs(n, features=10):
    return [({k: v for k, v in e.items() if k != "y"}, e["y"]) for e in make_events(n, features)]


def as_json(events):
    return [json.dumps(event).encode() for event in events]


def by_hand(model, messages, scored=False):
    for message in messages:
        x = json.loads(message)
        y = x.pop("y")
        if scored:
            model.predict_proba_one(x)
        model.learn_one(x, y)


def compare(n, theirs, mine):
    hand, loop = best_times(theirs, mine, budget=0.8)
    return [round(n / hand, -3), round(n / loop, -3), hand / loop]


def file_rows(folder, usual):
    cases = [("none", n, 10, 0, False) for n in (usual // 100, usual, 10 * usual)]
    cases += [("none", usual, 3, 0, False), ("none", usual // 5, 100, 0, False)]
    cases += [("none", usual, 10, 3, False)]
    cases += [
        (m, usual // (1 + 4 * s), 10, 0, s) for s in (False, True) for m in ("logistic", "tree")
    ]
    for model, n, features, text, scored in cases:
        path, checkpoint = folder / "events.jsonl", folder / "model.checkpoint"
        path.write_bytes(b"\n".join(as_json(make_events(n, features, text))))

        def theirs(model=model, path=path, scored=scored):
            with path.open() as lines:
                by_hand(rivers(MODELS[model]()), lines, scored)

        def mine(model=model, path=path, scored=scored, checkpoint=checkpoint):
            checkpoint.unlink(missing_ok=True)
            service.run(ours(model), path, checkpoint=checkpoint, scores=id if scored else None)

        shape = f"{features}, {text} of them text" if text else features
        name = f"{model}, scoring each event" if scored else model
        yield [name, n, shape, *compare(n, theirs, mine), peak_bytes(mine) / 1e6]


def iterable_rows(n):
    messages = as_json(make_events(n))
    for model in ("none", "logistic"):
        rates = compare(
            n,
            lambda model=model: by_hand(rivers(MODELS[model]()), messages),
            lambda model=model: service.run(ours(model), iter(messages)),
        )
        yield [model, n, *rates]


def latency_rows(calls):
    """A request is due every millisecond; its wait for Python's own lock counts."""
    events = make_events(20_000)
    x = {name: value for name, value in events[0].items() if name != "y"}

    def paced():
        while True:
            for start in range(0, len(events), 20):
                yield from events[start : start + 20]
                time.sleep(0.002)

    for model in ("logistic", "tree"):
        for load, source in {"idle": [], "paced": paced(), "flat out": cycle(events)}.items():
            shared, stop = service.SharedModel(ours(model)), threading.Event()
            service.run(shared, events)
            learner = threading.Thread(
                target=service.run, args=(shared, source), kwargs={"stop": stop}
            )
            learner.start()
            began, inside, waited = time.perf_counter(), [], []
            for _ in range(calls):
                due = time.perf_counter() + 0.001
                time.sleep(0.001)
                start = time.perf_counter()
                shared.predict(x)
                end = time.perf_counter()
                inside.append(1e6 * (end - start))
                waited.append(1e6 * (end - due))
            stop.set()
            learner.join()
            pace = (shared.counters.learned - len(events)) / (time.perf_counter() - began)
            cuts = [quantiles(times, n=100) for times in (inside, waited)]
            yield [model, load, round(pace, -3), *(cut[i] for cut in cuts for i in (49, 98))]


def run(options):
    usual = 10_000 if options.quick else 100_000
    speeds = ["by hand, events/s", "streamsample", "ratio"]
    with tempfile.TemporaryDirectory() as folder:
        header = ["model", "events", "features", *speeds, "peak MB"]
        print_table("From a file, with checkpoints", header, file_rows(Path(folder), usual))
    print_table(
        "From an iterator of JSON, with no checkpoint",
        ["model", "events", *speeds],
        iterable_rows(usual),
    )
    header = ["model", "learner", "its events/s", "call p50", "p99", "with wake-up p50", "p99"]
    print_table(
        "predict while learning, in µs", header, latency_rows(200 if options.quick else 600)
    )
