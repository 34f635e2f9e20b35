"""Resampling for tables, with imbalanced-learn's ``fit_resample`` interface."""

from streamsample.batch.random import RandomOverSampler, RandomUnderSampler
from streamsample.batch.smote import SMOTE, ResamplingWarning

__all__ = [
    "SMOTE",
    "RandomOverSampler",
    "RandomUnderSampler",
    "ResamplingWarning",
]
