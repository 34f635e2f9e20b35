"""Resampling for imbalanced streams and tables."""
