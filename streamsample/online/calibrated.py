"""True probabilities from resampled models: feeding a `Calibrator`, and answering from it.

The calibrator's answer is one forecast. A model that is not resampled may be well calibrated
already, so its own answer is another. With late labels, `Levels` steadies them, and the answer is
their mean as a `Blend` weighs them.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

from river import base

from streamsample._utils.state import stored_as
from streamsample.core.labels import Label
from streamsample.core.sampler import StreamSampler
from streamsample.online.blend import Blend, Forecasts
from streamsample.online.calibrator import Calibrator, Reading, importance_weight, normalised
from streamsample.online.focused import FocusedUnderSampler
from streamsample.online.labelling import LagMeter
from streamsample.online.levels import LEAST_LAG, LEAST_RARE, Levels
from streamsample.online.models import (
    accepted,
    binary_name,
    check_classifier,
    final_step,
    own_copy,
    with_minus_one,
)
from streamsample.online.platt import Proba
from streamsample.online.random import RandomUnderSampler, RandomWrapper
from streamsample.online.replay import ReplayOverSampler
from streamsample.online.wrapper import LastScoring, Wrapper, check_not_thresholded, live_layers

# Of a common class's events. Scoring all gains 0.005 of average precision, in over twice the time.
LEAST_SCORED = 0.2
OWN_RETURN = 1e-6  # with a stack's, a model that has become useless keeps a weight of 0.06

Scoring = tuple[list[Proba], Reading]
"""The models' answers for an event, and the calibrator's reading of them."""

_PASS_PREDICTIONS_ON = (RandomWrapper, ReplayOverSampler, FocusedUnderSampler)
_LOOKED_UP = {
    "_learners",
    "_predictors",
    "_focused",
    "_trainings",
    "_classes",
    "_counts_itself",
    "_own_samplers",
    "_unresampled",
    "last_scoring",
}


class Calibrating(Wrapper):
    """Gives real-stream probabilities from models that train on other mixes."""

    _fixed = frozenset({"seed"})
    predict_one = base.Classifier.predict_one
    _calibrator: Calibrator
    _blends = True

    @abstractmethod
    def _parts(self) -> list[tuple[Any, StreamSampler | None]]:
        """Each model, with the sampler that resamples for it, if there is one."""

    def _start(self, least_scored: float, seed: int | None) -> None:
        self._calibrator = Calibrator(len(self._parts()), least_scored, seed)
        self._connect()
        self._start_forecasts()

    def _start_forecasts(self) -> None:
        self._blend = self._new_blend()
        self._lag_meter = LagMeter()
        self._levels: Levels | None = None  # while the labels are prompt

    def _new_blend(self) -> Blend:
        return Blend([0.5, 0.5] if self._unresampled else [1.0], OWN_RETURN)

    def _connect(self) -> None:
        """Look up what each event needs. None of it is stored."""
        parts = self._parts()
        self._learners = models = [model for model, _ in parts]
        self._predictors = [
            model.classifier if isinstance(model, _PASS_PREDICTIONS_ON) else model
            for model in models
        ]
        steps = enumerate(map(final_step, models))
        self._focused = {i: step for i, step in steps if isinstance(step, FocusedUnderSampler)}
        self.last_scoring = LastScoring()
        self._trainings = [sampler for _, sampler in parts]
        unresampled = [place for place, (_, sampler) in enumerate(parts) if not sampler]
        self._unresampled = unresampled if self._blends else []
        self._classes = self.sampler.classes
        self._counts_itself = self.sampler not in self._trainings

    def learn_one(
        self, x: Any, y: Label, rate: float = 1.0, *, scoring: Scoring | None = None, **kwargs: Any
    ) -> None:
        """Learn from an event. A weight ``w`` is the number of events that it stands for.

        If a relay has resampled the stream already, `rate` is how often it passed on events of
        this class. The probabilities then hold for the stream before the relay. `scoring` is for
        `Thresholded`, which has asked the models about the event already.
        """
        calibrator = self._calibrator
        y = self.sampler.class_of(y)
        weight = 1.0
        if rate != 1.0 or kwargs:
            weight = importance_weight(rate, kwargs.get("w", 1.0))

        # Score before the models learn the event, or they would seem better than they are.
        last = self.last_scoring.take(x)
        chance = calibrator.chances.get(y, 1.0)
        is_scored = calibrator.rng.random() < chance
        if chance < 1.0 and self._focused:
            for focused in self._focused.values():
                is_wanted, its_chance = focused.next_scoring(y)
                is_scored = is_scored or is_wanted
                chance += (1.0 - chance) * its_chance
        scoring = (scoring or last or self.ask(x, kwargs)) if is_scored else None
        lag, worth = self._lag_meter.labelling_of(x)
        levels = self._levels_for(lag) if lag >= LEAST_LAG or self._levels else None
        probe = self._probe(x, kwargs, scoring) if levels else None
        if self._counts_itself:
            self.sampler.observe(y)
        for place, model in enumerate(self._learners):
            keywords = kwargs
            if scoring and place in self._focused:
                keywords = {**kwargs, "scoring": scoring[0][place]}
            if keywords:
                model.learn_one(own_copy(x), y, **accepted(model, "learn_one", keywords))
            else:
                model.learn_one(own_copy(x), y)

        if rate != 1.0 or kwargs:
            calibrator.priors.add_weight(y, weight)
        if worth != 1.0:
            calibrator.priors.discount(y, worth)
        has_moved = bool(scoring and self._calibrate(scoring, y, weight / chance))
        if levels and (levels.note_event(probe, y, lag) or has_moved):
            levels.measure(self._rescore)

    def _calibrate(self, scoring: Scoring, y: Label, weight: float) -> bool:
        """Learn from a scored event, and say whether the forecasts' levels may have moved."""
        calibrator = self._calibrator
        is_surprising = False
        if self._levels:
            is_surprising = self._levels.note_outcome(self._calibrated(scoring), y, weight)
        if self._unresampled:
            self._weigh(scoring, y, weight)
        calibrator.learn(scoring[1], y, weight)
        if calibrator.n_scored < calibrator.refresh_at:
            return is_surprising
        calibrator.refresh(self.sampler, self._trainings)
        return True

    def _weigh(self, scoring: Scoring, y: Label, weight: float) -> None:
        forecasts = self._forecasts(scoring)
        if self._levels:  # or the forecast that follows late labels closest would seem the best
            forecasts = self._levels.a_lag_ago(forecasts)
        self._blend.learn(forecasts, y, weight)

    def _levels_for(self, lag: float) -> Levels | None:
        calibrator = self._calibrator
        is_current = self._levels and self._levels.n_classes == len(calibrator.prior)
        if lag < LEAST_LAG:
            self._levels = None
        elif not is_current and calibrator.priors.n_rarest() >= LEAST_RARE:
            self._levels = Levels(calibrator.prior, 1 + len(self._unresampled))
        return self._levels

    def _probe(self, x: Any, kwargs: dict[str, Any], scoring: Any) -> Any:
        return own_copy(x), kwargs

    def _rescore(self, probe: Any) -> Forecasts:
        return self._forecasts(self.ask(*probe))

    def predict_proba_one(self, x: Any, **kwargs: Any) -> dict[Label, float]:
        """The probability of each class in the real stream."""
        return self.publish(x, self._ask_and_keep(x, kwargs))

    def predict_balanced_one(self, x: Any, **kwargs: Any) -> Label:
        """The likeliest class once the probabilities are moved to the desired mix."""
        return self.predict_both_one(x, **kwargs)[0]

    def predict_both_one(self, x: Any, **kwargs: Any) -> tuple[Label, dict[Label, float]]:
        """The balanced decision and the real-stream probabilities, from one scoring."""
        scoring = self._ask_and_keep(x, kwargs)
        real = self.publish(x, scoring)
        factors = self._calibrator.factors_to(self.sampler.target)
        decision, most = None, 0.0
        for label, p in self._at_prior(scoring, real).items():
            if (balanced := p * factors.get(label, 1.0)) > most or decision is None:
                decision, most = label, balanced
        return decision, real

    def _ask_and_keep(self, x: Any, kwargs: dict[str, Any]) -> Scoring:
        scoring = self.ask(x, kwargs)
        if not kwargs:
            self.last_scoring.keep(x, scoring)
        return scoring

    def _at_prior(self, scoring: Scoring, real: Proba) -> Proba:
        """The answer that goes with the calibrator's prior, which is not steadied."""
        return self._calibrated(scoring) if self._levels else real

    # These four ask the models, and use their answers. They are for `Thresholded`, not for users.

    def ask(self, x: Any, kwargs: dict[str, Any]) -> Scoring:
        probas = []
        for model in self._predictors:
            if kwargs:
                proba = model.predict_proba_one(x, **accepted(model, "predict_proba_one", kwargs))
            else:
                proba = model.predict_proba_one(x)
            probas.append(proba)
        if -1 in self._classes and self.sampler.target.binary_model:
            probas = list(map(with_minus_one, probas))
        return probas, self._calibrator.read(probas)

    def real_proba(self, scoring: Scoring) -> dict[Label, float]:
        if len(self._blend.weights) > 1 or self._levels:
            return self._blend.mean(self._steady_forecasts(scoring))
        return self._calibrated(scoring)

    def publish(self, x: Any, scoring: Scoring) -> dict[Label, float]:
        # `real_proba` for a caller who wants a prediction, and is not just about to learn.
        self._lag_meter.note_prediction(x)
        return self.real_proba(scoring)

    def take_rise(self, label: Label) -> float:
        return self._levels.take_rise(label, self._blend.weights) if self._levels else 0.0

    def _steady_forecasts(self, scoring: Scoring) -> list[Proba]:
        forecasts = self._forecasts(scoring)
        return self._levels.steadied(forecasts) if self._levels else forecasts

    def _forecasts(self, scoring: Scoring) -> list[Proba]:
        calibrated = self._calibrated(scoring)
        forecasts: list[Proba] = [calibrated]
        for place in self._unresampled:
            forecasts.append(self._as_forecast(scoring[0][place]) or calibrated)
        return forecasts

    def _as_forecast(self, answer: Proba) -> Proba:
        """Empty if it is not for the real stream, as once events have had weights."""
        return {} if self._calibrator.priors.extra_weights else answer

    def _calibrated(self, scoring: Scoring) -> dict[Label, float]:
        probas, reading = scoring
        if len(self._calibrator.prior) > 1:
            return self._calibrator.predict(reading)
        return self._before_the_second_class(max(probas, key=len))

    def _trust(self, names: Iterable[str]) -> dict[str, float]:
        of_calibrator, *of_models = self._blend.weights
        parts = [of_calibrator * part for part in self._calibrator.influences()]
        for place, weight in zip(self._unresampled, of_models, strict=False):
            parts[place] += weight
        trust = normalised(dict(zip(names, parts, strict=True)))
        return dict(sorted(trust.items(), key=lambda item: -item[1]))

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

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _LOOKED_UP}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._connect()
        if "_blend" not in state:  # of an earlier release, which answered with the calibrator alone
            self._start_forecasts()
            self._blend.weights = [1.0] + [0.0] * (len(self._blend.weights) - 1)


