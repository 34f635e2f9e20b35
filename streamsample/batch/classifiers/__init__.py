"""scikit-learn classifiers that resample their own training rows."""

from streamsample.batch.classifiers.bagging import ResampledBagging
from streamsample.batch.classifiers.boosting import ResampledBoosting
from streamsample.batch.classifiers.resampled import Resampled

__all__ = ["Resampled", "ResampledBagging", "ResampledBoosting"]
