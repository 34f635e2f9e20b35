"""Boosted trees on raw payments with late labels, and the plain samplers around a river model.

The payments are made up. The patches are UCI's Image Segmentation set (Vision Group, University of
Massachusetts), which ships with river.
"""

import random

from river import datasets, tree

from streamsample import AutoSampler, RandomOverSampler, RandomUnderSampler, Refitted, Thresholded
from streamsample.evaluate import compare

rng = random.Random(0)
new_tree = tree.HoeffdingTreeClassifier


def payment():
    fraud = rng.random() < 0.03
    shop = rng.randrange(5 if fraud and rng.random() < 0.6 else 100)
    amount = rng.lognormvariate(3, 0.5 + fraud) if rng.random() < 0.8 else None
    return {"shop": f"shop {shop}", "amount": amount, "y": fraud}


def with_budget(rate, models):
    return {name: Thresholded(model, alert_rate=rate) for name, model in models.items()}


models = {
    "river's tree": new_tree(nominal_attributes=["shop"]),
    "Refitted": Refitted(seed=1, every=1_500),
}
stream = [payment() for _ in range(7_000)]
payments = compare(with_budget(0.03, models), stream, delay=200, warm_up=2_500)
print(f"Payments, 3% of them frauds, with labels 200 events late:\n\n{payments}\n")

models = {
    "no sampling": new_tree(),
    "under-sampling": RandomUnderSampler(new_tree(), {False: 0.5, True: 0.5}, seed=1),
    "over-sampling": RandomOverSampler(new_tree(), {False: 0.5, True: 0.5}, seed=1),
    "AutoSampler": AutoSampler(new_tree(), seed=1),
}
stream = [(x, kind == "cement") for x, kind in datasets.ImageSegments()]
patches = compare(with_budget(0.1, models), stream)
print(f"Patches of photos, one in seven of them cement, with prompt labels:\n\n{patches}")
