"""Gets a decision and calibrated probabilities out of any river classifier."""

from collections.abc import Callable
from functools import partial
from typing import Any

from streamsample.core.labels import Label
from streamsample.online.calibrated import Calibrated, Calibrating
from streamsample.online.models import final_step, has_probabilities, into_final_step
from streamsample.online.refitted import Refitted
from streamsample.online.thresholded import Thresholded
from streamsample.online.wrapper import check_not_thresholded

Prediction = tuple[Label, dict[Label, float]]


def calibrated(model: Any) -> Any:
    """The model inside `Calibrated`, unless it calibrates itself or has no probabilities."""
    if calibrates(model):
        return model
    check_not_thresholded(model, type(final_step(model)).__name__)
    return Calibrated(model, seed=0) if has_probabilities(model) else model


def calibrates(model: Any) -> bool:
    return isinstance(final_step(model), Calibrating | Refitted | Thresholded)


def predictor(model: Any) -> Callable[[Any], Prediction]:
    """A function for the decision and the probabilities of a model from `calibrated`."""
    if not calibrates(model):
        return partial(_predict_plainly, model, has_probabilities(model))
    final = final_step(model)
    predict = final.predict_both_one
    return predict if final is model else lambda x: predict(into_final_step(model, final, x))


def _predict_plainly(model: Any, with_probabilities: bool, x: Any) -> Prediction:
    return model.predict_one(x), model.predict_proba_one(x) if with_probabilities else {}
