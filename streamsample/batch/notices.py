"""Telling the user that a method had to depart from its published form."""

import inspect
import warnings
from itertools import takewhile
from traceback import walk_stack


class ResamplingWarning(UserWarning):
    """A method could not work as published on this data, and says what it did instead."""


def warn(message: str) -> None:
    """Tell the user what a method did instead, at the line of theirs that called it."""
    names = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(inspect.currentframe()))
    ours = sum(1 for _ in takewhile(lambda name: name.startswith("streamsample."), names))
    warnings.warn(message, ResamplingWarning, stacklevel=ours + 1)
