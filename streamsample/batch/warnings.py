"""Telling the user that a method had to depart from its published form."""

from streamsample._utils import warnings


class ResamplingWarning(UserWarning):
    """A method could not work as published on this data, and says what it did instead."""


def warn(message: str) -> None:
    warnings.warn(message, ResamplingWarning)
