"""Keeps values that would break a model away from it. Start reading at `checks`."""
