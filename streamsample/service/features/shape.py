"""Recognises an event that is like a recent good one, three times as fast as a loop would."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Annotated, Any

import msgspec

from streamsample.service.features.ranges import Range

PLAIN = (bool, float, int, str)


@dataclass(frozen=True, slots=True)
class Shape:
    """An event is good if it converts to `types`, once `prepare`, if any, has been applied."""

    types: Any
    prepare: Callable[[Any], Any] | None = None


def shape_of(x: dict[Any, Any], ranges: Mapping[Any, Range]) -> Shape | None:
    if not all(name in ranges or isinstance(value, str) for name, value in x.items()):
        return None
    if all(type(name) is str and type(value) in PLAIN for name, value in x.items()):
        types = [_type_of(value, ranges.get(name)) for name, value in x.items()]
        names = {f"value_{index}": name for index, name in enumerate(x)}
        with suppress(ValueError):  # msgspec takes no name with a quote or a backslash
            return Shape(_struct(types, rename=names))
    if len(x) < 2 or any(isinstance(value, str) for value in x.values()):
        return None
    # msgspec refuses numpy's numbers, and names that are not text.
    types = [_type_of(0.0, ranges[name]) for name in x]
    return Shape(_struct(types, array_like=True), partial(_as_floats, itemgetter(*x), len(x)))


def _type_of(value: Any, bounds: Range | None) -> Any:
    if bounds is None or type(value) in (str, bool):
        return type(value)
    return Annotated[float, msgspec.Meta(ge=bounds.floor, le=bounds.ceiling)]


def _struct(types: list[Any], **options: Any) -> Any:
    fields = [(f"value_{index}", kind) for index, kind in enumerate(types)]
    return msgspec.defstruct("Shape", fields, forbid_unknown_fields=True, gc=False, **options)


def _as_floats(values: Callable[[Any], Any], size: int, x: Any) -> list[float]:
    return array("d", values(x)).tolist() if len(x) == size else []
