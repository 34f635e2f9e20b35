"""Resampling for imbalanced streams and tables."""

from streamsample._migrations.names import add_old_paths
from streamsample.core.rates import acceptance_rates
from streamsample.core.reservoir import Reservoir
from streamsample.core.sampler import StreamSampler
from streamsample.core.warnings import MixWarning, ShortfallWarning
from streamsample.online.auto import AutoSampler
from streamsample.online.bagging import ResampledBagging
from streamsample.online.calibrated import Calibrated
from streamsample.online.fit import Fit
from streamsample.online.focused import FocusedUnderSampler
from streamsample.online.random import RandomOverSampler, RandomSampler, RandomUnderSampler
from streamsample.online.refitted import Refitted
from streamsample.online.replay import ReplayOverSampler
from streamsample.online.smote import SMOTE
from streamsample.online.stacked import Stacked
from streamsample.online.thresholded import Thresholded

add_old_paths()

__all__ = [
    "SMOTE",
    "AutoSampler",
    "Calibrated",
    "Fit",
    "FocusedUnderSampler",
    "MixWarning",
    "RandomOverSampler",
    "RandomSampler",
    "RandomUnderSampler",
    "Refitted",
    "ReplayOverSampler",
    "ResampledBagging",
    "Reservoir",
    "ShortfallWarning",
    "Stacked",
    "StreamSampler",
    "Thresholded",
    "acceptance_rates",
]
