"""What our classifiers have in common: a model, a sampler, and river's way with parameters."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from typing import Any

from river import base

from streamsample._migrations.wrappers import upgraded_wrapper
from streamsample._utils.state import stored_as
from streamsample.core.labels import Label
from streamsample.core.sampler import StreamSampler
from streamsample.online.models import (
    accepted,
    are_equal,
    binary_name,
    check_classifier,
    final_step,
    layers,
    relabels,
)

TARGETS = frozenset({"desired_dist", "multiplier", "sampling_rate"})


@stored_as("last_scoring")
class LastScoring:
    """A model's latest answer, until the model learns.

    Taking it gives what scoring again would, so it saves time and changes no result.
    """

    __slots__ = ("_scored",)

    def __init__(self) -> None:
        self._scored: tuple[Any, Any] | None = None  # one value, so that threads cannot mix two

    def __getstate__(self) -> tuple[None, dict[str, None]]:
        return None, {"_scored": None}  # a copy or a pickle starts empty

    def keep(self, x: Any, answer: Any) -> None:
        if type(x) is dict:  # its caller may change it
            self._scored = (x.copy(), answer)
        else:
            self._scored = (x, answer) if type(x) is str else None

    def take(self, x: Any) -> Any:
        """The answer, if it was for `x`, or else None. Call it for every event that is learned."""
        scored = self._scored
        if scored is None:
            return None
        self._scored = None
        return scored[1] if are_equal(scored[0], x) else None


class SamplerOption:
    """A parameter that lives in the wrapper's sampler. `Wrapper.__setattr__` guards it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, wrapper: Any, owner: type | None = None) -> Any:
        return self if wrapper is None else wrapper.sampler.options[self.name]


