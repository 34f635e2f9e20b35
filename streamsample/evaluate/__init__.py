"""Comparing ways to resample."""

from streamsample.evaluate.profiles import Profiles, dolan_more

__all__ = ["Profiles", "dolan_more"]
