"""From the probabilities of resampled models to those of the real stream.

`priors` says how far each model's training mix is from the stream's, and `platt` learns, class by
class, what the models' answers are worth beyond that. It learns from events that the models have
not seen yet. Scoring one is the costly part, so an event of class c is scored with the chance

    max(count(rarest class) / count(c), least chance)

and then has the inverse of that as its importance weight.

With more than two classes, "the rest" is another blend of classes in training than in the stream,
which no offset can undo. So each model's probabilities are first moved to the stream's prior, which
saves 4% of the loss on three classes:

    p(c | x) * prior(c) / training prior(c), scaled to sum to 1
"""

from collections.abc import Sequence
from math import inf
from typing import Any

from streamsample._utils.checks import check_number
from streamsample._utils.seeds import seeded_random
from streamsample._utils.state import stored_as
from streamsample.core.labels import Label
from streamsample.core.sampler import StreamSampler
from streamsample.core.targets import StreamTarget, multiplier_shares
from streamsample.online.many_classes import MANY, ArrayReading, PlattArray
from streamsample.online.platt import Evidence, Platt, Proba
from streamsample.online.priors import Priors, Trainings

# Common events. With a refresh after each, learning takes 4.6 times as long, for 0.3% less loss.
REFRESH_EVERY = 240
# At first, the gap is the events so far over this, which saves 1.4% of the loss.
EARLY_REFRESH = 16

Reading = dict[Label, Evidence] | ArrayReading


@stored_as("calibrator")
class Calibrator:
    """The priors, a `Platt` for each class or for one of two, and what to score."""

    _factors: tuple[StreamTarget, dict[Label, float]] | None  # the last from `factors_to`

    def __init__(self, n_models: int, least_chance: float, seed: int | None) -> None:
        self.n_models = n_models
        self.least_chance = least_chance
        self.priors = Priors(n_models)
        self.by_class: dict[Label, Platt] = {}
        self.n_scored = 0
        self.refresh_at = 0
        self.n_targets = 0  # that the samplers have had, as of the last refresh
        self.rng = seeded_random(seed, "scoring")
        self._apply_priors()

    def read(self, probas: Sequence[Proba]) -> Reading:
        """What the models' answers say of each class, for `predict` and for `learn`."""
        if len(self.by_class) >= MANY:
            return self._as_array().read_all(probas)
        if self._ratios:
            probas = self._moved_to_stream(probas)
        reading = {}
        for label, platt in self.by_class.items():
            reading[label] = platt.read(probas)
        return reading

    def learn(self, reading: Reading, y: Label, weight: float) -> None:
        """Learn from a scored event that stands for `weight` events of the real stream."""
        self.n_scored += 1
        if isinstance(reading, dict):
            for label, evidence in reading.items():
                self.by_class[label].learn(evidence, bool(label == y), weight)
        else:
            self._as_array().learn_some(reading, y, weight, self.rng.random())
        if y not in self.chances:
            self.refresh_at = 0

    def predict(self, reading: Reading) -> dict[Label, float]:
        if not isinstance(reading, dict):
            return reading.proba.copy()
        if len(self.prior) == 2:
            first, second = self.prior
            if second in reading:
                p = self.by_class[second].predict(reading[second])
            else:
                p = 1.0 - self.by_class[first].predict(reading[first])
            return {first: 1.0 - p, second: p}
        return normalised({c: platt.predict(reading[c]) for c, platt in self.by_class.items()})

    def factors_to(self, target: StreamTarget) -> dict[Label, float]:
        """Each class's desired share over its prior. A stray label is not desired."""
        if self._factors is None or self._factors[0] is not target:
            if len(self.prior) < 2:
                return {}
            shares = target.shares
            if shares is None:
                labels = [self.priors.labels[column] for column in self.priors.window_classes]
                prior = {label: self.prior[label] for label in labels}
                shares = multiplier_shares(prior, target.multiplier or inf)
            self._factors = (target, {c: shares.get(c, 0.0) / p for c, p in self.prior.items()})
        return self._factors[1]

    def influences(self) -> list[float]:
        """Each model's part in the prediction. They sum to 1."""
        by_class = [platt.influence() for platt in self.by_class.values()]
        parts = [max(sum(of_model), 0.0) for of_model in zip(*by_class, strict=True)]
        total = sum(parts)
        return [part / total for part in parts] if total else [1 / self.n_models] * self.n_models

    def refresh(self, stream: StreamSampler, trainings: Trainings) -> None:
        """Bring the priors up to date. Early ones are soon stale, so those come more often."""
        gap = min(1 + self.n_scored // EARLY_REFRESH, round(REFRESH_EVERY * self.least_chance))
        self.refresh_at = self.n_scored + gap
        if self._array:
            self._array.hand_over_spreads()
        self.priors.update(stream, trainings)
        self._apply_priors()
        n_targets = sum(training.n_targets for training in trainings if training)
        for platt in self.by_class.values():
            platt.drift()
            if n_targets != self.n_targets:
                platt.reset_drift()
        self.n_targets = n_targets

    def _apply_priors(self) -> None:
        """Work out what follows from the priors' counts."""
        labels = self.priors.labels
        self.prior: dict[Label, float] = {}
        self.chances: dict[Label, float] = {}
        self._ratios: list[dict[Label, float]] = []  # stream prior over training prior, by model
        self._factors = None
        self._array: PlattArray | None = None
        if not labels:
            return
        prior = self.priors.of_stream()
        training_priors = self.priors.of_training()
        self.prior = dict(zip(labels, prior.tolist(), strict=True))
        chances = self.priors.rarities().clip(self.least_chance, 1.0)
        self.chances = dict(zip(labels, chances.tolist(), strict=True))
        if len(labels) > 2:
            rows = (prior / training_priors).tolist()
            self._ratios = [dict(zip(labels, row, strict=True)) for row in rows]
            training_priors[:] = prior

        # Of two classes one is modelled, and the other is what it leaves.
        modelled = set(labels) if len(labels) > 2 else set(self.by_class or labels[1:])
        columns = zip(labels, training_priors.T.tolist(), self.priors.mean_weights(), strict=True)
        for label, in_training, mean_weights in columns:
            if label not in modelled:
                continue
            if label not in self.by_class:
                self.by_class[label] = Platt(label, self.n_models)
            self.by_class[label].set_priors(self.prior[label], in_training, mean_weights)

    def _as_array(self) -> PlattArray:
        self._array = self._array or PlattArray(self.by_class, self._ratios)
        return self._array

    def _moved_to_stream(self, probas: Sequence[Proba]) -> list[Proba]:
        return [
            normalised({label: p * ratios.get(label, 0.0) for label, p in proba.items()})
            for proba, ratios in zip(probas, self._ratios, strict=True)
        ]

    def __getstate__(self) -> dict[str, Any]:
        if self._array:
            self._array.hand_over_spreads()
        derived = ("prior", "chances", "_ratios", "_factors", "_array")
        return {name: value for name, value in vars(self).items() if name not in derived}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._apply_priors()


def importance_weight(rate: float, w: float) -> float:
    check_number(rate, "rate")
    check_number(w, "w", at_least=0)
    return float(w / rate)


def normalised(scores: Proba) -> dict[Label, float]:
    total = sum(scores.values()) or 1.0
    return {label: score / total for label, score in scores.items()}
