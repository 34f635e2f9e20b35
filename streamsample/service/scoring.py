"""Gets a balanced decision and calibrated probabilities out of any river classifier."""

from __future__ import annotations

from typing import Any

from river import base

from streamsample.core.labels import Label
from streamsample.core.sampler import StreamSampler
from streamsample.online.calibrated import Calibrated
from streamsample.online.calibrating import Calibrating
from streamsample.online.models import final_step, layers
from streamsample.service.features import Features


def calibrated(model: Any) -> Any:
    """The model inside `Calibrated`, unless it calibrates itself or has no probabilities."""
    if any(isinstance(m, Calibrating) for m in layers(model)) or not _has_probabilities(model):
        return model
    return Calibrated(model, seed=0)


def calibrates(model: Any) -> bool:
    return isinstance(final_step(model), Calibrating)


def predict_both(model: Any, x: Features) -> tuple[Label, dict[Label, float]]:
    """The decision and the probabilities of a model from `calibrated`."""
    if isinstance(model, Calibrating):
        return model.predict_both_one(x)
    if calibrates(model):  # a pipeline passes on only the methods that river knows
        return predict_both(model[-1], model.transform_one(x))
    return model.predict_one(x), model.predict_proba_one(x) if _has_probabilities(model) else {}


def find_sampler(model: Any) -> StreamSampler | None:
    samplers = (getattr(layer, "sampler", None) for layer in layers(model))
    return next((s for s in samplers if isinstance(s, StreamSampler)), None)


def is_binary(model: Any) -> bool:
    """Whether the model knows only False and True, and would misread any other label."""
    *wrappers, core = layers(model)
    try:
        if any(layer._multiclass for layer in (*wrappers, core)):  # one-vs-rest makes it so
            return False
        return core.clone().predict_proba_one({}).keys() == {False, True}
    except Exception:  # it wants features, or is not river's: nothing is known about it
        return False


def _has_probabilities(model: Any) -> bool:
    methods = {getattr(type(layer), "predict_proba_one", None) for layer in layers(model)}
    return methods.isdisjoint((None, base.Classifier.predict_proba_one))
