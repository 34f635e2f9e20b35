"""Cleans an event's features, or refuses them and remembers nothing.

Most events are like a recent one, with its names and types, and with no new extreme. msgspec sees
that three times as fast as a loop would, and they pass as they are.
"""

import logging
from array import array
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import attrgetter, itemgetter
from typing import Annotated, Any

from msgspec import Meta, convert, defstruct

from streamsample.service.errors import BadEvent
from streamsample.service.events import MAX_BYTES, check_size
from streamsample.service.features.names import Names
from streamsample.service.features.outliers import Range
from streamsample.service.features.types import (
    NUMBER,
    TEXT,
    Declared,
    DryRun,
    Features,
    Types,
    kind_of,
)

log = logging.getLogger("streamsample.service")

LARGEST = 1e100  # a scaler squares its input, and infinity would stay in it for good
RESHAPE_EVERY = 128  # events that are not of the shape; making one costs as much as 30 of them

_NONE_USUAL = (1, 0)
_fields_of = attrgetter(*Range.__match_args__)  # dataclasses.astuple copies, which is slow


@dataclass(frozen=True, slots=True)
class Shape:
    """An event is usual if it converts to `struct`, once `prepare`, if any, has been applied."""

    struct: Any
    prepare: Callable[[Any], Any] | None = None


