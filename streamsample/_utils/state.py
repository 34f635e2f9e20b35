"""Lasting names for the classes whose objects end up in a checkpoint."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T", bound=type)

STORED_CLASSES: dict[str, type] = {}


def stored_as(name: str) -> Callable[[T], T]:
    """Give a class the name that checkpoints know it by, wherever it moves or is renamed to.

    The name and the state that the class pickles are part of the checkpoint format.
    """

    def register(cls: T) -> T:
        STORED_CLASSES[name] = cls
        return cls

    return register
