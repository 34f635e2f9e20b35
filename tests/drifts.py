"""Streams whose true probabilities are known, and how far a model's are from them."""

import numpy as np


def stream(seed, rates, angles=0.0):
    """Events, and the true probabilities of classes 0 and 1.

    Class 1 comes at `rates`, and lies two deviations from class 0 in the direction of `angles`.
    """
    rng = np.random.default_rng(seed)
    labels = (rng.random(len(rates)) < rates).astype(int)
    centres = 2 * np.column_stack([np.cos(angles), np.sin(angles)])
    points = rng.normal(size=(len(rates), 2)) + labels[:, None] * centres
    odds = rates / (1 - rates) * np.exp((points * centres).sum(axis=1) - 2)
    pairs = zip(points.tolist(), labels.tolist(), strict=True)
    events = [({"a": a, "b": b}, y) for (a, b), y in pairs]
    return events, np.column_stack([1 / (1 + odds), odds / (1 + odds)])


_TIMES = np.arange(40_000)
_STEADY = np.full(len(_TIMES), 0.02)
STREAMS = {
    "steady": lambda seed: stream(seed, _STEADY),
    "young": lambda seed: stream(seed, _STEADY[:5_000]),
    "rate jumps": lambda seed: stream(seed, np.where(abs(_TIMES - 24_000) < 4_000, 0.05, 0.01)),
    "concept jumps": lambda seed: stream(seed, _STEADY, (_TIMES > 20_000) * np.pi / 2),
    "concept turns": lambda seed: stream(seed, _STEADY, _TIMES / len(_TIMES) * np.pi),
}


def prequential(model, events, n_classes=2):
    """The probabilities given for each event before it was learned."""
    probas = []
    for x, y in events:
        proba = model.predict_proba_one(x)
        probas.append([proba.get(label, 0.0) for label in range(n_classes)])
        model.learn_one(x, y)
    return np.array(probas)


def regret(probas, truth):
    """The expected log loss over the least possible, after the first tenth."""
    probas, truth = probas[len(truth) // 10 :], truth[len(truth) // 10 :]
    return (truth * np.log(probas.clip(1e-6))).sum() / (truth * np.log(truth)).sum()


def swing(probas, truth):
    """The root mean square, over the later tenths, of log(mean prediction / true mean)."""
    predicted, true = (p[:, 1].reshape(10, -1)[1:].mean(axis=1) for p in (probas, truth))
    return np.sqrt(np.mean(np.log(predicted / true) ** 2))
