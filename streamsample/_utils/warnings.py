"""Warnings that point at the user's own line."""

import inspect
import warnings
from itertools import takewhile
from traceback import walk_stack


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the nearest caller outside this package."""
    frames = walk_stack(inspect.currentframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    ours = list(takewhile(lambda module: module.startswith("streamsample."), modules))
    warnings.warn(message, category, stacklevel=len(ours) + 1)
