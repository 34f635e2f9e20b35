"""Exact k-NN and interpolation, for SMOTE on streams and on tables."""
