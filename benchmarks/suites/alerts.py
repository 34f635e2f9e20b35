"""Alerts as teams meet them: budgets, late bursts, unfair labels and audits."""

import logging
from datetime import timedelta

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from river import linear_model, preprocessing, tree
from scipy.special import expit, logit
from sklearn.metrics import average_precision_score, log_loss

import streamsample as ss
from benchmarks import datasets, lightgbm_peer
from benchmarks.measure import print_table
from benchmarks.suites.decisions import HELD_OUT
from benchmarks.suites.refitting import DAY, constants_loss, encoded_linear
from streamsample.evaluate import compare
from streamsample.online.goals import AlertRate
from streamsample.service import Join, SharedModel
from tests import drifts, reviews
from tests.online.test_calibrator import Told
from tests.online.test_late_bursts import BURST, MODELS, daily_means
from tests.streams import blobs

LR = linear_model.LogisticRegression
TENTH = (0.9, 0.1)
STREAMS = datasets.QUALITY_FILES + datasets.MORE_FILES


def in_parallel(job, cases):
    return Parallel(n_jobs=-1, return_as="generator")(delayed(job)(*case) for case in cases)


def budgets(folder, name):
    """Precision, recall and the rate's error: tight, by default, and with one best threshold."""
    events = datasets.standardised(datasets.read(folder, name))
    p = drifts.prequential(ss.AutoSampler(LR(), seed=1), events)[:, 1]
    y = np.array([y for _, y in events])
    goals = AlertRate(0.03, horizon=1), AlertRate(0.03)
    flags = [np.array([goal.decide(score, 1.0) for score in p.tolist()]) for goal in goals]
    flags.append(p >= np.sort(p)[-flags[1].sum()])
    return [[y[f].mean(), f[y == 1].mean(), abs(f.mean() / 0.03 - 1)] for f in flags]


def budget_rows(folder):
    results = np.array(list(in_parallel(budgets, [(folder, name) for name in STREAMS])))
    is_held_out = np.isin(STREAMS, HELD_OUT)
    groups = {"tuned on": ~is_held_out, "held out": is_held_out, "all": slice(None)}
    groups |= {name: [STREAMS.index(name)] for name in ("creditcard_10k", "pulsars")}
    for group, chosen in groups.items():
        yield group, *("; ".join(f"{v:.3f}" for v in row) for row in results[chosen].mean(axis=0))


def burst(name):
    return name, *daily_means(MODELS[name](), BURST, 600)[21:24].tolist()


def flights(folder, is_fixed):
    table = pd.read_csv(folder / "tables" / "flights.csv.gz", parse_dates=["at"])
    y = table["target"].to_numpy()
    first = int((table["at"] < "2013-02-01").sum())
    model, rows = encoded_linear(1), []
    if is_fixed:
        times = (table["at"] - table["at"].min()).dt.total_seconds().to_numpy()
        p = lightgbm_peer.replay(table.drop(columns=["at", "target"]), y, times, DAY, 0).probas[
            :, 1
        ]
        table, model = table[["at", "target"]].assign(p=p), Told()
        scores = average_precision_score(y[first:], p[first:]), log_loss(y[first:], p[first:])
        rows.append(("LightGBM's scores", *scores, "", ""))
    options = {"time": "at", "delay": timedelta(days=1), "join": Join(timedelta(days=2))}
    model = ss.Thresholded(model, alert_rate=0.03)
    row = compare([model], table, label="target", warm_up=first, progress=False, **options)[
        str(model)
    ]
    scores = (row[score] for score in ("average_precision", "log_loss", "precision", "flagged"))
    rows.append(("the same, through Thresholded" if is_fixed else "AutoSampler, linear", *scores))
    return (
        rows
        if is_fixed
        else [("a constant", y[first:].mean(), constants_loss(y[first:]), "", ""), *rows]
    )


RARE_MODELS = {
    "plain": lambda: ss.Calibrated(LR(), seed=1),
    "under": lambda: ss.Calibrated(ss.RandomUnderSampler(LR(), seed=1)),
    "focused": lambda: ss.Calibrated(ss.FocusedUnderSampler(LR(), seed=1)),
    "AutoSampler": lambda: ss.AutoSampler(LR(), seed=1),
}


