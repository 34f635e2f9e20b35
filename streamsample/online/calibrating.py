"""What `Calibrated` and `AutoSampler` share: feeding a `Calibrator`, and answering from it."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

from river import base

from streamsample._utils.checks import check_number
from streamsample.core.labels import SCALAR_TYPES, Label, as_label
from streamsample.core.sampler import StreamSampler
from streamsample.online.calibrator import Calibrator, normalised
from streamsample.online.models import accepted, own_copy
from streamsample.online.platt import Proba
from streamsample.online.random import RandomWrapper
from streamsample.online.replay import ReplayOverSampler
from streamsample.online.wrapper import Wrapper

_LOOKED_UP = {"_first_learners", "_last_learner", "_predictors", "_trainings", "_counts_itself"}


class Calibrating(Wrapper):
    """Gives real-stream probabilities from models that train on other mixes."""

    _fixed = frozenset({"seed"})
    predict_one = base.Classifier.predict_one
    _calibrator: Calibrator

    @abstractmethod
    def _parts(self) -> list[tuple[Any, StreamSampler | None]]:
        """Each model, with the sampler that resamples for it, if there is one."""

    def _connect(self) -> None:
        """Look up what each event needs. None of it is stored."""
        parts = self._parts()
        models = [model for model, _ in parts]
        *self._first_learners, self._last_learner = models  # the last needs no copy of an event
        self._predictors = [  # these wrappers only pass a prediction on, so spare the call
            m.classifier if isinstance(m, RandomWrapper | ReplayOverSampler) else m for m in models
        ]
        self._trainings = [sampler.controller if sampler else None for _, sampler in parts]
        self._counts_itself = self.sampler.controller not in self._trainings

    def learn_one(self, x: Any, y: Label, rate: float = 1.0, **kwargs: Any) -> None:
        """Learn from an event. A weight ``w`` is the number of events that it stands for.

        If a relay has resampled the stream already, `rate` is how often it passed on events of
        this class. The probabilities then hold for the stream before the relay.
        """
        stream = self.sampler.controller
        calibrator = self._calibrator
        if type(y) not in SCALAR_TYPES or y not in stream.settled:
            y = as_label(y, stream.target.shares)
            stream.check(y)
        weight = 1.0
        if rate != 1.0 or kwargs:
            weight = _importance_weight(rate, kwargs.get("w", 1.0))

        chance = calibrator.chances.get(y, 1.0)
        is_scored = calibrator.rng.random() < chance
        if is_scored:  # before the models learn the event, or they would seem better than they are
            probas = self._score(x, kwargs)
        if self._counts_itself:
            stream.observe(y)
        if kwargs:
            for model in (*self._first_learners, self._last_learner):
                model.learn_one(own_copy(x), y, **accepted(model, "learn_one", kwargs))
        else:
            for model in self._first_learners:
                model.learn_one(own_copy(x), y)
            self._last_learner.learn_one(x, y)

        if rate != 1.0 or kwargs:
            calibrator.is_relayed |= rate != 1.0
            calibrator.priors.add_weight(y, weight)
        if is_scored:
            calibrator.learn(probas, y, weight / chance)
            if calibrator.n_scored >= calibrator.refresh_at:
                calibrator.refresh(stream, self._trainings)

    def predict_proba_one(self, x: Any, **kwargs: Any) -> dict[Label, float]:
        """The probability of each class in the real stream."""
        return self._real_proba(self._score(x, kwargs))

    def predict_balanced_one(self, x: Any, **kwargs: Any) -> Label:
        """The decision under the desired mix, which favours the rare classes."""
        return self.predict_both_one(x, **kwargs)[0]

    def predict_both_one(self, x: Any, **kwargs: Any) -> tuple[Label, dict[Label, float]]:
        """The balanced decision and the real-stream probabilities, from one scoring."""
        probas = self._score(x, kwargs)
        real = self._real_proba(probas)
        balanced = self._balanced_proba(probas, real)
        return max(balanced, key=balanced.__getitem__, default=None), real

    def _score(self, x: Any, kwargs: dict[str, Any]) -> list[Proba]:
        probas = []
        for model in self._predictors:
            if kwargs:
                proba = model.predict_proba_one(x, **accepted(model, "predict_proba_one", kwargs))
            else:
                proba = model.predict_proba_one(x)
            probas.append(proba)
        stream = self.sampler.controller
        if -1 in stream.tallies and stream.target.binary_model:  # it answers False for -1
            return [{-1: proba[False], 1: proba[True]} for proba in probas]
        return probas

    def _real_proba(self, probas: list[Proba]) -> dict[Label, float]:
        if len(self._calibrator.prior) > 1:
            return self._calibrator.predict(probas)
        seen = self.sampler.seen
        answer = probas[0]
        if not seen or not any(self._trainings):
            return dict(answer)
        # One class has come. No other is likelier than its long absence allows, though a model
        # that was trained before may know it to be less so.
        ((only, n_events),) = seen.most_common(1)
        labels = {**answer, **self.sampler.shares}
        most = 0.5 / (n_events + 0.5 * len(labels))
        proba = {label: min(answer.get(label) or most, most) for label in labels}
        proba[only] = 1.0 - sum(p for label, p in proba.items() if label != only)
        return proba

    def _balanced_proba(self, probas: list[Proba], real: dict[Label, float]) -> Proba:
        return self._under_desired_mix(real)

    def _under_desired_mix(self, real: dict[Label, float]) -> dict[Label, float]:
        prior = self._calibrator.prior
        if len(prior) < 2:
            return real
        shares = self.sampler.shares
        return normalised({c: p * shares.get(c, 0.0) / prior[c] for c, p in real.items()})

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _LOOKED_UP}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._connect()


def _importance_weight(rate: float, w: float) -> float:
    check_number(rate, "rate")
    check_number(w, "w", at_least=0)
    return float(w / rate)
