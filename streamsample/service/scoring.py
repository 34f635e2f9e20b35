"""Gets a balanced decision and calibrated probabilities out of any river classifier."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from streamsample.core.labels import Label
from streamsample.online.calibrated import Calibrated
from streamsample.online.calibrating import Calibrating
from streamsample.online.models import final_step, layers
from streamsample.service.models import has_probabilities

Prediction = tuple[Label, dict[Label, float]]


def calibrated(model: Any) -> Any:
    """The model inside `Calibrated`, unless it calibrates itself or has no probabilities."""
    if any(isinstance(m, Calibrating) for m in layers(model)) or not has_probabilities(model):
        return model
    return Calibrated(model, seed=0)


def calibrates(model: Any) -> bool:
    return isinstance(final_step(model), Calibrating)


def predictor(model: Any) -> Callable[[Any], Prediction]:
    """A function for the decision and the probabilities of a model from `calibrated`."""
    if isinstance(model, Calibrating):
        return model.predict_both_one
    if calibrates(model):  # a pipeline passes on only the methods that river knows
        last_step = predictor(model[-1])
        return lambda x: last_step(model.transform_one(x))
    return partial(_predict_plainly, model, has_probabilities(model))


def _predict_plainly(model: Any, with_probabilities: bool, x: Any) -> Prediction:
    return model.predict_one(x), model.predict_proba_one(x) if with_probabilities else {}
