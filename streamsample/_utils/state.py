"""Lasting names, by which pickles and checkpoints know our classes wherever those move."""

import copyreg
from collections.abc import Callable
from importlib import import_module
from typing import Any

STORED_CLASSES: dict[str, type] = {}


def stored_as[T: type](name: str) -> Callable[[T], T]:
    """Give a class its lasting name. That, and the state that it pickles, are a stored format."""

    def reduce(value: Any) -> tuple[Any, ...]:
        _, (_, *arguments), *state = value.__reduce_ex__(2)
        return new, (name, *arguments), *state

    def register(cls: T) -> T:
        STORED_CLASSES[name] = cls
        copyreg.pickle(cls, reduce)
        return cls

    return register


def new(name: str, *arguments: Any) -> Any:
    """An empty object, for its pickle to fill. Pickles name this function, so it must not move."""
    if name.startswith("batch."):  # a package that `import streamsample` leaves out, as it is slow
        import_module("streamsample.batch")
    cls: Any = STORED_CLASSES[name]
    return cls.__new__(cls, *arguments)
