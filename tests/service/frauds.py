"""Made-up payments whose labels come late, and how true the published probabilities are."""

import random
from collections import defaultdict
from datetime import timedelta
from statistics import fmean

from river import linear_model, preprocessing

from streamsample import RandomUnderSampler
from streamsample.service import Join

DAY = 86_400
START = 1_600_000_000
RATE = 0.02
RECIPE = Join(max_age=timedelta(days=30), default_label=0)


def recipe_model(desired_dist=None):
    model = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    return RandomUnderSampler(model, desired_dist or {0: 0.5, 1: 0.5}, seed=1)


def payment(rng):
    y = int(rng.random() < RATE)
    return {"amount": rng.gauss(50 + 40 * y, 20), "hour": rng.gauss(12 + 2 * y, 4)}, y


def history(n, seed=0):
    rng = random.Random(f"history {seed}")
    return [payment(rng) for _ in range(n)]


# When the label of a payment comes, in days; None is never.
def chargebacks(rng, day, y):
    return day + rng.uniform(1, 10) if y else None


def in_batches(days):
    return lambda rng, day, y: (chargebacks(rng, day, y) // days + 1) * days if y else None


def half_too_late(rng, day, y):
    return day + rng.uniform(0, 60) if y else None


def frauds_first(rng, day, y):
    return day + (rng.random() if y else 10)


def frauds_last(rng, day, y):
    return day + (10 if y else rng.random())


def some_never(rule, share=0.3):
    return lambda rng, day, y: None if rng.random() < share else rule(rng, day, y)


def messages(days, label_day=chargebacks, per_day=lambda day: 1_000, seed=0):
    """Events and labels in order of time, and each event's day and class, by id."""
    rng, timed, truth, day = random.Random(seed), [], [], 0.0
    while day < days:
        x, y = payment(rng)
        timed.append((day, {"id": len(truth), **x}))
        if (when := label_day(rng, day, y)) is not None and when < days:
            timed.append((when, {"id": len(truth), "y": y}))
        truth.append((day, y))
        day += 1 / per_day(day)
    timed.sort(key=lambda pair: pair[0])
    return [{**message, "at": START + DAY * day} for day, message in timed], truth


def ratios(scores, truth, stretch=5):
    """The mean probability of fraud over `RATE`, for each stretch of so many days."""
    by_stretch = defaultdict(list)
    for score in scores:
        by_stretch[truth[score.id][0] // stretch].append(score.probabilities[1])
    return [fmean(probabilities) / RATE for probabilities in by_stretch.values()]
