"""What a river model can do, found out without training it."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from itertools import islice
from typing import Any

from river import base

from streamsample.core.labels import Label, is_missing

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
_is_binary: dict[type, bool] = {}  # finding out takes longer than making a wrapper


def check_classifier(model: object, name: str = "classifier") -> None:
    """Refuse what is not a river classifier, or a pipeline that ends in one."""
    if isinstance(model, type) or not hasattr(model, "learn_one"):
        raise TypeError(f"{name} must be a river classifier or pipeline, got {model!r:.80}")
    final = final_step(model)
    if isinstance(final, _NOT_CLASSIFIERS):
        raise TypeError(f"{name} must be a classifier, but {type(final).__name__} is not one")


def final_step(model: Any) -> Any:
    """The last step of a pipeline, or else the model itself."""
    return base.unwrap_estimator(model)


def into_final_step(model: Any, final: Any, x: Any) -> Any:
    """The features that a pipeline gives its last step. It passes on only river's own methods."""
    while model is not final:
        x = model.transform_one(x)
        model = model[-1]
    return x


def layers(model: Any) -> Iterator[Any]:
    """The model and those inside it, outermost first, through pipelines and wrappers."""
    model = final_step(model)
    yield model
    if isinstance(model, base.Wrapper):
        yield from layers(model._wrapped_model)


def has_probabilities(model: Any) -> bool:
    return all(map(_gives_probabilities, layers(model)))


def _gives_probabilities(layer: Any) -> bool:
    # river's adapter has the method even if scikit-learn's estimator, such as a hinge SGD, has not.
    converted = getattr(layer, "estimator", None)
    if hasattr(converted, "partial_fit") and not hasattr(converted, "predict_proba"):
        return False
    method = getattr(type(layer), "predict_proba_one", None)
    return method not in (None, base.Classifier.predict_proba_one)


def check_probabilities(model: Any, user: str) -> None:
    if not has_probabilities(model):
        raise TypeError(f"{user} needs a model with predict_proba_one, which {model} lacks")


def binary_name(model: Any) -> str | None:
    """The name of the model inside, if it knows only False and True."""
    *wrappers, core = layers(model)
    # One-vs-rest makes any model multi-class. Of one that is not river's, nothing is known.
    if any(getattr(layer, "_multiclass", True) for layer in (*wrappers, core)):
        return None
    if type(core) not in _is_binary:
        _is_binary[type(core)] = _answers_false_and_true(core)
    return type(core).__name__ if _is_binary[type(core)] else None


def _answers_false_and_true(model: Any) -> bool:
    """river's flag is not enough, since a model of the user's own has it unset by default."""
    try:
        classes = list(model.clone().predict_proba_one({}))
    except Exception:  # it wants features
        return False
    return len(classes) == 2 and all(isinstance(label, bool) for label in classes)


def relabels(layer: Any) -> bool:
    """One-vs-rest and its kin train their `classifiers` on labels of their own making."""
    return isinstance(layer, base.Wrapper) and hasattr(layer, "classifiers")


def has_an_opinion(model: Any, x: Any, with_probabilities: bool) -> bool:
    """Whether a model answers as only one can that has learned two classes."""
    with suppress(Exception):  # if it cannot answer, it has none
        if with_probabilities:
            return len({p for p in model.predict_proba_one(x).values() if p}) > 1
        return bool(model.predict_one(x) != model.clone().predict_one(x))
    return False


def dry_run(model: Any, events: Sequence[Any], classes: Iterable[Label]) -> None:
    """Train a blank copy, so that a failure half-way through leaves no trace in the model."""
    try:
        blank = model.clone()
    except AttributeError, TypeError:  # a model of the user's own, and no fault of the event
        if len(events) > 1:  # but nothing says that it takes two kinds in one feature
            raise
        return
    labels = list(islice(classes, 10)) or [False, True]
    for x in events:
        for label in labels:
            blank.learn_one(copy(x), label)
        blank.predict_one(copy(x))  # a model that stores events fails only here


def is_bare_tree(model: Any) -> bool:
    """Whether it is made of trees, and gets the features as they come."""
    if final_step(model) is not model:
        return False
    if isinstance(model, base.Wrapper):
        return all(map(is_bare_tree, getattr(model, "_trained_models", [model._wrapped_model])))
    if getattr(model, "_takes_outliers", False):
        return True
    return any(c.__module__.startswith(("river.tree", "river.forest")) for c in type(model).__mro__)


def with_minus_one(proba: Mapping[Label, float]) -> dict[Label, float]:
    """A binary model's answer, for a stream whose labels are -1 and 1. It may be so already."""
    return {-1: 1.0 - proba[1], 1: proba[1]} if 1 in proba else dict(proba)


def is_missing_value(value: Any) -> bool:
    return not hasattr(value, "__len__") and is_missing(value)


def without_missing(x: Any) -> Any:
    """One NaN would spoil a river model for good, so a missing value is left out."""
    if not isinstance(x, dict):
        return x
    return {
        name: value
        for name, value in x.items()
        if (value == value if type(value) is float else not is_missing_value(value))
    }


def are_equal(x: Any, other: Any) -> bool:
    try:
        return (x == other) is True
    except TypeError, ValueError, RuntimeError:  # arrays and NA have no truth value
        return False


def own_copy(x: Any) -> Any:
    """Features for one use, so that a model which changes them spoils no later one."""
    return x.copy() if type(x) is dict else copy(x)


def accepted(model: Any, method: str, keywords: dict[str, Any]) -> dict[str, Any]:
    """The keywords that the model's method takes.

    A pipeline hands every keyword to a wrapper, but would spare the bare model the others.
    """
    if not keywords:
        return keywords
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
