"""Each interface at three sizes beside its peer, and for the slow ones, what limits them."""

import json
import random
import tempfile
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from imblearn import over_sampling, under_sampling
from imblearn.pipeline import make_pipeline
from river import base, evaluate, imblearn, linear_model, metrics, naive_bayes, tree
from sklearn.naive_bayes import GaussianNB

import streamsample
from benchmarks.measure import best_times, print_table
from benchmarks.suites.service import (
    HALF,
    MODELS,
    Nothing,
    as_json,
    make_events,
    ours,
    pairs,
    rivers,
)
from benchmarks.suites.tables import make_table
from streamsample import batch, service
from streamsample.evaluate import compare

LOGISTIC = linear_model.LogisticRegression


def resampled(n, folder):
    X, y = make_table(n, 15, 0.03)
    frame = pd.DataFrame(X).add_prefix("x")
    steps = [over_sampling.SMOTE(sampling_strategy=0.2), under_sampling.RandomUnderSampler()]
    peer = make_pipeline(*steps, GaussianNB())
    steps = [batch.SMOTE(sampling_strategy=0.2), batch.RandomUnderSampler()]
    model = batch.Resampled(steps, GaussianNB())
    return lambda: peer.fit(frame, y), lambda: model.fit(frame, y)


def scores_to_a_file(n, folder, wrap=lambda model: model):
    events, scores, checkpoint = (folder / name for name in ("events", "scores", "checkpoint"))
    events.write_bytes(b"\n".join(as_json(make_events(n, 8))))

    def by_hand():
        model = rivers(MODELS["logistic"]())
        with events.open() as lines, scores.open("w", buffering=1) as output:
            for number, line in enumerate(lines):
                x = json.loads(line)
                y = x.pop("y")
                proba = model.predict_proba_one(x)
                score = {"id": number, "decision": proba[True] > 0.5, "probabilities": proba}
                output.write(json.dumps(score) + "\n")
                model.learn_one(x, y)

    def loop():
        scores.unlink()
        checkpoint.unlink(missing_ok=True)
        service.run(wrap(ours("logistic")), events, checkpoint=checkpoint, scores=scores)

    return by_hand, loop


def with_an_alert_rate(n, folder):
    return scores_to_a_file(n, folder, lambda m: streamsample.Thresholded(m, alert_rate=0.02))


def replica(n, folder, only_the_model=False):
    features = [x for x, _ in pairs(n, 8)]
    checkpoint = folder / f"replica-{n}"
    bare = service.run(ours("logistic"), make_events(2_000, 8), checkpoint=checkpoint).model
    predict = service.Replica(checkpoint).predict
    if only_the_model:
        predict = streamsample.Calibrated(bare).predict_both_one
    return (
        lambda: list(map(bare.predict_proba_one, features)),
        lambda: list(map(predict, features)),
    )


def learn(model, events):
    for x, y in events:
        model.learn_one(x, y)


def predict_and_learn(models, events):
    for x, y in events:
        for model in models:
            model.predict_proba_one(x)
            model.learn_one(x, y)


def learn_many(name, n, folder, only_the_model=False):
    events = pairs(n, 8)
    X, y = pd.DataFrame([x for x, _ in events]), pd.Series([y for _, y in events])
    frames = [(X[i : i + 100], y[i : i + 100]) for i in range(0, n, 100)]
    wrapped = partial(getattr(streamsample, name), seed=1)
    if only_the_model:
        recorder = Recorder()
        sampler = wrapped(recorder)
        for frame in frames:
            sampler.learn_many(*frame)
        frames = recorder.frames

    def mine():
        model = LOGISTIC() if only_the_model else wrapped(LOGISTIC())
        for frame in frames:
            model.learn_many(*frame)

    return lambda: learn(getattr(imblearn, name)(LOGISTIC(), HALF, seed=1), events), mine


class Recorder(Nothing):
    def __init__(self):
        self.frames = []

    def learn_many(self, X, y):
        self.frames.append((X, y))


class Shuffler(base.Classifier):
    """Makes shuffled lists of 64 behind one of river's samplers."""

    def __init__(self):
        self.batch = []

    def learn_one(self, x, y):
        self.batch.append((x, y))
        if len(self.batch) == 64:
            random.shuffle(self.batch)
            self.batch = []


