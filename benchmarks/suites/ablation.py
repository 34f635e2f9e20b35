"""What each tuned number of the stream sampler and the calibrator buys: each is switched off."""

import sys
import time
import warnings
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
from sklearn.metrics import average_precision_score, log_loss

import streamsample as ss
from benchmarks.measure import print_table
from benchmarks.suites.quality import LOGISTIC, TREE, twenty_pairs
from streamsample.online.platt import start_covariance
from tests import drifts
from tests.streams import Recorder, binary, distance, draws, mixed, train

NEVER = 10**9
SAMPLER_RULES = {
    "as it is": {},
    "no feedback": {"DOUBLING": NEVER},
    "a review every 32 events": {"REVIEW_EVERY": 32},
    "present from the first event": {"ESTABLISHED": 1},
    "never absent": {"PATIENCE": NEVER},
    "absent after 1,000": {"PATIENCE": 1_000},
    "no margin over the longest gap": {"GAP_MARGIN": 0},
    "a batch's scarcest class always counts": {"CLEARLY_SCARCE": 0},
    "no leeway for replay": {"LEEWAY": 1},
}
CALIBRATOR_RULES = {
    "as it is": {},
    "no knee": {"KNEE": 1_000},
    "no tanh": {"SIGN_VARIANCE": 1e-9},
    "no drift of the slopes": {"SLOPE_DRIFT": 0},
    "no drift of the intercept": {"INTERCEPT_DRIFT": 0},
    "no youth": {"YOUTH": NEVER},
    "no least curvature": {"LEAST_CURVATURE": 0},
    "a step for every event": {"STEPS_PER_ERROR": NEVER**2},
    "no quick counts": {"NOISE": NEVER},
    "no slow counts": {"SLOW_MEMORY": 16},
    "no garrote": {"NOISE": 0},
    "a refresh for every event": {"EARLY_REFRESH": NEVER},
    "no early refreshes": {"EARLY_REFRESH": 1e-9},
    "every event scored": {"LEAST_SCORED": 1},
}
CALIBRATORS = [
    lambda model, seed: ss.Calibrated(ss.RandomUnderSampler(model, seed=seed)),
    lambda model, seed: ss.Calibrated(ss.ReplayOverSampler(model, seed=seed)),
    ss.AutoSampler,
]


@contextmanager
def switched(constants):
    """Other values for constants, in every module that has them."""
    modules = [module for name, module in sys.modules.items() if name.startswith("streamsample.")]
    with ExitStack() as stack:
        for name, value in constants.items():
            for module in modules:
                if name in vars(module):
                    stack.enter_context(mock.patch.object(module, name, value))
        start_covariance.cache_clear()
        yield
    start_covariance.cache_clear()


def under(labels, seed, batch=None, desired=None):
    return draws(ss.StreamSampler(desired, seed=seed), labels, batch)


def sampler_figures(seed):
    three = {0: 1, 1: 1, 2: 1}
    jump = binary(seed, (0.01, 50_000), (0.1, 10_000))
    bursts = binary(seed, *[(0, 5_000), (1, 1_000)] * 10)
    typos = binary(seed, (0.05, 100_000))
    typos[20_000::20_000] = 2
    gone = np.append(mixed(seed, [0.6, 0.3, 0.1], 10_000), mixed(seed, [0.5, 0.5], 100_000))
    sparse = mixed(seed, [0.6, 0.3995, 0.0005], 200_000)
    seasonal = np.tile(np.append(np.full(500, 2), mixed(seed, [0.5, 0.5], 30_000)), 8)
    flip = binary(seed, (0.05, 50_000), (0.95, 50_000))
    even = binary(seed, (0.5, 20_000))
    replay = train(ss.ReplayOverSampler(Recorder(), seed=seed), enumerate(even.tolist()))
    return {
        "distance, jump": distance(jump, under(jump, seed)),
        "rare kept, bursts": under(bursts, seed)[bursts == 1].mean(),
        "rare kept, typos": under(typos, seed)[typos == 1].mean(),
        "kept, a class gone": under(gone, seed)[10_000:].mean(),
        "distance, 1 in 2,000": distance(sparse, under(sparse, seed, desired=three)),
        "distance, seasonal": distance(
            seasonal[61_000:], under(seasonal, seed, desired=three)[61_000:]
        ),
        "distance, flip in a batch": distance(flip[55_000:], under(flip, seed, NEVER)[55_000:]),
        "replay's uses, balanced": replay.sampler.kept.total() / len(even),
    }


def pair_figures(streams):
    scores = []
    for events in streams.values():
        labels = [y for _, y in events]
        for model in (LOGISTIC, TREE):
            for seed, calibrator in enumerate(CALIBRATORS):
                p = drifts.prequential(calibrator(model(), seed), events)[:, 1].clip(1e-6, 1 - 1e-6)
                scores.append([average_precision_score(labels, p), np.log(log_loss(labels, p))])
    precision, loss = np.mean(scores, axis=0)
    return {"average precision": f"{precision:.4f}", "log loss": f"{np.exp(loss):.4f}"}


def drift_figures(seeds):
    figures = {}
    for name, make in drifts.STREAMS.items():
        results = []
        for seed in range(seeds):
            events, truth = make(seed)
            for model in (LOGISTIC, TREE):
                probas = drifts.prequential(CALIBRATORS[0](model(), seed), events)
                results.append([drifts.regret(probas, truth), drifts.swing(probas, truth)])
        figures[name] = "{:.3f}, {:.2f}".format(*np.mean(results, axis=0))
    return figures


def learning_time():
    events, _ = drifts.STREAMS["steady"](0)
    times = []
    for _ in range(5):
        began = time.process_time()
        train(CALIBRATORS[0](LOGISTIC(), 0), events)
        times.append(time.process_time() - began)
    return {"µs to learn": min(times) / len(events) * 1e6}


def report(title, rules, measure):
    rows = []
    for name, constants in rules.items():
        with switched(constants):
            rows.append({"": name, **measure()})
    print_table(title, list(rows[0]), (list(row.values()) for row in rows))


def run(options):
    warnings.simplefilter("ignore", ss.MixWarning)
    seeds = 1 if options.quick else 4

    def of_sampler():
        each = [sampler_figures(seed) for seed in range(seeds)]
        return {name: f"{np.mean([one[name] for one in each]):.3f}" for name in each[0]}

    report(f"The sampler, mean of {seeds} seeds", SAMPLER_RULES, of_sampler)
    streams = twenty_pairs(options)
    report(
        f"The calibrator: {2 * len(streams)} pairs; then the regret and swing on made-up streams",
        CALIBRATOR_RULES,
        lambda: pair_figures(streams) | drift_figures(seeds) | learning_time(),
    )
