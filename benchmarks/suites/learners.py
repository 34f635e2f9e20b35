"""The time to predict and learn an event with the samplers that river has no equal of."""

from functools import partial
from statistics import geometric_mean

import streamsample as ss
from benchmarks.measure import best_times, print_table
from benchmarks.suites import decisions, quality

PEERS = {
    "replay": "river over",
    "SMOTE": "river over",
    "focused": "river hard sampling",
    "Calibrated under": "river under",
    "Calibrated focused": "river hard sampling",
    "Thresholded focused": "river hard sampling",
    "AutoSampler": "river bagging, 5 models",
    "OOB, 5 models": "river bagging, 5 models",
    "UOB, 5 models": "river bagging, 5 models",
}
BARE = "no sampling"
SAMPLERS = {
    **decisions.SAMPLERS,
    "Thresholded focused": lambda m, seed, even: ss.Thresholded(
        ss.FocusedUnderSampler(m, seed=seed), alert_rate=0.02
    ),
}


def predict_and_learn(name, model, events):
    wrapped = SAMPLERS[name](model(), 0, {0: 0.5, 1: 0.5})
    decides = isinstance(wrapped, ss.Thresholded)
    predict = wrapped.predict_both_one if decides else wrapped.predict_proba_one
    for x, y in events:
        predict(x)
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