class FeatureChecks:
    """The names, types and ranges that the events have had.

    They are provisional while all events have only been scored, and start afresh with the first
    that is to be learned. So a stray request cannot decide what the model may learn.
    """

    def __init__(
        self,
        declared: Declared | None,
        max_features: int,
        dry_run: DryRun,
        clips: bool,
        state: Mapping[str, Any],
        counts: Mapping[str, int],
    ) -> None:
        self.names = Names(max_features, state.get("names", {}), counts)
        self.n_clipped = counts.get("clipped", 0)
        self._types = Types(declared, state.get("types", {}))
        self._ranges = {name: Range(*fields) for name, fields in state.get("ranges", ())}
        self._n_events: int = state.get("n_events", 0)  # to be learned
        self._is_provisional: bool = state.get("is_provisional", True)
        self._dry_run = dry_run
        self._clips = clips
        self._takes_texts = False
        self._is_needed: dict[Any, bool] = {}  # of the features that had an outlier in this run
        self._usual = {name: self._usual_values(name) for name in self._types.fixed}
        self._shape: Shape | None = None
        self._until_reshape = 0

    def state(self) -> dict[str, Any]:
        return {
            "names": self.names.state(),
            "types": self._types.state(),
            "ranges": [(name, _fields_of(values)) for name, values in self._ranges.items()],
            "n_events": self._n_events,
            "is_provisional": self._is_provisional,
        }

    def check(self, x: Any, to_learn: bool) -> tuple[Any, Any]:
        """The features to score, and those to learn. They differ only by outliers."""
        if to_learn and self._is_provisional:
            return self._check_first_to_learn(x)
        if shape := self._shape:
            try:
                convert(shape.prepare(x) if shape.prepare else x, shape.struct)
                self._n_events += to_learn
                return x, x
            except ValueError, LookupError, TypeError, OverflowError:
                pass
        if isinstance(x, str):
            self._check_text(x)
            return x, x
        remember = to_learn or self._is_provisional
        self.names.check(x, remember)
        cleaned, news = self._clean(x)

        self._n_events += to_learn
        is_usual = self.names.note(cleaned, remember)
        outliers = self._remember(news, x) if remember and news else None
        self._until_reshape -= 1
        if self._until_reshape <= 0 and is_usual and x and cleaned is x and not news:
            self._shape = self._shape_of(x) or self._shape
            self._until_reshape = RESHAPE_EVERY
        if outliers and to_learn and self._clips:
            return cleaned, self._clipped(cleaned, outliers)
        return cleaned, cleaned

    def preview(self, x: Features) -> Features:
        """What `check` will most likely give to score, with no change to anything."""
        with suppress(ValueError, LookupError, TypeError, OverflowError):
            if shape := self._shape:
                convert(shape.prepare(x) if shape.prepare else x, shape.struct)
                return x
        with suppress(BadEvent):
            return {name: self._types.read(name, value) for name, value in x.items()}
        return {}

    def _check_first_to_learn(self, x: Any) -> tuple[Any, Any]:
        provisional = dict(vars(self))
        counts = {"incomplete": self.names.n_incomplete, "new_features": self.names.n_new}
        self._is_provisional = False
        self.names = Names(self.names.limit, {}, counts)
        self._types = self._types.only_declared()
        self._ranges = {}
        self._usual = {}
        self._shape = None
        self._until_reshape = 0
        try:
            return self.check(x, to_learn=True)
        except BadEvent:
            vars(self).update(provisional)
            raise

    def _check_text(self, text: str) -> None:
        check_size(len(text))
        if not self._takes_texts:
            try:
                self._dry_run(text)
            except Exception as error:
                raise BadEvent(f"the model needs features, not a text: {error!r:.200}") from error
            self._takes_texts = True

    def _clean(self, x: Features) -> tuple[Features, Features]:
        """The features in their types and without the missing ones, and those that are news."""
        types = self._types
        news = {}
        changes = {}
        untried = {}
        size = 0
        for name, came_as in x.items():
            low, high = self._usual.get(name, _NONE_USUAL)
            if type(came_as) in (float, int) and low <= came_as <= high:
                continue
            size += len(name) if isinstance(name, str) else 0
            if isinstance(came_as, str):
                size += len(came_as)
            elif hasattr(came_as, "__len__") and isinstance(came_as, Collection):
                raise BadEvent(f"feature {name!r:.80} is nested; parse can flatten it")
            if size > MAX_BYTES:
                check_size(size)
            value = types.read(name, came_as)
            if value is None or value is not came_as:
                changes[name] = value
                if value is None or (type(value) in (float, int) and low <= value <= high):
                    continue
            kind = kind_of(value)
            if kind == NUMBER:
                self._check_number(name, value)
            if kind and types.is_untried(name, kind, came_as):
                untried[name] = came_as
            is_flag = type(value) is bool
            is_new_number = kind == NUMBER and not is_flag and not low <= value <= high
            if is_new_number or (kind and name not in types.fixed):
                news[name] = value
        x = _changed(x, changes) if changes else x
        if untried:
            ranges = {name: self._ranges[name] for name in untried if name in self._ranges}
            earlier = {name: r.low for name, r in ranges.items() if r.low <= r.high}
            changes = types.try_on_model(x, untried, earlier, self._dry_run)
            for name, value in changes.items():
                if not isinstance(value, str):
                    self._check_number(name, value)
            return x | changes, news | changes
        return x, news

    def _check_number(self, name: Any, value: Any) -> None:
        if not abs(value if isinstance(value, int) else float(value)) <= LARGEST:
            raise BadEvent(f"feature {name!r:.80} is infinite or beyond {LARGEST:g}")

    def _remember(self, news: Features, came_as: Features) -> Features:
        """Count the types, extend the ranges, and return each outlier's nearest value."""
        outliers = {}
        for name, value in news.items():
            kind = kind_of(value)
            assert kind
            self._types.count(name, kind, came_as[name])
            if kind == NUMBER and type(value) is not bool and name not in self._types.limits:
                number = value if type(value) is int else float(value)
                values = self._ranges.get(name) or self._ranges.setdefault(name, Range())
                if not values.admit(number, self._n_events):
                    outliers[name] = values.nearest(number)
            self._usual[name] = self._usual_values(name)
        return outliers

    def _clipped(self, x: Features, outliers: Features) -> Features:
        """Without the outliers, or with their nearest values if the model needs each feature."""
        for name in outliers.keys() - self._is_needed.keys():
            try:
                self._dry_run(x, _changed(x, {name: None}))
                self._is_needed[name] = False
            except Exception:
                self._is_needed[name] = True
            log.warning(
                "Feature %.80r is %r, an outlier, and is not learned as it is. The counter "
                "`clipped` counts all such events, and limits in `features` turn this off",
                *(name, x[name]),
            )
        self.n_clipped += 1
        return _changed(x, {n: v if self._is_needed[n] else None for n, v in outliers.items()})

    def _usual_values(self, name: Any) -> tuple[float, float]:
        """The numbers that need no closer look."""
        if self._types.fixed.get(name) != NUMBER:
            return _NONE_USUAL
        if name in self._types.limits or not self._clips:
            low, high = self._types.limits.get(name, (-LARGEST, LARGEST))
        else:
            low, high = self._ranges[name].usual if name in self._ranges else _NONE_USUAL
        return max(low, -LARGEST), min(high, LARGEST)

    def _shape_of(self, x: Features) -> Shape | None:
        """Of an event that has brought no news."""
        types = [self._type_of(name, value, MAX_BYTES // (2 * len(x))) for name, value in x.items()]
        if None in types:
            return None
        if all(type(n) is str and type(v) in (bool, float, int, str) for n, v in x.items()):
            names = {f"value_{index}": name for index, name in enumerate(x)}
            with suppress(ValueError):  # msgspec takes no name with a quote or a backslash
                return Shape(_struct(types, rename=names))
        if len(x) < 2 or any(isinstance(value, str | bool) for value in x.values()):
            return None
        # msgspec refuses numpy's numbers, and names that are not text.
        return Shape(_struct(types, array_like=True), partial(_as_floats, itemgetter(*x), len(x)))

    def _type_of(self, name: Any, value: Any, longest: int) -> Any:
        kind = self._types.fixed.get(name)
        if kind == TEXT and isinstance(value, str):
            return Annotated[str, Meta(max_length=longest)]
        if kind != NUMBER or isinstance(value, str) or kind_of(value) != NUMBER:
            return None
        if type(value) is bool:
            return bool
        low, high = self._usual[name]
        return Annotated[float, Meta(ge=float(low), le=float(high))]


def _changed(x: Features, changes: Features) -> Features:
    return {name: value for name, value in (x | changes).items() if value is not None}


def _struct(types: list[Any], **options: Any) -> Any:
    fields = [(f"value_{index}", kind) for index, kind in enumerate(types)]
    return defstruct("Shape", fields, forbid_unknown_fields=True, gc=False, **options)


def _as_floats(values: Callable[[Any], Any], size: int, x: Any) -> list[float]:
    return array("d", values(x)).tolist() if len(x) == size else []
