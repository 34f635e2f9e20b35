"""Focused sampling and thresholds, on the streams used for tuning and on those held out."""

import random
import warnings
from collections import deque
from functools import partial

import numpy as np
from joblib import Parallel, delayed
from river import forest, imblearn, linear_model
from sklearn.metrics import average_precision_score, f1_score, precision_recall_curve

import streamsample as ss
from benchmarks import datasets
from benchmarks.measure import print_table
from benchmarks.suites import late_labels, quality
from benchmarks.suites.quality import BAYES, CONTENDERS, LOGISTIC, TREE
from streamsample.evaluate import compare

HELD_OUT = ["annthyroid", "cover", "bank_marketing", "police_stops", "shoppers"]
SEVERAL_CLASSES = ["satimage_multiclass", "multi_birdstrikes", "multi_kdd"]
HALVES = ["tuned on", "held out", "all"]
EVEN = {0: 0.5, 1: 0.5}
MISS_COST = 20
LATE = 3_000  # events

SAMPLERS = {
    **CONTENDERS,
    "river hard sampling": lambda m, seed, even: imblearn.HardSamplingClassifier(
        m, size=30, p=0.2, seed=seed
    ),
}


def by_pair(measure, streams, models, seeds):
    """`measure(events, model, seed)` for each stream and model, as the mean over the seeds."""
    jobs = [
        delayed(measure)(events, model, seed)
        for events in streams.values()
        for model in models
        for seed in range(seeds)
    ]
    results = np.array(Parallel(n_jobs=-1, backend="multiprocessing")(jobs))
    return results.reshape(len(streams), len(models), seeds).mean(axis=2)


def halves(values, streams, summary=np.mean, form=".3f"):
    is_tuned = np.array([name not in HELD_OUT for name in streams])
    parts = (values[is_tuned], values[~is_tuned], values)
    return [format(summary(part), form) if part.size else "" for part in parts]


def ranking(sampler, wrong, events, model, seed):
    """Average precision by the true labels, when a share of those that are learned is flipped."""
    wrapped, rng, scores = SAMPLERS[sampler](model(), seed, EVEN), random.Random(seed), []
    for x, y in events:
        scores.append(wrapped.predict_proba_one(x).get(1, 0.0))
        wrapped.learn_one(x, 1 - y if rng.random() < wrong else y)
    return average_precision_score([y for _, y in events], scores)


def adaptive_forest():
    return forest.ARFClassifier(seed=0)


def mondrian_forest():
    return forest.AMFClassifier(seed=0)


def ranking_rows(streams, seeds):
    names = ["no sampling", "river under", "river hard sampling", "river bagging, 5 models"]
    plain = None
    for name in [*names, "under", "focused", "Calibrated focused", "AutoSampler"]:
        values = by_pair(partial(ranking, name, 0), streams, [LOGISTIC, TREE], seeds)
        plain = values if plain is None else plain
        yield name, *halves(values, streams), f"{(values - plain).min():+.3f}"


def limit_rows(streams, seeds):
    shorter = {name: events[:8_000] for name, events in streams.items()}
    cases = {
        "logistic regression": (0, streams, [LOGISTIC]),
        "Hoeffding tree": (0, streams, [TREE]),
        "both, 1% wrong labels": (0.01, streams, [LOGISTIC, TREE]),
        "both, 5% wrong labels": (0.05, streams, [LOGISTIC, TREE]),
        "GaussianNB, 8,000 events": (0, shorter, [BAYES]),
        "ARFClassifier, 8,000 events": (0, shorter, [adaptive_forest]),
        "AMFClassifier, 8,000 events": (0, shorter, [mondrian_forest]),
    }
    for case, (wrong, used, models) in cases.items():
        plain, under, focused = (
            by_pair(partial(ranking, name, wrong), used, models, seeds)
            for name in ("no sampling", "under", "focused")
        )
        means = [f"{values.mean():.3f}" for values in (plain, under, focused)]
        yield case, *means, f"{(focused - under).min():+.3f}"


def decided(way, events, model, seed, delay=0):
    """The labels, the decisions and the probabilities of `AutoSampler`, or around it."""
    wrapped, rows, waiting = ss.AutoSampler(model(), seed), [], deque()
    if isinstance(way, dict):
        wrapped = ss.Thresholded(wrapped, **way)
    for x, y in events:
        decision, proba = wrapped.predict_both_one(x)
        p = proba.get(1, 0.0)
        rows.append((y, p > 0.5 if way == "likeliest" else decision == 1, p))
        waiting.append((x, y))
        if len(waiting) > delay:
            wrapped.learn_one(*waiting.popleft())
    return np.array(rows, float).T


def f1(way, *job):
    labels, flagged, p = decided(way, *job)
    if way != "hindsight":
        return f1_score(labels, flagged)
    precision, recall, _ = precision_recall_curve(labels, p)
    return max(2 * precision * recall / (precision + recall + 1e-12))


def cost(way, *job):
    labels, flagged, p = decided(way, *job)
    of_no_alerts = MISS_COST * labels.sum()
    of_an_alert = 1 - labels - MISS_COST * labels
    best = of_no_alerts + min(of_an_alert[np.argsort(-p)].cumsum().min(), 0)
    return (of_no_alerts + of_an_alert @ flagged) / best