def small_probabilities(name, n, seed):
    """With 0.05% rare and after the first tenth: those under 1e-4 over the truth, and all."""
    events = blobs(seed, n, (0.9995, 0.0005))
    p = drifts.prequential(RARE_MODELS[name](), events)[n // 10 :, 1]
    truth = expit(logit(0.0005) + np.array([2 * x["a"] - 2 for x, _ in events[n // 10 :]]))
    return name, seed, p[p < 1e-4].sum() / truth[p < 1e-4].sum(), p.sum() / truth.sum()


def auto():
    return preprocessing.StandardScaler() | ss.AutoSampler(LR(), seed=1)


def reviewed(labelled, default_label, goal, audit_rate, n, seed):
    logging.disable(logging.WARNING)
    model = ss.Thresholded(auto(), **goal)
    history = blobs(seed, 5_000, TENTH)
    shared = reviews.warm(model, history, default_label, audit_rate=audit_rate)
    served = reviews.serve(shared, blobs(seed + 100, n, TENTH), labelled).after(n // 2)
    quality = shared.quality()
    figures = served.recall, quality.recall, served.p.mean() / 0.1
    return labelled, default_label, goal, audit_rate, *figures, quality.unfair


def doubts(folder, name):
    """For fair labels of three kinds: the events withheld, and the share that came in a doubt."""
    logging.disable(logging.WARNING)
    events, cells = datasets.read(folder, name, 12_000), []
    for model, goal, default_label in (
        (preprocessing.StandardScaler() | LR(), {"alert_rate": 0.03}, 0),
        (tree.HoeffdingTreeClassifier(), {"recall": 0.8}, 0),
        (preprocessing.StandardScaler() | LR(), {}, None),
    ):
        join = Join(100, default_label=default_label)
        shared, n_in_doubt = SharedModel(ss.Thresholded(model, **goal), join=join), 0
        for id, (x, y) in enumerate(events):
            shared.predict(x, id)
            if y if default_label == 0 else id % 2:
                shared.label(id, y)
            n_in_doubt += id % 10 == 0 and shared.counters.quarantined > 0
        cells.append(f"{shared.counters.withheld}; {10 * n_in_doubt / len(events):.0%}")
    return name, *cells


def run(options):
    header = ["", "a day after it", "two days", "three days"]
    rows = in_parallel(burst, [(name,) for name in MODELS])
    print_table("Mean probability after a day at 60%, with labels two days late", header, rows)

    n = 8_000 if options.quick else 40_000
    cases = [
        ("alerts", 0, {"recall": 0.8}, None),
        ("alerts", None, {"recall": 0.8}, None),
        ("alerts", None, {"alert_rate": 0.1}, None),
        ("frauds", None, {"miss_cost": 20}, None),
        ("reviewed", 0, {"recall": 0.8}, 0.02),
        ("reviewed", None, {"alert_rate": 0.03}, 0.02),
    ]
    header = ["labels", "default", "goal", "audit", "recall", "reported", "mean over true", "cause"]
    rows = in_parallel(reviewed, [(*case, n, seed) for case in cases for seed in (10, 11)])
    print_table("A warm service, 10% rare, in the second half", header, rows)

    if folder := options.data:
        header = ["", "horizon=1", "the default", "one threshold, in hindsight"]
        print_table(
            "A 3% budget: precision; recall; error of the rate", header, budget_rows(folder)
        )
        header = [
            "",
            "a budget, frauds only",
            "a tree's recall, frauds only",
            "F1, every other label",
        ]
        rows = in_parallel(doubts, [(folder, name) for name in [*STREAMS, "kdd_smtp"]])
        print_table("Fair labels: events withheld; time in doubt", header, rows)
        header = ["", "average precision", "log loss", "precision", "flagged"]
        parts = in_parallel(flights, [(folder, False), (folder, True)])
        rows = ((name, *(v and f"{v:.4f}" for v in row)) for part in parts for name, *row in part)
        print_table("Flights, a day late", header, rows)

    n = 200_000 if options.quick else 1_000_000
    rows = in_parallel(
        small_probabilities, [(name, n, s) for name in RARE_MODELS for s in (10, 11)]
    )
    print_table("Probabilities over the truth", ["", "seed", "under 1e-4", "all"], rows)
