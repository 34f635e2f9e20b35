"""The time to predict and learn an event with the samplers that river has no equal of."""

from functools import partial
from statistics import geometric_mean

from benchmarks.measure import best_times, print_table
from benchmarks.suites import quality

PEERS = {
    "replay": "river over",
    "SMOTE": "river over",
    "focused": "river under",
    "Calibrated under": "river under",
    "Calibrated focused": "river under",
    "AutoSampler": "river bagging, 5 models",
    "OOB, 5 models": "river bagging, 5 models",
    "UOB, 5 models": "river bagging, 5 models",
}
BARE = "no sampling"


def predict_and_learn(name, model, events):
    wrapped = quality.CONTENDERS[name](model(), 0, {0: 0.5, 1: 0.5})
    for x, y in events:
        wrapped.predict_proba_one(x)
        wrapped.learn_one(x, y)


def run(options):
    streams = quality.twenty_pairs(options)
    names, times = list({**PEERS, **dict.fromkeys(PEERS.values()), BARE: None}), []
    for events in streams.values():
        for model in (quality.LOGISTIC, quality.TREE):
            jobs = (partial(predict_and_learn, name, model, events) for name in names)
            times.append(dict(zip(names, best_times(*jobs, budget=0.4, rounds=2), strict=True)))
    rows = []
    for name, peer in PEERS.items():
        ratios = [pair[name] / pair[peer] for pair in times]
        over_bare = geometric_mean(pair[name] / pair[BARE] for pair in times)
        rows.append([name, over_bare, peer, geometric_mean(ratios), min(ratios), max(ratios)])
    header = [
        "sampler",
        "time over the bare model's",
        "peer",
        "over the peer's",
        "best pair",
        "worst pair",
    ]
    print_table(f"Predict, then learn: {len(times)} pairs", header, rows)
