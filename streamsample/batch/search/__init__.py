"""Choosing the method and the multiplier by cross-validation."""

from streamsample.batch.search.classifier import ResamplingSearchCV

__all__ = ["ResamplingSearchCV"]
