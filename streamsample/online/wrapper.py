"""What the classifiers that wrap one model and one sampler have in common."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from river import base

from streamsample.core.labels import Label
from streamsample.core.sampler import StreamSampler
from streamsample.online.models import accepted, check_classifier, if_model_has


class Target:
    """A parameter that reaches the sampler when it is set, which is all that `mutate` does."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, wrapper: Any, owner: type | None = None) -> Any:
        return self if wrapper is None else wrapper._target.get(self.name)

    def __set__(self, wrapper: Any, value: Any) -> None:
        target = dict(wrapper._target)
        if value is not None and self.name != "sampling_rate":
            # The new target replaces the old, in whichever of the two ways that was given.
            target.update(dict.fromkeys(target.keys() - {"sampling_rate"}))
        target[self.name] = value
        wrapper.sampler.retarget(**target)
        wrapper._target = target


class Wrapper(base.Wrapper, base.Classifier):
    """A river classifier around another, which river can check, clone and mutate."""

    classifier: Any

    @property
    def _wrapped_model(self) -> Any:
        return self.classifier

    def mutate(self, new_attrs: dict[str, Any]) -> None:
        # river's own way into a nested model does not know that pipelines differ.
        nested = {k: v for k, v in new_attrs.items() if isinstance(getattr(self, k, 0), base.Base)}
        super().mutate({k: v for k, v in new_attrs.items() if k not in nested})
        for name, attrs in nested.items():
            getattr(self, name).mutate(attrs)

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
        self._target = {"desired_dist": desired_dist, "multiplier": multiplier}
        if "sampling_rate" in options:
            self._target["sampling_rate"] = options.pop("sampling_rate")
        self.sampler = sampler(**self._target, **options)  # type: ignore[arg-type]
        for name, value in options.items():  # river reads the arguments back by name
            setattr(self, name, value)

    @property
    def _mutable_attributes(self) -> set[str]:
        return set(self._target)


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
