"""The classifiers for tables and the parts of a service, each at three sizes beside its peer."""

import json
import tempfile
from pathlib import Path

import pandas as pd
from imblearn import over_sampling, under_sampling
from imblearn.pipeline import make_pipeline
from sklearn.naive_bayes import GaussianNB

import streamsample
from benchmarks.measure import best_times, print_table
from benchmarks.suites.service import MODELS, as_json, make_events, ours, rivers
from benchmarks.suites.tables import make_table
from streamsample import batch, service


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


def replica(n, folder):
    events = make_events(n, 8)
    features = [{name: value for name, value in x.items() if name != "y"} for x in events]
    checkpoint = folder / f"replica-{n}"
    bare = service.run(ours("logistic"), events, checkpoint=checkpoint).model
    worker = service.Replica(checkpoint)
    return (
        lambda: list(map(bare.predict_proba_one, features)),
        lambda: list(map(worker.predict, features)),
    )


CASES = {
    "Resampled.fit on a frame, beside imbalanced-learn's pipeline": resampled,
    "run, writing each score to a file, beside a hand-written loop": scores_to_a_file,
    "the same with an alert rate": with_an_alert_rate,
    "Replica.predict, beside the bare model's uncalibrated probability": replica,
}


def run(options):
    sizes = (2_000,) if options.quick else (2_000, 20_000, 200_000)

    def ratio(case, n):
        with tempfile.TemporaryDirectory() as folder:
            theirs, mine = best_times(*case(n, Path(folder)))
        return theirs / mine

    rows = ([name, *(ratio(case, n) for n in sizes)] for name, case in CASES.items())
    print_table(
        "Times faster, by the number of rows or events", ["", *map("{:,}".format, sizes)], rows
    )