@stored_as("calibrated")
class Calibrated(Calibrating):
    """Gives probabilities for the real stream, whatever mix the model inside trains on.

    It starts from the mix that the model trains on, and learns the rest by online Platt scaling
    (Platt 1999), from events that the model has not yet seen. Its prior is the average over about
    128 rare events, but follows a jump to twice or half the rate at once.
    `predict_one` is the most probable class, which is seldom the rare one;
    `predict_balanced_one` is the most probable under the sampler's desired mix.

    Parameters
    ----------
    model
        One of the samplers, or a pipeline that ends in one. Any other river classifier is
        calibrated too.
    seed
        For the choice of events to score. By default, the sampler's own.

    Attributes
    ----------
    sampler
        The wrapped model's `StreamSampler`, or one that only counts if it has none.

    Examples
    --------
    >>> from river import datasets, linear_model, preprocessing
    >>> from streamsample import RandomUnderSampler
    >>> sampled = RandomUnderSampler(linear_model.LogisticRegression(), seed=1)
    >>> model = Calibrated(preprocessing.StandardScaler() | sampled)
    >>> predicted = actual = 0
    >>> for x, y in datasets.Shuttle().take(10_000):
    ...     predicted += model.predict_proba_one(x).get(1, 0)
    ...     actual += y
    ...     model.learn_one(x, y)
    >>> round(predicted / 10_000, 2), round(actual / 10_000, 2)
    (0.07, 0.07)
    """

    _passes_events_on = True

    def __init__(self, model: Any, seed: int | None = None) -> None:
        check_classifier(model, "model")
        check_not_thresholded(model, "Calibrated")
        if isinstance(final := final_step(model), Calibrating):
            raise ValueError(f"{type(final).__name__} is calibrated already; use it as it is")
        self.model = model
        self._fix(seed=seed)
        self.sampler = sampler_in(model) or StreamSampler(seed=0)
        if self.sampler is not sampler_in(model):  # it only counts, so a typo costs it nothing
            self.sampler.allow_any_spelling()
        if name := binary_name(model):
            self.sampler.serve_binary(name)
        if seed is None:
            seed = self.sampler.options["seed"]
        self._start(LEAST_SCORED, seed)
        if self.sampler.recent:  # the model inside is trained already, or the mix is known
            self._calibrator.priors.start_from(self.sampler, self._trainings)
            self._calibrator.refresh(self.sampler, self._trainings)

    @property
    def _wrapped_model(self) -> Any:
        return self.model

    def _parts(self) -> list[tuple[Any, StreamSampler | None]]:
        return [(self.model, sampler_in(self.model))]

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        for params in RandomUnderSampler._unit_test_params():
            yield {"model": RandomUnderSampler(**params)}


def sampler_in(model: Any) -> StreamSampler | None:
    """The sampler for whose mix the model's probabilities hold."""
    outermost = next((layer for layer in live_layers(model) if isinstance(layer, Wrapper)), None)
    return None if outermost is None or isinstance(outermost, Calibrating) else outermost.sampler
