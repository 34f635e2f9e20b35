"""What the classifiers that wrap one model and one sampler have in common."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

from river import base

from streamsample.core.labels import Label
from streamsample.core.sampler import StreamSampler
from streamsample.online.models import accepted, check_classifier, if_model_has, layers


class Target:
    """A parameter that reaches the sampler when it is set, which is all that `mutate` does."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, wrapper: Any, owner: type | None = None) -> Any:
        return self if wrapper is None else wrapper._target.get(self.name)

    def __set__(self, wrapper: Any, value: Any) -> None:
        wrapper._retarget({self.name: value})


class Wrapper(base.Wrapper, base.Classifier):
    """A river classifier around another, which river can check, clone and mutate."""

    classifier: Any
    sampler: StreamSampler
    _target: Mapping[str, Any] = MappingProxyType({})  # the values of its `Target` parameters

    @property
    def _wrapped_model(self) -> Any:
        return self.classifier

    @property
    def _trained_models(self) -> list[Any]:
        """The wrapped model, or the clones of it that learn in its place."""
        return [self._wrapped_model]

    @property
    def _mutable_attributes(self) -> set[str]:
        return set(self._target)

    def mutate(self, new_attrs: dict[str, Any]) -> None:
        inner = {k: v for k, v in new_attrs.items() if getattr(self, k, 0) is self._wrapped_model}
        target = {k: v for k, v in new_attrs.items() if k in self._target}
        super().mutate({k: v for k, v in new_attrs.items() if k not in inner | target})
        if target:
            self._retarget(target)
        # river's own way into a nested model knows neither pipelines nor clones.
        for attrs in inner.values():
            for model in {id(m): m for m in [self._wrapped_model, *self._trained_models]}.values():
                model.mutate(attrs)

    def _retarget(self, changes: dict[str, Any]) -> None:
        target, ways = dict(self._target), {"desired_dist", "multiplier"} & self._target.keys()
        if any(changes.get(way) is not None for way in ways):
            target.update(dict.fromkeys(ways))  # the new mix replaces the old, however it was given
        target.update(changes)
        self.sampler.retarget(**target)
        self._target = target

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from river import linear_model

        yield {"classifier": linear_model.LogisticRegression(), "seed": 42}


class SamplerWrapper(Wrapper):
    """A wrapper with a `sampler`, whose target can be mutated."""

    desired_dist = Target()
    multiplier = Target()

    def __init__(
        self,
        classifier: Any,
        sampler: type[StreamSampler],
        desired_dist: Mapping[Label, float] | None,
        multiplier: float | None,
        **options: Any,
    ) -> None:
        check_classifier(classifier)
        self.classifier = classifier
        target: dict[str, Any] = {"desired_dist": desired_dist, "multiplier": multiplier}
        if "sampling_rate" in options:
            target["sampling_rate"] = options.pop("sampling_rate")
        self._target, self.sampler = target, sampler(**target, **options)
        for name, value in options.items():  # river reads the arguments back by name
            setattr(self, name, value)


class TrainingWrapper(SamplerWrapper):
    """Changes what `classifier` is trained on, and leaves its predictions as they are."""

    def predict_proba_one(self, x: Any, **kwargs: Any) -> dict[Label, float]:
        """The model's probabilities, which hold for the desired mix; see `Calibrated`."""
        if kwargs:
            kwargs = accepted(self.classifier, "predict_proba_one", kwargs)
            return self.classifier.predict_proba_one(x, **kwargs)
        return self.classifier.predict_proba_one(x)

    def predict_one(self, x: Any, **kwargs: Any) -> Label:
        """The model's decision."""
        if kwargs:
            kwargs = accepted(self.classifier, "predict_one", kwargs)
            return self.classifier.predict_one(x, **kwargs)
        return self.classifier.predict_one(x)

    @if_model_has
    def predict_proba_many(self, X: Any, **kwargs: Any) -> Any:
        """`predict_proba_one` for a data frame, if the model has this method."""
        kwargs = accepted(self.classifier, "predict_proba_many", kwargs)
        return self.classifier.predict_proba_many(X, **kwargs)

    @if_model_has
    def predict_many(self, X: Any, **kwargs: Any) -> Any:
        """`predict_one` for a data frame, if the model has this method."""
        return self.classifier.predict_many(X, **accepted(self.classifier, "predict_many", kwargs))


def live_layers(model: Any) -> Iterator[Any]:
    """`layers` down to the first whose wrapped model may be only a pattern for clones."""
    for layer in layers(model):
        yield layer
        if not isinstance(layer, Wrapper) or layer._trained_models[0] is not layer._wrapped_model:
            return
