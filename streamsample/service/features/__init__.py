"""Keeps values that would harm a model away from it. Start reading at `checks`."""
