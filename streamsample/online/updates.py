"""How often the model inside a wrapper has been trained on each class."""

from __future__ import annotations

from collections import Counter
from typing import Any

from streamsample.core.labels import Label
from streamsample.online.auto import AutoSampler
from streamsample.online.bagging import ResampledBagging
from streamsample.online.calibrated import Calibrated
from streamsample.online.thresholded import Thresholded
from streamsample.online.wrapper import Wrapper, live_layers


def trainer_in(model: Any) -> Any:
    """The outermost layer that does not pass each event on as it is."""
    passive = (Calibrated, Thresholded)
    return next(layer for layer in live_layers(model) if not isinstance(layer, passive))


def updates_by(wrapper: Wrapper) -> Counter[Label]:
    """Summed over its models, if it has several."""
    if isinstance(wrapper, AutoSampler):
        _, *resampled = wrapper.candidates.values()
        return sum(map(updates_by, resampled), wrapper.sampler.seen)
    members = len(wrapper) if isinstance(wrapper, ResampledBagging) else 1
    return Counter({label: members * uses for label, uses in wrapper.sampler.kept.items()})