def batches(method, peer, n, folder):
    events = pairs(max(n, 5_000), 8)  # or under-sampling would give no batch
    return (
        lambda: learn(peer(), events),
        lambda: deque(streamsample.StreamSampler(method=method, seed=1).batches(events, 64), 0),
    )


def idle_river():
    return rivers(Nothing())


def shuffling_river():
    return imblearn.RandomOverSampler(Shuffler(), HALF, seed=1)


def auto(n, folder, only_the_candidates=False):
    events = pairs(n, 8)

    def mine():
        model = streamsample.AutoSampler(LOGISTIC(), seed=1)
        predict_and_learn(model.candidates.values() if only_the_candidates else [model], events)

    return lambda: predict_and_learn([LOGISTIC()], events), mine


def comparison(n, folder):
    events, scores = pairs(n, 8), metrics.LogLoss() + metrics.ROCAUC() + metrics.F1()
    return (
        lambda: evaluate.progressive_val_score(events, LOGISTIC(), scores.clone()),
        lambda: compare([LOGISTIC()], events, progress=False),
    )


UNDER, HYBRID = (partial(learn_many, name) for name in ("RandomUnderSampler", "RandomSampler"))
CASES = {
    "Resampled.fit on a frame, beside imbalanced-learn's pipeline": resampled,
    "compare, beside river's progressive_val_score": comparison,
    "run, writing each score to a file, beside a hand-written loop": scores_to_a_file,
    "the same with an alert rate": with_an_alert_rate,
    "Replica.predict, beside the bare model's uncalibrated probability": replica,
    "limit: only the calibrated model": partial(replica, only_the_model=True),
    "under-sampling learn_many of 100 rows, beside river's learn_one": UNDER,
    "limit: only the model's learn_many on the rows kept": partial(UNDER, only_the_model=True),
    "the hybrid's": HYBRID,
    "limit: the same": partial(HYBRID, only_the_model=True),
    "over-sampling batches, beside river's idle under-sampler": partial(
        batches, "over", idle_river
    ),
    "limit: under-sampling ones, with hardly any rows": partial(batches, "under", idle_river),
    "over-sampling batches, beside river's, shuffled": partial(batches, "over", shuffling_river),
    "AutoSampler, beside the bare model": auto,
    "limit: only its three candidates": partial(auto, only_the_candidates=True),
}


def many_class_rows(sizes):
    """The time of `Calibrated` to predict and learn, over the model's own."""
    models = [naive_bayes.GaussianNB, linear_model.SoftmaxRegression, tree.HoeffdingTreeClassifier]
    for new_model in models:
        cells = []
        for n_classes in sizes:
            rng = np.random.default_rng(n_classes)
            shares = 1 / np.arange(1, n_classes + 1)
            later = rng.choice(n_classes, 400, p=shares / shares.sum())
            labels = np.append(rng.permutation(n_classes), later)
            values = 3 * rng.normal(size=(n_classes, 3))[labels] + rng.normal(size=(len(labels), 3))
            rows = (dict(zip("abc", row, strict=True)) for row in values.tolist())
            events = list(zip(rows, labels.tolist(), strict=True))
            both = new_model(), streamsample.Calibrated(new_model(), seed=1)
            for model in both:
                learn(model, events[:-100])
            jobs = (partial(predict_and_learn, [model], events[-100:]) for model in both)
            own, calibrated = best_times(*jobs)
            cells.append(f"{calibrated / own:.1f} ({10 * calibrated:.2f} ms)")
        yield new_model.__name__, *cells


def run(options):
    sizes = (2_000,) if options.quick else (2_000, 20_000, 200_000)

    def ratio(case, n):
        with tempfile.TemporaryDirectory() as folder:
            theirs, mine = best_times(*case(n, Path(folder)), budget=0.5)
        return theirs / mine

    rows = ([name, *(ratio(case, n) for n in sizes)] for name, case in CASES.items())
    print_table(
        "Times faster, by the number of rows or events", ["", *map("{:,}".format, sizes)], rows
    )
    sizes = (10, 100) if options.quick else (10, 100, 1_000)
    title = "Calibrated, over the model's own time, by the number of classes"
    print_table(title, ["", *map("{:,}".format, sizes)], many_class_rows(sizes))
