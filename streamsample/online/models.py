"""What a river model can do, found out without training it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from river import base

# Their `learn_one` takes any keyword, but uses a weight of its own.
_IGNORE_WEIGHTS = {"ARFClassifier", "SRPClassifier"}
_NOT_CLASSIFIERS = (
    base.AnomalyDetector,
    base.AnomalyFilter,
    base.Clusterer,
    base.Regressor,
    base.SupervisedAnomalyDetector,
    base.Transformer,
)


def check_classifier(model: object, name: str = "classifier") -> None:
    """Refuse what is not a river classifier, or a pipeline that ends in one."""
    if isinstance(model, type) or not hasattr(model, "learn_one"):
        raise TypeError(f"{name} must be a river classifier or pipeline, got {model!r:.80}")
    if isinstance(final := final_step(model), _NOT_CLASSIFIERS):
        raise TypeError(f"{name} must be a classifier, but {type(final).__name__} is not one")


def final_step(model: Any) -> Any:
    """The last step of a pipeline, or else the model itself."""
    return base.unwrap_estimator(model)


def layers(model: Any) -> Iterator[Any]:
    """The model and those inside it, outermost first, through pipelines and wrappers."""
    yield (model := final_step(model))
    if isinstance(model, base.Wrapper):
        yield from layers(model._wrapped_model)


def fresh_copies(model: Any, count: int) -> list[Any]:
    """Untrained clones of a model."""
    return [model.clone() for _ in range(count)]


def accepted(model: Any, method: str, keywords: dict[str, Any]) -> dict[str, Any]:
    """The keywords that the model's method takes.

    A pipeline hands every keyword to a wrapper, but would spare the bare model the others.
    """
    names = _keyword_names(getattr(type(model), method))
    return keywords if names is None else {k: v for k, v in keywords.items() if k in names}


def check_uses_weight(model: Any, method: str) -> None:
    """Refuse a model that is known to refuse or ignore the keyword ``w``."""
    for layer in layers(model):
        ignores = any(cls.__name__ in _IGNORE_WEIGHTS for cls in type(layer).__mro__)
        if ignores or not accepted(layer, method, {"w": 1}):
            raise ValueError(
                f"weighted=True needs a model that learns from w, which {type(layer).__name__}."
                f"{method} does not; leave it off to repeat events instead"
            )


@functools.cache
def _keyword_names(method: Callable[..., Any]) -> frozenset[str] | None:
    parameters = inspect.signature(method).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return None if takes_any else frozenset(parameters)


class if_model_has:
    """Makes a wrapper's method exist only when the wrapped model has one of that name."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self.method = method

    def __get__(self, wrapper: Any, owner: type | None = None) -> Callable[..., Any]:
        name = self.method.__name__
        if wrapper is not None and not hasattr(model := final_step(wrapper._wrapped_model), name):
            raise AttributeError(f"the wrapped {type(model).__name__} has no {name}")
        return self.method.__get__(wrapper, owner)
