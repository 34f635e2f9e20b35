"""Comparing ways to resample."""

from streamsample.evaluate.comparison import Comparison
from streamsample.evaluate.prequential import compare
from streamsample.evaluate.profiles import Profiles, dolan_more

__all__ = ["Comparison", "Profiles", "compare", "dolan_more"]