class if_model_has:
    """Makes a wrapper's batch method exist only if the wrapped model has one of that name."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self.method = method

    def __get__(self, wrapper: Any, owner: Any) -> Callable[..., Any]:
        name = self.method.__name__
        answers_itself = owner.predict_proba_one is not Wrapper.predict_proba_one
        if answers_itself and name.startswith("predict"):  # the model's answers are not its own
            raise AttributeError(f"{owner.__name__} has no {name}")
        if wrapper is not None:
            model = final_step(wrapper._wrapped_model)
            if not hasattr(model, name):
                raise AttributeError(f"the wrapped {type(model).__name__} has no {name}")
        return self.method.__get__(wrapper, owner)


class Wrapper(base.Wrapper, base.Classifier):
    """A river classifier that changes what `classifier` is trained on. Add `learn_one`.

    Predictions are the model's own, unless a subclass overrides `predict_proba_one`.
    """

    desired_dist: Any = SamplerOption()
    multiplier: Any = SamplerOption()
    sampling_rate: Any = SamplerOption()
    method: Any = SamplerOption()
    seed: Any = SamplerOption()
    actual_dist: Any = SamplerOption()
    memory: Any = SamplerOption()
    feedback: Any = SamplerOption()
    max_repeats: Any = SamplerOption()

    _fixed: frozenset[str] = frozenset()
    """The wrapper's own parameters that are set once."""

    _decides = False
    """Whether `predict_one` follows a goal, which no wrapper around it would keep."""

    _passes_events_on = False
    """Whether the wrapped model learns each event as it is."""

    def __init__(self, classifier: Any, sampler: StreamSampler) -> None:
        check_classifier(classifier)
        check_not_thresholded(classifier, type(self).__name__)
        if name := binary_name(classifier):
            sampler.serve_binary(name)
        self.classifier = classifier
        self.sampler = sampler

    def predict_proba_one(self, x: Any, **kwargs: Any) -> dict[Label, float]:
        """The model's probabilities, which hold for the desired mix; see `Calibrated`."""
        if kwargs:
            kwargs = accepted(self.classifier, "predict_proba_one", kwargs)
            return self.classifier.predict_proba_one(x, **kwargs)
        return self.classifier.predict_proba_one(x)

    def predict_one(self, x: Any, **kwargs: Any) -> Label:
        """The model's decision."""
        return self.classifier.predict_one(x, **accepted(self.classifier, "predict_one", kwargs))

    @if_model_has
    def predict_proba_many(self, X: Any, **kwargs: Any) -> Any:
        """`predict_proba_one` for a data frame, if the model has this method."""
        kwargs = accepted(self.classifier, "predict_proba_many", kwargs)
        return self.classifier.predict_proba_many(X, **kwargs)

    @if_model_has
    def predict_many(self, X: Any, **kwargs: Any) -> Any:
        """`predict_one` for a data frame, if the model has this method."""
        return self.classifier.predict_many(X, **accepted(self.classifier, "predict_many", kwargs))

    def _fix(self, **parameters: Any) -> None:
        """Store those in `_fixed`."""
        for name, value in parameters.items():
            super().__setattr__(name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        """Only the target can change. Any other change would reach clones, but not the model."""
        is_parameter = name in self._fixed or isinstance(vars(Wrapper).get(name), SamplerOption)
        if not is_parameter:
            super().__setattr__(name, value)
        elif not hasattr(self, "sampler") or getattr(self, name) == value:
            return  # a subclass is storing its arguments, as river's classes do
        elif name in self._mutable_attributes:
            self._retarget({name: value})
        else:
            raise AttributeError(
                f"{type(self).__name__}.{name} cannot be changed; "
                f"clone({{{name!r}: ...}}) makes an untrained model with another"
            )

    def mutate(self, new_attrs: dict[str, Any]) -> None:
        inner = {k: v for k, v in new_attrs.items() if vars(self).get(k) is self._wrapped_model}
        target = {k: v for k, v in new_attrs.items() if k in self._mutable_attributes}
        super().mutate({k: v for k, v in new_attrs.items() if k not in inner | target})
        for attrs in inner.values():
            self._wrapped_model.clone().mutate(attrs)  # so that a refusal changes nothing
        if target:
            self._retarget(target)
        # river's own way into a nested model knows neither pipelines nor clones.
        models = {id(model): model for model in [self._wrapped_model, *self._trained_models]}
        for attrs in inner.values():
            for model in models.values():
                model.mutate(attrs)

    def _retarget(self, changes: dict[str, Any]) -> None:
        target = {name: self.sampler.options[name] for name in TARGETS}
        if changes.get("desired_dist") is not None or changes.get("multiplier") is not None:
            target.update(desired_dist=None, multiplier=None)  # the new mix replaces the old
        self.sampler.retarget(**(target | changes))

    @property
    def _wrapped_model(self) -> Any:
        return self.classifier

    @property
    def _trained_models(self) -> list[Any]:
        """The wrapped model, or the copies of it that learn in its place."""
        return [self._wrapped_model]

    def _updates(self) -> Counter[Label]:
        """How often `_trained_models` have learned each class, all together."""
        members = len(self._trained_models)
        return Counter({label: members * uses for label, uses in self.sampler.kept.items()})

    @property
    def _mutable_attributes(self) -> set[str]:
        return set(_targets_of(type(self)))

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from river import linear_model

        yield {"classifier": linear_model.LogisticRegression(), "seed": 42}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(upgraded_wrapper(state))


@functools.cache
def _targets_of(wrapper: type) -> frozenset[str]:
    return TARGETS.intersection(inspect.signature(wrapper).parameters)


def check_not_thresholded(model: Any, wrapper: str) -> None:
    if any(isinstance(layer, Wrapper) and layer._decides for layer in layers(model)):
        raise ValueError(f"Thresholded's goal would be lost; put it outside {wrapper}")


def live_layers(model: Any) -> Iterator[Any]:
    """`layers` down to the first whose wrapped model may be only a pattern for copies."""
    for layer in layers(model):
        yield layer
        if not isinstance(layer, Wrapper) or layer._trained_models[0] is not layer._wrapped_model:
            return


def learners_in(model: Any) -> Iterator[Any]:
    """The innermost models that learn, through pipelines and our wrappers."""
    model = final_step(model)
    if isinstance(model, Wrapper):
        for inner in model._trained_models:
            yield from learners_in(inner)
    else:
        yield model


def check_distinct(models: Iterable[Any]) -> None:
    learners = [learner for model in models for learner in learners_in(model)]
    if len(set(map(id, learners))) < len(learners):
        raise ValueError("one model is given twice, perhaps inside another; give a clone of it")


def find_sampler(model: Any) -> StreamSampler | None:
    """The outermost sampler that sees the stream's own labels."""
    outer = takewhile(lambda layer: not relabels(layer), layers(model))
    samplers = (getattr(layer, "sampler", None) for layer in outer)
    return next((s for s in samplers if isinstance(s, StreamSampler)), None)


def trainer_in(model: Any) -> Any:
    """The outermost layer that does not pass each event on as it is."""
    return next(
        layer
        for layer in live_layers(model)
        if not (isinstance(layer, Wrapper) and layer._passes_events_on)
    )


def updates_by(trainer: Any) -> Counter[Label] | None:
    """How often it has trained on each class, if it is one of ours and so can tell."""
    return trainer._updates() if hasattr(trainer, "_updates") else None
