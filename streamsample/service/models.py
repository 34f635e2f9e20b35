"""What the service needs to know about a user's model, and how a restart changes its target."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from itertools import islice, takewhile
from typing import Any

from river import base

from streamsample.core.labels import Label
from streamsample.core.sampler import StreamSampler
from streamsample.online.goals import GOALS
from streamsample.online.models import has_probabilities, layers
from streamsample.online.wrapper import TARGETS, Wrapper

log = logging.getLogger(__package__)

_MAY_CHANGE = "|".join([*TARGETS, *GOALS, "positive"])
_TARGET_OR_ADDRESS = re.compile(rf"^ *({_MAY_CHANGE})=.*$| at 0x\w+", re.MULTILINE)


def find_sampler(model: Any) -> StreamSampler | None:
    """The outermost sampler that sees the stream's own labels."""
    outer = takewhile(lambda layer: not _relabels(layer), layers(model))
    samplers = (getattr(layer, "sampler", None) for layer in outer)
    return next((s for s in samplers if isinstance(s, StreamSampler)), None)


def _relabels(layer: Any) -> bool:
    """One-vs-rest and its kin train their `classifiers` on labels of their own making."""
    return isinstance(layer, base.Wrapper) and hasattr(layer, "classifiers")


def has_an_opinion(model: Any, x: Any) -> bool:
    """Whether a model answers as only one can that has learned two classes."""
    with suppress(Exception):  # if it cannot answer, it has none
        if has_probabilities(model):
            return len({p for p in model.predict_proba_one(x).values() if p}) > 1
        return bool(model.predict_one(x) != model.clone().predict_one(x))
    return False


def dry_run(model: Any, events: Sequence[Any], classes: Iterable[Label]) -> None:
    """Train a blank copy, so that a failure half-way through leaves no trace in the model."""
    try:
        blank = model.clone()
    except (AttributeError, TypeError):  # a model of the user's own, and no fault of the event
        if len(events) > 1:  # but nothing says that it takes two kinds in one feature
            raise
        return
    labels = list(islice(classes, 10)) or [False, True]
    for x in events:
        for label in labels:
            blank.learn_one(copy(x), label)
        blank.predict_one(copy(x))  # a model that stores events fails only here


def describe(model: Any) -> str:
    """The model's structure and parameters, but for those that a restart may change."""
    return _TARGET_OR_ADDRESS.sub("", repr(model))


def are_built_alike(model: Any, other: Any) -> bool:
    return list(map(type, layers(model))) == list(map(type, layers(other)))


def retarget(model: Any, given: Any) -> None:
    """Let a trained model aim for the mix of `given`, which is built in the same way."""
    for layer, pattern in zip(layers(model), layers(given), strict=True):
        if isinstance(layer, Wrapper):
            target = {name: getattr(pattern, name) for name in layer._mutable_attributes}
            if any(getattr(layer, name) != value for name, value in target.items()):
                layer.mutate(target)
                log.info("%s now aims for %s", type(layer).__name__, target)
        for clone in _clones(layer):
            retarget(clone, pattern._wrapped_model)


def _clones(layer: Any) -> Iterator[Any]:
    """The copies that learn in the place of a wrapper's model."""
    if _relabels(layer):
        yield from layer.classifiers.values()
    elif isinstance(layer, base.Wrapper):
        yield from getattr(layer, "models", ())
