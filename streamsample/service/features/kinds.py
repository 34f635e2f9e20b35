"""Finds out what a model makes of a value that is not a number, by trying a blank copy of it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from typing import Any

from streamsample.service.errors import BadEvent

MOST_TRIED_ALONE = 200  # features; each costs a trial with the whole event

Features = dict[Any, Any]
DryRun = Callable[..., None]
"""Trains a blank copy of the model on some events, and raises what that raises."""


def kind_of(name: Any, value: Any) -> str:
    if isinstance(value, str):
        return "text"
    if isinstance(value, Collection):
        raise BadEvent(f"feature {name!r:.80} is nested; parse can flatten it")
    if hasattr(value, "__float__") and not isinstance(value, Decimal):
        return "number"
    return type(value).__name__


def as_number(value: Any) -> Any:
    """The number in a text or a Decimal, None for a blank text, and otherwise the value."""
    if isinstance(value, str):
        if not value.strip():
            return None
        with suppress(ValueError):
            return int(value) if value.strip().lstrip("+-").isdigit() else float(value)
    return float(value) if isinstance(value, Decimal) else value


def needing_numbers(
    x: Features, new: Collection[Any], numbers: Mapping[Any, Any], dry_run: DryRun
) -> list[Any]:
    """Of the features whose kind is `new`, those that the model takes only as numbers.

    `numbers` has an earlier value of those that have been numeric. The model meets these first,
    since a tree takes text or numbers in a feature, but not both.
    """

    def failure(converted: Collection[Any]) -> Exception | None:
        event = {**x, **{name: as_number(x[name]) for name in converted}}
        event = {name: value for name, value in event.items() if value is not None}
        earlier = [{**event, **numbers}] if numbers else []
        try:
            dry_run(*earlier, event)
        except Exception as error:
            return error
        return None

    if not failure(()):
        return []
    converted = {name: None for name in new if as_number(x[name]) is not x[name]}
    if error := failure(converted):
        for name in numbers:
            if name not in converted:
                raise not_a_number(name, x[name]) from error
        refused = {name: x[name] for name in new if name not in converted} or x
        raise BadEvent(f"the model cannot take {refused!r:.200}: {error!r:.200}") from error
    # Some may be codes, such as the postcode "01234", which a step of the model takes as text.
    for name in list(islice(converted, MOST_TRIED_ALONE)):
        if not failure(converted.keys() - {name}):
            del converted[name]
    return list(converted)


def not_a_number(name: Any, value: Any) -> BadEvent:
    return BadEvent(f"feature {name!r:.80} has been numeric, but is {value!r:.80}")
