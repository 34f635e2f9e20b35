"""What `Calibrated` and `AutoSampler` share: feeding a `Calibrator`, and answering from it."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

from river import base

from streamsample._utils.checks import check_number
from streamsample.core.labels import SCALAR_TYPES, Label, as_label
from streamsample.core.sampler import StreamSampler
from streamsample.online.calibrator import Calibrator, Reading
from streamsample.online.focused import FocusedUnderSampler
from streamsample.online.last_scoring import LastScoring
from streamsample.online.models import accepted, final_step, own_copy, with_minus_one
from streamsample.online.platt import Proba
from streamsample.online.random import RandomWrapper
from streamsample.online.replay import ReplayOverSampler
from streamsample.online.wrapper import Wrapper

Scoring = tuple[list[Proba], Reading]
"""The models' answers for an event, and the calibrator's reading of them."""

_PASS_PREDICTIONS_ON = (RandomWrapper, ReplayOverSampler, FocusedUnderSampler)
_LOOKED_UP = {
    "_first_learners",
    "_last_learner",
    "_predictors",
    "_focused",
    "_trainings",
    "_counts_itself",
    "last_scoring",
}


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
        self._predictors = [
            model.classifier if isinstance(model, _PASS_PREDICTIONS_ON) else model
            for model in models
        ]
        self._focused = [
            (place, step)
            for place, step in enumerate(map(final_step, models))
            if isinstance(step, FocusedUnderSampler)
        ]
        self.last_scoring = LastScoring()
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
            weight = importance_weight(rate, kwargs.get("w", 1.0))

        # Score before the models learn the event, or they would seem better than they are.
        scoring = self.last_scoring.take(x)
        chance = calibrator.chances.get(y, 1.0)
        is_scored = calibrator.rng.random() < chance
        if chance < 1.0:
            for _, focused in self._focused:
                is_wanted, its_chance = focused.next_scoring(y)
                is_scored = is_scored or is_wanted
                chance += (1.0 - chance) * its_chance
        if is_scored:
            scoring = scoring or self.score(x, kwargs)
            for place, focused in self._focused:
                focused.last_scoring.hand_down(scoring[0][place])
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
            calibrator.priors.add_weight(y, weight)
        if is_scored:
            calibrator.learn(scoring[1], y, weight / chance)
            if calibrator.n_scored >= calibrator.refresh_at:
                calibrator.refresh(stream, self._trainings)

    def predict_proba_one(self, x: Any, **kwargs: Any) -> dict[Label, float]:
        """The probability of each class in the real stream."""
        return self._predict(x, kwargs)

    def predict_balanced_one(self, x: Any, **kwargs: Any) -> Label:
        """The likeliest class once the probabilities are moved to the desired mix."""
        return self.predict_both_one(x, **kwargs)[0]

    def predict_both_one(self, x: Any, **kwargs: Any) -> tuple[Label, dict[Label, float]]:
        """The balanced decision and the real-stream probabilities, from one scoring."""
        real = self._predict(x, kwargs)
        balanced = self._under_desired_mix(real)
        return max(balanced, key=balanced.__getitem__, default=None), real

    def _predict(self, x: Any, kwargs: dict[str, Any]) -> dict[Label, float]:
        scoring = self.score(x, kwargs)
        if not kwargs:
            self.last_scoring.keep(x, scoring)
        return self.real_proba(scoring)

    # These two are for `Thresholded`, and not for users, so they have no entry in the reference.

    def real_proba(self, scoring: Scoring) -> dict[Label, float]:
        probas, reading = scoring
        if len(self._calibrator.prior) > 1:
            return self._calibrator.predict(reading)
        return self._before_the_second_class(probas[0])

    def score(self, x: Any, kwargs: dict[str, Any]) -> Scoring:
        probas = []
        for model in self._predictors:
            if kwargs:
                proba = model.predict_proba_one(x, **accepted(model, "predict_proba_one", kwargs))
            else:
                proba = model.predict_proba_one(x)
            probas.append(proba)
        stream = self.sampler.controller
        if -1 in stream.tallies and stream.target.binary_model:
            probas = list(map(with_minus_one, probas))
        return probas, self._calibrator.read(probas)

    def _before_the_second_class(self, answer: Proba) -> dict[Label, float]:
        seen = self.sampler.seen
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

    def _under_desired_mix(self, real: dict[Label, float]) -> dict[Label, float]:
        """Not yet scaled to sum to 1."""
        if len(self._calibrator.prior) < 2:
            return real
        factors = self._calibrator.factors_to(self.sampler.controller.target)
        return {label: p * factors[label] for label, p in real.items()}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _LOOKED_UP}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._connect()


def importance_weight(rate: float, w: float) -> float:
    check_number(rate, "rate")
    check_number(w, "w", at_least=0)
    return float(w / rate)
