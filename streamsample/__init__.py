"""Resampling for imbalanced streams and tables."""

from streamsample.core.rates import acceptance_rates
from streamsample.core.sampler import ShortfallWarning, StreamSampler
from streamsample.online.random import RandomOverSampler, RandomSampler, RandomUnderSampler

__all__ = [
    "RandomOverSampler",
    "RandomSampler",
    "RandomUnderSampler",
    "ShortfallWarning",
    "StreamSampler",
    "acceptance_rates",
]
