"""True probabilities from resampled models: feeding a `Calibrator`, and answering from it."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

from river import base

from streamsample._utils.state import stored_as
from streamsample.core.labels import Label
from streamsample.core.sampler import StreamSampler
from streamsample.online.calibrator import Calibrator, Reading, importance_weight, normalised
from streamsample.online.focused import FocusedUnderSampler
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

Scoring = tuple[list[Proba], Reading]
"""The models' answers for an event, and the calibrator's reading of them."""

_PASS_PREDICTIONS_ON = (RandomWrapper, ReplayOverSampler, FocusedUnderSampler)
_LOOKED_UP = {
    "_first_learners",
    "_last_learner",
    "_predictors",
    "_focused",
    "_trainings",
    "_classes",
    "_counts_itself",
    "_own_samplers",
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
        steps = enumerate(map(final_step, models))
        self._focused = {i: step for i, step in steps if isinstance(step, FocusedUnderSampler)}
        self.last_scoring = LastScoring()
        self._trainings = [sampler for _, sampler in parts]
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
        if self._counts_itself:
            self.sampler.observe(y)
        if kwargs or self._focused:
            self._teach_with_keywords(x, y, scoring, kwargs)
        else:
            for model in self._first_learners:
                model.learn_one(own_copy(x), y)
            self._last_learner.learn_one(x, y)

        if rate != 1.0 or kwargs:
            calibrator.priors.add_weight(y, weight)
        if scoring:
            calibrator.learn(scoring[1], y, weight / chance)
            if calibrator.n_scored >= calibrator.refresh_at:
                calibrator.refresh(self.sampler, self._trainings)

    def _teach_with_keywords(
        self, x: Any, y: Label, scoring: Scoring | None, kwargs: dict[str, Any]
    ) -> None:
        for place, model in enumerate((*self._first_learners, self._last_learner)):
            keywords = kwargs
            if scoring and place in self._focused:
                keywords = {**kwargs, "scoring": scoring[0][place]}
            model.learn_one(own_copy(x), y, **accepted(model, "learn_one", keywords))

    def predict_proba_one(self, x: Any, **kwargs: Any) -> dict[Label, float]:
        """The probability of each class in the real stream."""
        return self._predict(x, kwargs)

    def predict_balanced_one(self, x: Any, **kwargs: Any) -> Label:
        """The likeliest class once the probabilities are moved to the desired mix."""
        return self.predict_both_one(x, **kwargs)[0]

    def predict_both_one(self, x: Any, **kwargs: Any) -> tuple[Label, dict[Label, float]]:
        """The balanced decision and the real-stream probabilities, from one scoring."""
        real = self._predict(x, kwargs)
        factors = self._calibrator.factors_to(self.sampler.target)
        decision, most = None, 0.0
        for label, p in real.items():
            if (balanced := p * factors.get(label, 1.0)) > most or decision is None:
                decision, most = label, balanced
        return decision, real

    def _predict(self, x: Any, kwargs: dict[str, Any]) -> dict[Label, float]:
        scoring = self.ask(x, kwargs)
        if not kwargs:
            self.last_scoring.keep(x, scoring)
        return self.publish(x, scoring)

    # These three ask the models, and use their answers. They are for `Thresholded`, not for users.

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
        probas, reading = scoring
        if len(self._calibrator.prior) > 1:
            return self._calibrator.predict(reading)
        return self._before_the_second_class(max(probas, key=len))

    def publish(self, x: Any, scoring: Scoring) -> dict[Label, float]:
        # `real_proba` for a caller who wants a prediction, and is not just about to learn.
        return self.real_proba(scoring)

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


def ranked(names: Iterable[str], parts: Iterable[float]) -> dict[str, float]:
    trust = normalised(dict(zip(names, parts, strict=True)))
    return dict(sorted(trust.items(), key=lambda item: -item[1]))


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
        self._calibrator = Calibrator(1, LEAST_SCORED, seed)
        self._connect()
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
