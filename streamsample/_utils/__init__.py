"""Helpers that know nothing of resampling."""
