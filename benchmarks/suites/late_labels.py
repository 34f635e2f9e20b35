"""The published probabilities when labels are late, beside learning each label when it comes."""

import csv
import gzip
import math
import warnings
from collections import OrderedDict
from datetime import timedelta

import numpy as np
from river import linear_model
from sklearn.metrics import average_precision_score, log_loss

import streamsample as ss
from benchmarks import datasets
from benchmarks.measure import print_table
from streamsample.service import Join, Score, SharedModel
from streamsample.service import run as serve
from tests.service import frauds
from tests.service.frauds import DAY, RECIPE

EXPLICIT = Join(timedelta(days=30))
NINETY_DAYS = Join(timedelta(days=90), default_label=0)
FIRST_SEED = 10  # the lower ones were used while choosing constants

# When a label comes, the events on a day, and the join.
SCENARIOS = {
    "frauds after 1 to 10 days": (frauds.chargebacks, lambda day: 1_000, RECIPE),
    "in daily batches": (frauds.in_batches(1), lambda day: 1_000, RECIPE),
    "in weekly batches": (frauds.in_batches(7), lambda day: 1_000, RECIPE),
    "traffic doubles": (frauds.chargebacks, lambda day: 1_000 if day < 45 else 2_000, RECIPE),
    "no default; frauds in a day, the rest at 10": (
        frauds.frauds_first,
        lambda day: 1_000,
        EXPLICIT,
    ),
    "the same, and 30% get no label": (
        frauds.some_never(frauds.frauds_first),
        lambda day: 1_000,
        EXPLICIT,
    ),
    "half the frauds after the default": (frauds.half_too_late, lambda day: 1_000, RECIPE),
}


def by_the_service(model, history, messages, join):
    shared, scores = SharedModel(model, join=join), []
    serve(shared, history)
    serve(shared, messages, id="id", time="at", scores=scores.append)
    return scores


def by_hand(model, history, messages, join, on_arrival=True):
    """Learn an event when its label comes, or else at `max_age`; or all of them at that age."""
    model = model if isinstance(model, ss.AutoSampler) else ss.Calibrated(model)
    for x, y in history:
        model.learn_one(x, y)
    waiting, scores = OrderedDict(), []
    for message in messages:
        x = dict(message)
        id, now = x.pop("id"), x.pop("at")
        while waiting and next(iter(waiting.values()))[0] < now - join.max_age.total_seconds():
            _, features, y = waiting.popitem(last=False)[1]
            if y is not None:
                model.learn_one(features, y)
        if "y" not in x:
            scores.append(Score(id, None, {1: model.predict_proba_one(x).get(1, 0.0)}))
            waiting[id] = [now, x, join.default_label]
        elif id in waiting and on_arrival:
            model.learn_one(waiting.pop(id)[1], x["y"])
        elif id in waiting:
            waiting[id][2] = x["y"]
    return scores


def scenario_rows(scenarios, days, seeds):
    for name, (label_day, per_day, join) in scenarios.items():
        ours, daily, theirs = [], [], []
        for seed in range(FIRST_SEED, FIRST_SEED + seeds):
            messages, truth = frauds.messages(days, label_day, per_day, seed)
            job = (frauds.history(30_000, seed), messages, join)
            scores = by_the_service(frauds.recipe_model(), *job)
            ours += frauds.ratios(scores, truth)
            daily += frauds.ratios(scores, truth, stretch=1)
            theirs += frauds.ratios(by_hand(frauds.recipe_model(), *job), truth)
        yield [name, *(f"{min(r):.2f} to {max(r):.2f}" for r in (ours, daily, theirs))]


def read_commits(path):
    """The messages in order of time, and each commit's time and class."""
    with gzip.open(path, "rt", encoding="utf-8-sig") as file:
        rows = [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]
    times, label_times, classes = (
        np.array([row.pop(name) for row in rows])
        for name in ("commit_time", "label_time", "target")
    )
    damped = [{k: math.copysign(math.log1p(abs(v)), v) for k, v in row.items()} for row in rows]
    scaled = datasets.standardised([(x, None) for x in damped])
    messages = [{"id": i, "at": times[i], **x} for i, (x, _) in enumerate(scaled)]
    messages += [{"id": i, "at": label_times[i], "y": 1} for i in classes.nonzero()[0].tolist()]
    return sorted(messages, key=lambda message: message["at"]), times, classes


def commit_rows(paths, seeds):
    ways = {
        "streamsample": by_the_service,
        "all at 90 days": lambda *job: by_hand(*job, on_arrival=False),
        "defects on arrival": by_hand,
    }
    projects = [read_commits(path) for path in paths]
    for name, way in ways.items():
        results = []
        for messages, times, classes in projects:
            is_scored = times >= times.min() + 90 * DAY
            for seed in range(seeds):
                model = ss.AutoSampler(linear_model.LogisticRegression(), seed=seed)
                scores = sorted(way(model, [], messages, NINETY_DAYS), key=lambda score: score.id)
                p = np.array([score.probabilities.get(1, 0.0) for score in scores])[is_scored]
                y = classes[is_scored]
                results.append([average_precision_score(y, p), log_loss(y, p), p.mean() / y.mean()])
        yield [name, *(f"{value:.3f}" for value in np.mean(results, axis=0))]


def run(options):
    warnings.simplefilter("ignore", ss.MixWarning)  # learning on arrival does miss the mix
    seeds = 1 if options.quick else 3
    header = ["labels", "5 days", "1 day", "on arrival, 5 days"]
    title = "Mean probability over the true rate: the lowest and the highest stretch"
    print_table(title, header, scenario_rows(SCENARIOS, 90, seeds))
    if not options.quick:
        large = {"40,000 a day": (frauds.chargebacks, lambda day: 40_000, RECIPE)}
        print_table(title, header, scenario_rows(large, 45, 1))
    if options.data:
        paths = sorted((options.data / "delayed").glob("*.csv.gz"))
        header = ["learning", "average precision", "log loss", "mean over the true rate"]
        print_table(f"Real delays, {len(paths)} projects", header, commit_rows(paths, 5))
