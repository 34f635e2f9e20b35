"""Cleans an event's features, or refuses them and remembers nothing."""

from __future__ import annotations

import logging
from collections import Counter
from itertools import chain
from operator import attrgetter
from typing import Any

from msgspec import ValidationError, convert

from streamsample.core.labels import is_missing
from streamsample.service.errors import BadEvent
from streamsample.service.features.kinds import (
    DryRun,
    Features,
    as_number,
    kind_of,
    needing_numbers,
    not_a_number,
)
from streamsample.service.features.names import Names, usual_names
from streamsample.service.features.ranges import LARGEST, SETTLED_AFTER, Range
from streamsample.service.features.shape import Shape, shape_of
from streamsample.service.records import Counters

log = logging.getLogger("streamsample.service")

RESHAPE_EVERY = 128  # events that are not of the shape; making one costs as much as 30 of them

_fields_of = attrgetter(*Range.__match_args__)  # dataclasses.astuple copies, which is slow


class FeatureChecks:
    def __init__(
        self, dry_run: DryRun, max_features: int, counters: Counters, state: dict[str, Any]
    ) -> None:
        self._dry_run = dry_run
        self.max_features = max_features
        self._counters = counters
        self._is_provisional: bool = state.get("is_provisional", True)
        self.names = Names(max_features, counters, **state.get("names", {}))
        self._ranges = {name: Range(*fields) for name, fields in state.get("ranges", ())}
        self._taken: set[tuple[Any, str]] = set(state.get("taken", ()))  # by name and kind
        self._converted: set[Any] = set(state.get("converted", ()))  # the model needs a number
        self._takes_texts = False
        self._clipped: set[Any] = set()  # and logged, in this run
        self._shape: Shape | None = None
        self._shape_to_learn: Shape | None = None
        self._until_reshape = SETTLED_AFTER + 1

    def state(self) -> dict[str, Any]:
        return {
            "is_provisional": self._is_provisional,
            "names": self.names.state(),
            "ranges": [(name, _fields_of(bounds)) for name, bounds in self._ranges.items()],
            "taken": list(self._taken),
            "converted": list(self._converted),
        }

    def check(self, x: Any, to_learn: bool) -> tuple[Any, Any]:
        """The features to score, and those to learn. They differ only if a value is wild.

        Events that are only scored set what is expected just until the first one `to_learn`.
        """
        if shape := self._shape_to_learn if to_learn else self._shape:
            try:
                convert(shape.prepare(x) if shape.prepare else x, shape.types)
                return x, x
            except (ValidationError, LookupError, TypeError, OverflowError):
                pass
        return self._check_each(x, to_learn)

    def are_usual(self, events: list[Any]) -> bool:
        """Whether `check` would pass all of these events as they are, to be learned."""
        shape = self._shape_to_learn
        if shape is None or shape.prepare:
            return False
        try:
            convert(events, list[shape.types])  # type: ignore[name-defined]
        except ValidationError:
            return False
        return True

    def _check_each(self, x: Any, to_learn: bool) -> tuple[Any, Any]:
        if isinstance(x, str):
            self._check_text(x)
            return x, x

        if to_learn and self._is_provisional:
            self._start_learning()
        remember = to_learn or self._is_provisional
        self.names.check(x, remember)
        cleaned, numbers = self._clean(x)
        is_complete = self.names.note(cleaned, remember)
        tamed = self._tame(cleaned, numbers) if to_learn and numbers else cleaned
        if self._is_provisional:
            self._ranges |= {name: Range(floor=-LARGEST, ceiling=LARGEST) for name in numbers}
        self._until_reshape -= 1
        if self._until_reshape <= 0 and x and tamed is x and is_complete:
            self._shape = shape_of(x, self._ranges)
            self._shape_to_learn = None if self._is_provisional else self._shape
            self._until_reshape = RESHAPE_EVERY
        return cleaned, tamed

    def preview(self, events: list[Features]) -> None:
        """Start from what is typical of the first events, if none has been taken yet."""
        if not (self._is_provisional and events):
            return
        self._start_learning()
        self.names.usual = usual_names(Counter(chain.from_iterable(events)), len(events))
        for name in self.names.usual:
            numbers = [x[name] for x in events if type(x.get(name)) in (float, int)]
            magnitudes = sorted((v for v in numbers if 0 < abs(v) <= LARGEST), key=abs)
            if len(magnitudes) > 2:
                self._ranges[name] = Range()
                self._ranges[name].tame(magnitudes[len(magnitudes) // 2], 0)

    def _start_learning(self) -> None:
        self._is_provisional = False
        self.names = Names(self.max_features, self._counters)
        self._ranges = {}
        self._shape = None
        self._until_reshape = SETTLED_AFTER + 1

    def _check_text(self, text: str) -> None:
        if not self._takes_texts:
            try:
                self._dry_run(text)
            except Exception as error:
                raise BadEvent(f"the model needs features, not a text: {error!r:.200}") from error
            self._takes_texts = True

    def _clean(self, x: Features) -> tuple[Features, list[Any]]:
        """The features without the missing ones, and the names of the numbers that are news."""
        ranges = self._ranges
        changed: Features = {}
        numbers = []
        new_kinds = {}
        for name, value in x.items():
            bounds = ranges.get(name)
            if type(value) in (float, int) and bounds and bounds.floor <= value <= bounds.ceiling:
                continue
            if name in self._converted:
                value = changed[name] = as_number(value)
            kind = "number" if type(value) in (float, int) else kind_of(name, value)
            if is_missing(value):
                changed[name] = None
            elif kind == "number":
                if not abs(value if isinstance(value, int) else float(value)) <= LARGEST:
                    raise BadEvent(f"feature {name!r:.80} is infinite or beyond {LARGEST:g}")
                numbers.append(name)
            elif name in self._converted:
                raise not_a_number(name, value)
            elif (name, kind) not in self._taken:
                new_kinds[name] = kind
        if changed:
            x = {name: value for name, value in (x | changed).items() if value is not None}
        if new_kinds:
            return self._try_on_model(x, new_kinds)
        return x, numbers

    def _try_on_model(self, x: Features, new_kinds: dict[Any, str]) -> tuple[Features, list[Any]]:
        learned = {} if self._is_provisional else self._ranges
        earlier = {name: learned[name].low for name in new_kinds if name in learned}
        converted = set(needing_numbers(x, new_kinds, earlier, self._dry_run))
        self._converted |= converted
        self._taken |= {(name, kind) for name, kind in new_kinds.items() if name not in converted}
        return self._clean(x)

    def _tame(self, x: Features, numbers: list[Any]) -> Features:
        # Close enough to the number of events so far, which the quick check does not count.
        event_number = self._counters.learned + self._counters.waiting
        tamed = {}
        for name in numbers:
            bounds = self._ranges.get(name) or self._ranges.setdefault(name, Range())
            value = x[name] if type(x[name]) is int else float(x[name])
            if type(x[name]) is bool or bounds.floor <= value <= bounds.ceiling:
                continue
            if (safe := bounds.tame(value, event_number)) != value:
                tamed[name] = safe
        if not tamed:
            return x
        self._counters.clipped += 1
        for name in tamed.keys() - self._clipped:
            self._clipped.add(name)
            log.warning(
                "Feature %.80r is %r, far out of range, so %r is learned. "
                "The counter `clipped` counts all such events",
                name,
                x[name],
                tamed[name],
            )
        return x | tamed
