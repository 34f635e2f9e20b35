"""A made-up year of payments under each recipe of the manual, as a table and as `year.png`.

The frauds drift, their rate doubles for good in September, there are four waves, and each is
reported after 1 to 10 days. The year follows two months of warm-up.
"""

from datetime import timedelta

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from matplotlib.figure import Figure
from river import compose, linear_model, preprocessing

import streamsample as ss
from benchmarks.lightgbm_peer import small_trees
from benchmarks.measure import print_table
from streamsample.evaluate import compare
from streamsample.service import Join

PER_DAY = 400
WARM_UP = 60  # days
WAVES = {40: (1, 0.3), 110: (3, 0.15), 180: (7, 0.08), 310: (2, 0.3)}  # first day: days, rate


def payments(days):
    rng = np.random.default_rng(0)
    day = np.arange((WARM_UP + days) * PER_DAY) / PER_DAY - WARM_UP
    rate = np.where(day < 243, 0.02, 0.04)
    for first, (length, in_wave) in WAVES.items():
        rate[(first <= day) & (day < first + length)] = in_wave
    y = rng.random(len(day)) < rate
    turn = day.clip(0) / 365 * np.pi / 2
    at = pd.Timestamp("2025-01-01") + pd.to_timedelta(day, unit="D")
    columns = {
        "a": rng.normal(2.2 * y * np.cos(turn)),
        "b": rng.normal(2.2 * y * np.sin(turn)),
        "region": rng.choice(["north", "south"], len(day), p=[0.8, 0.2]),
        "at": at,
        "y": y.astype(int),
        "reported": (at + pd.to_timedelta(rng.uniform(1, 10, len(day)), unit="D")).where(y),
    }
    return pd.DataFrame(columns)


def linear():
    numbers = compose.Discard("region") | preprocessing.StandardScaler()
    return numbers | ss.AutoSampler(linear_model.LogisticRegression(), seed=1)


def stack():
    return ss.Stacked(
        {"trees": ss.Refitted(small_trees(), seed=1, every=7 * PER_DAY), "linear": linear()}
    )


RECIPES = {
    "a budget of 3%": (linear, {"alert_rate": 0.03}, None),
    "a tight one": (linear, {"alert_rate": 0.03, "horizon": 1}, None),
    "one for each region": (linear, {"alert_rate": 0.03, "by": "region"}, None),
    "a budget, with a stack": (stack, {"alert_rate": 0.03}, None),
    "a budget, 2% audited": (linear, {"alert_rate": 0.03}, 0.02),
    "the best F1": (linear, {}, None),
    "miss_cost=20": (linear, {"miss_cost": 20}, None),
    "recall=0.8": (linear, {"recall": 0.8}, None),
}


def played(recipe, days):
    model, goal, audit_rate = RECIPES[recipe]
    table = compare(
        {"it": ss.Thresholded(model(), **goal)},
        payments(days),
        time="at",
        label_time="reported",
        join=Join(timedelta(days=14), default_label=0),
        warm_up=timedelta(days=WARM_UP),
        audit_rate=audit_rate,
        progress=False,
    )
    events = table.to_frame().query("not warm_up").set_index("time")
    return table["it"], events[["label", "it score", "it decision"]].astype(float)


def plot(results):
    figure = Figure(figsize=(11, 1.5 * len(results)), layout="constrained")
    grid = figure.subplots(len(results), 2, sharex=True)
    for (alerts, means), (recipe, (_, events)) in zip(grid, results.items(), strict=True):
        daily = events.resample("D").mean()
        for axes, column in ((alerts, "it decision"), (means, "it score")):
            axes.plot(daily["label"], color="0.8", lw=1, label="frauds")
            axes.plot(daily[column], lw=1)
            axes.set(yscale="log", ylim=(0.003, 0.6))
        alerts.set_ylabel(recipe, fontsize=8)
    grid[0, 0].set_title("each day's alerts, and its frauds in grey")
    grid[0, 1].set_title("each day's mean probability")
    figure.savefig("year.png", dpi=90)


def run(options):
    days = 60 if options.quick else 365
    jobs = (delayed(played)(recipe, days) for recipe in RECIPES)
    results = dict(zip(RECIPES, Parallel(n_jobs=-1)(jobs), strict=True))
    scores = ["flagged", "precision", "recall", "log_loss"]
    rows = [
        (
            recipe,
            *(row[score] for score in scores),
            events["it score"].mean() / events["label"].mean(),
        )
        for recipe, (row, events) in results.items()
    ]
    print_table("A year", ["", *scores, "mean probability over the rate"], rows)
    plot(results)
