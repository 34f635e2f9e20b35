"""What each sampler does for a model's scores."""

import numpy as np
from river import ensemble, imblearn, linear_model, naive_bayes, tree

import streamsample as ss
from benchmarks import datasets
from benchmarks.measure import print_table
from streamsample.evaluate import compare

LOGISTIC, TREE = linear_model.LogisticRegression, tree.HoeffdingTreeClassifier
BAYES = naive_bayes.GaussianNB
SCORES = ["average_precision", "balanced_accuracy", "log_loss"]


class RateCorrected:
    """Divides a sampler's probabilities by its rates, and learns nothing more."""

    def __init__(self, model):
        self.model, self.learn_one = model, model.learn_one

    def predict_proba_one(self, x):
        proba, rate = self.model.predict_proba_one(x), self.model.sampler.rate
        scores = {label: (p + 1e-12) / rate(label) for label, p in proba.items()}
        return {label: score / sum(scores.values()) for label, score in scores.items()}


class Watched:
    """Adds up what a model predicts for class 1."""

    def __init__(self, model):
        self.model, self.learn_one, self.predicted = model, model.learn_one, 0.0

    def predict_proba_one(self, x):
        proba = self.model.predict_proba_one(x)
        self.predicted += proba.get(1, 0.0)
        return proba


# Each takes a model, a seed and equal shares for the classes.
CONTENDERS = {
    "no sampling": lambda m, seed, even: m,
    "river under": lambda m, seed, even: imblearn.RandomUnderSampler(m, even, seed),
    "river over": lambda m, seed, even: imblearn.RandomOverSampler(m, even, seed),
    "river bagging, 5 models": lambda m, seed, even: ensemble.BaggingClassifier(m, 5, seed),
    "under": lambda m, seed, even: ss.RandomUnderSampler(m, seed=seed),
    "focused": lambda m, seed, even: ss.FocusedUnderSampler(m, seed=seed),
    "over": lambda m, seed, even: ss.RandomOverSampler(m, seed=seed),
    "over, multiplier 3": lambda m, seed, even: ss.RandomOverSampler(m, seed=seed, multiplier=3),
    "replay": lambda m, seed, even: ss.ReplayOverSampler(m, seed=seed),
    "replay, rate-corrected": lambda m, seed, even: RateCorrected(
        ss.ReplayOverSampler(m, seed=seed)
    ),
    "SMOTE": lambda m, seed, even: ss.SMOTE(m, seed=seed),
    "SMOTE, rate-corrected": lambda m, seed, even: RateCorrected(ss.SMOTE(m, seed=seed)),
    "OOB, 5 models": lambda m, seed, even: ss.ResampledBagging(m, seed=seed, n_models=5),
    "UOB, 5 models": lambda m, seed, even: ss.ResampledBagging(
        m, seed=seed, n_models=5, method="under"
    ),
    "Calibrated under": lambda m, seed, even: ss.Calibrated(ss.RandomUnderSampler(m, seed=seed)),
    "Calibrated focused": lambda m, seed, even: ss.Calibrated(ss.FocusedUnderSampler(m, seed=seed)),
    "Calibrated SMOTE": lambda m, seed, even: ss.Calibrated(ss.SMOTE(m, seed=seed)),
    "AutoSampler": lambda m, seed, even: ss.AutoSampler(m, seed=seed),
}


def even_shares(events):
    classes = {y for _, y in events}
    return dict.fromkeys(classes, 1 / len(classes))


def score(events, model, seed):
    """For each contender: the three scores, and the mean prediction over the true rate."""
    even = even_shares(events)
    watched = {name: Watched(make(model(), seed, even)) for name, make in CONTENDERS.items()}
    table, positives = compare(watched, events, progress=False), sum(y == 1 for _, y in events)
    return [
        [*(table[name][s] for s in SCORES), watched[name].predicted / (positives or np.nan)]
        for name in watched
    ]


def report(title, streams, models, seeds):
    pairs = [(name, model) for name in streams for model in models]
    results = np.array([[score(streams[n], m, seed) for n, m in pairs] for seed in range(seeds)])
    precision, accuracy, loss, level = results.transpose(3, 2, 0, 1)  # contender, seed, pair

    def spread(by_seed):
        return f"{by_seed.mean():.3f} ± {by_seed.std(ddof=1):.3f}"

    gains = (precision - precision[0]).mean(axis=1)
    off = np.abs(level.mean(axis=1) - 1).max(axis=1)
    rows = [
        [
            name,
            spread(precision[i].mean(axis=1)),
            f"{gains[i].min():+.3f}",
            spread(accuracy[i].mean(axis=1)),
            spread(np.exp(np.log(loss[i]).mean(axis=1))),
            "" if np.isnan(off[i]) else f"{off[i]:.0%}",
        ]
        for i, name in enumerate(CONTENDERS)
    ]
    header = ["", "average precision", "worst pair", "balanced accuracy", "log loss", "mean off by"]
    print_table(f"{title}: {len(pairs)} pairs, {seeds} seeds", header, rows)

    shown = ["no sampling", "under", "focused", "replay", "SMOTE", "AutoSampler"]
    by_pair = precision[[list(CONTENDERS).index(name) for name in shown]].mean(axis=1).T
    rows = [
        [name, model.__name__, *(f"{value:.3f}" for value in values)]
        for (name, model), values in zip(pairs, by_pair, strict=True)
    ]
    print_table(f"{title}: average precision by pair", ["stream", "model", *shown], rows)


def quality_streams(options):
    named = datasets.QUALITY_FILES if options.data else []
    return {name: datasets.standardised(datasets.read(options.data, name)) for name in named}


def twenty_pairs(options):
    """Their ten streams, or river's if there is no folder of data."""
    if not options.data:
        return bundled_streams(options)
    names = datasets.QUALITY_FILES + datasets.MORE_FILES
    return {name: datasets.standardised(datasets.read(options.data, name)) for name in names}


def bundled_streams(options):
    rows = 2_000 if options.quick else None
    return {name: datasets.standardised(e[:rows]) for name, e in datasets.bundled().items()}


def run(options):
    seeds = 2 if options.quick else 5
    bundled = bundled_streams(options)
    multiclass = {"segments, thinned": datasets.standardised(datasets.bundled_multiclass())}
    if streams := quality_streams(options):
        report("Public streams", streams, [LOGISTIC, TREE], seeds)
        satimage = datasets.read(options.data, "satimage_multiclass")
        multiclass["satimage"] = datasets.standardised([(x, str(y)) for x, y in satimage])
    report("river's streams", bundled, [LOGISTIC, TREE], seeds)
    shorter = {name: events[:5_000] for name, events in (streams or bundled).items()}
    report("GaussianNB, first 5,000 events", shorter, [BAYES], min(seeds, 3))
    report("Several classes", multiclass, [TREE, BAYES], min(seeds, 3))