def alert_error(rate, delay, events, *job):
    """From the first label on, as a model that has learned nothing may have no answer."""
    delay = min(delay, len(events) // 2)
    return abs(
        decided({"alert_rate": rate, "horizon": 1}, events, *job, delay)[1][delay:].mean() / rate
        - 1
    )


def recall_error(recall, *job):
    labels, flagged, _ = decided({"recall": recall}, *job)
    return abs(flagged[labels == 1].mean() - recall)


def threshold_rows(streams, seeds):
    means = {
        "F1: the likeliest class": partial(f1, "likeliest"),
        "F1: the balanced decision": partial(f1, "balanced"),
        "F1: Thresholded": partial(f1, {}),
        "F1: the best fixed threshold in hindsight": partial(f1, "hindsight"),
        "cost over the best in hindsight: the balanced decision": partial(cost, "balanced"),
        f"cost over the best in hindsight: miss_cost={MISS_COST}": partial(
            cost, {"miss_cost": MISS_COST}
        ),
    }
    worst = {
        "worst error: alert_rate=0.01": (partial(alert_error, 0.01, 0), ".1%"),
        "worst error: alert_rate=0.05": (partial(alert_error, 0.05, 0), ".1%"),
        f"worst error: alert_rate=0.05, labels {LATE:,} events late": (
            partial(alert_error, 0.05, LATE),
            ".1%",
        ),
        "worst error: recall=0.5": (partial(recall_error, 0.5), ".3f"),
        "worst error: recall=0.9": (partial(recall_error, 0.9), ".3f"),
    }
    for name, measure in means.items():
        yield name, *halves(by_pair(measure, streams, [LOGISTIC, TREE], seeds), streams)
    for name, (measure, form) in worst.items():
        values = by_pair(measure, streams, [LOGISTIC, TREE], seeds)
        yield name, *halves(values, streams, np.max, form)


def late_label_rows(paths, seeds):
    """Through the service, on the commits from the 180th day on, when every model is ready."""
    goals = [None, {}, {"miss_cost": 5}, {"recall": 0.8}, {"alert_rate": 0.1, "horizon": 1}]
    for path in paths:
        messages, times, classes = late_labels.read_commits(path)
        is_scored = times >= times.min() + 180 * late_labels.DAY
        labels, results = classes[is_scored], []
        for seed in range(seeds):
            flags = []
            for goal in goals:
                model = ss.AutoSampler(LOGISTIC(), seed)
                model = model if goal is None else ss.Thresholded(model, **goal)
                scores = late_labels.by_the_service(model, [], messages, late_labels.NINETY_DAYS)
                scores.sort(key=lambda score: score.id)
                flags.append(np.array([score.decision for score in scores])[is_scored])
            balanced, for_f1, for_cost, for_recall, for_rate = flags
            f1s = [f1_score(labels, flagged) for flagged in (balanced, for_f1)]
            costs = [np.where(f, 1 - labels, 5 * labels).mean() for f in (balanced, for_cost)]
            results.append([*f1s, *costs, for_recall[labels == 1].mean(), for_rate.mean()])
        yield path.name.split(".")[0], *(f"{value:.3f}" for value in np.mean(results, axis=0))


def mean_precision(sampler, events, model, seed):
    wrapped = SAMPLERS[sampler](model(), seed, None)
    return compare({"": wrapped}, events, progress=False)[""]["average_precision"]


def several_class_rows(streams, names):
    models = [TREE, BAYES, linear_model.SoftmaxRegression]
    values = [by_pair(partial(mean_precision, name), streams, models, 1) for name in names]
    for row, stream in enumerate(streams):
        for column, model in enumerate(models):
            yield stream, model.__name__, *(f"{each[row, column]:.3f}" for each in values)


def run(options):
    for category in (ss.MixWarning, ss.ShortfallWarning):  # classes that come in long runs
        warnings.simplefilter("ignore", category)
    seeds = 1 if options.quick else 5
    streams = quality.twenty_pairs(options)
    title = f"{2 * len(streams)} pairs, {seeds} seeds"
    header = ["", *HALVES, "worst pair"]
    print_table(f"Average precision: {title}", header, ranking_rows(streams, seeds))
    header = ["", *HALVES]
    print_table(f"Decisions of AutoSampler: {title}", header, threshold_rows(streams, seeds))
    header = ["", "no sampling", "under", "focused", "focused less under, worst pair"]
    print_table("Where the focus helps", header, limit_rows(streams, min(seeds, 2)))
    if options.data:
        paths = sorted((options.data / "delayed").glob("*.csv.gz"))
        header = ["project", "F1, no goal", "F1", "cost, no goal", "miss_cost=5", "recall=0.8"]
        print_table("Real delays", [*header, "alert_rate=0.1"], late_label_rows(paths, seeds))
        read = partial(datasets.read, options.data)
        several = {name: datasets.standardised(read(name)) for name in SEVERAL_CLASSES}
        names = ["no sampling", "under", "focused", "over", "replay", "SMOTE"]
        header = ["stream", "model", *names]
        print_table(
            "Average precision, several classes", header, several_class_rows(several, names)
        )
