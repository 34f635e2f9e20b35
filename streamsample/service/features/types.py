"""Each feature has one type: the one that is declared, or else the first to reach ten values.

A numeric feature reads the number in a text, and a text feature takes a whole number as its digits.
Any other value of another type is a `Misfit`. Until the type is fixed, a text that reads as a
number counts as one, unless it has a leading zero, as a code such as 01234 does.
"""

import logging
import re
import reprlib
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from streamsample.core.labels import is_missing
from streamsample.service.errors import BadEvent

log = logging.getLogger("streamsample.service")

NUMBER = "number"
TEXT = "text"
FIXED_AFTER = 10  # values

_PLAIN_NUMBER = re.compile(r"\s*[+-]?(?!0\d)(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?\s*")

Features = dict[Any, Any]
Declared = Mapping[Any, type | tuple[float, float]]
DryRun = Callable[..., None]
"""Trains a blank copy of the model on some events, and raises what that raises."""


class Misfit(BadEvent):
    """A value that does not fit its feature."""


def _misfit(name: Any, value: Any, kind: str) -> Misfit:
    usual = "numeric" if kind == NUMBER else kind
    return Misfit(f"feature {name!r:.80} has been {usual}, but is {reprlib.repr(value)}")


class Types:
    """`fixed` has the types by name, and `counts` the values by type of the other features."""

    def __init__(self, declared: Declared | None, state: Mapping[str, Any]) -> None:
        self.fixed: dict[Any, str] = dict(state.get("fixed", {}))
        self._counts: dict[Any, dict[str, int]] = state.get("counts", {})
        self._tried: set[tuple[Any, str]] = set(state.get("tried", ()))  # on the model
        self.declared: dict[Any, str] = state.get("declared", {})
        self.limits: dict[Any, tuple[float, float]] = state.get("limits", {})
        if declared is not None:
            self._declare(declared)

    def state(self) -> dict[str, Any]:
        return {
            "fixed": dict(self.fixed),
            "counts": {name: dict(counts) for name, counts in self._counts.items()},
            "tried": list(self._tried),
            "declared": self.declared,
            "limits": self.limits,
        }

    def _declare(self, declared: Declared) -> None:
        if not isinstance(declared, Mapping):
            raise TypeError(f"features must map names to types, got {declared!r:.80}")
        self.declared = {}
        self.limits = {}
        for name, kind in declared.items():
            if _are_limits(kind):
                self.limits[name] = kind  # type: ignore[assignment]
            elif kind not in (float, int, bool, str):
                raise TypeError(
                    f"features[{name!r:.80}] must be float, str or a pair (low, high), "
                    f"got {kind!r:.80}"
                )
            self.declared[name] = TEXT if kind is str else NUMBER
        self.fixed |= self.declared

    def only_declared(self) -> Types:
        declared = {"declared": self.declared, "limits": self.limits}
        return Types(None, declared | {"fixed": self.declared})

    def read(self, name: Any, value: Any) -> Any:
        """A value as its feature's type has it, or None if it is missing."""
        kind = self.fixed.get(name)
        if isinstance(value, str) and kind != TEXT:
            if not value.strip():
                return None
            if kind == NUMBER or (kind is None and _PLAIN_NUMBER.fullmatch(value)):
                value = as_number(value)
        elif isinstance(value, Decimal):
            value = float(value)
        found = kind_of(value)
        if found is None:
            return None
        if found == NUMBER and name in self.limits:
            low, high = self.limits[name]
            if not low <= value <= high:
                shown = reprlib.repr(value)
                raise Misfit(f"feature {name!r:.80} is {shown}, not from {low} to {high}")
        if kind is None or found == kind:
            return value
        if kind == TEXT and _is_whole(value):
            return str(int(value))
        raise _misfit(name, value, kind)

    def is_untried(self, name: Any, kind: str, came_as: Any) -> bool:
        if kind == NUMBER and (name in self.fixed or not isinstance(came_as, str)):
            return False
        return (name, kind) not in self._tried

    def try_on_model(
        self, x: Features, untried: Features, earlier: Features, dry_run: DryRun
    ) -> Features:
        """Refuse values that a blank copy of the model cannot take, as they would break the model.

        `untried` has them as they came. A text of digits can be read in two ways, and if the model
        takes only the other, that is returned. `earlier` has a value of each feature that has had
        numbers, since a tree takes text or numbers in one, but not both.
        """

        def failure(changes: Features) -> Exception | None:
            event = x | changes
            try:
                dry_run(*([event | earlier] if earlier else []), event)
            except Exception as error:
                return error
            return None

        digits = {
            name: text
            for name, text in untried.items()
            if name not in self.fixed and kind_of(as_number(text)) == NUMBER
        }
        changes: Features = {}
        error = failure(changes)
        if error and digits:
            changes = {name: as_number(text) for name, text in digits.items()}
            if (error := failure(changes)) and not failure(digits):
                changes, error = digits, None
        if error:
            refused = {name: x[name] for name in untried if name not in digits}
            for name in refused.keys() & earlier.keys():
                raise _misfit(name, x[name], NUMBER) from error
            problem = f"{refused or x!r:.200}: {error!r:.200}"
            raise BadEvent(f"the model cannot take {problem}") from error
        taken = x | changes
        self._tried.update((name, kind_of(taken[name]) or "") for name in untried)
        return changes

    def count(self, name: Any, kind: str, came_as: Any) -> None:
        """Take in a value, which may fix its feature's type."""
        if name in self.fixed:
            return
        counts = self._counts.setdefault(name, {})
        counts[kind] = counts.get(kind, 0) + 1
        if counts[kind] < FIXED_AFTER:
            return
        self.fixed[name] = kind
        del self._counts[name]
        if len(counts) > 1 or (kind == NUMBER and isinstance(came_as, str)):
            log.warning(
                "The type of feature %.80r is %s from now on, after the values %s, the last %.80r. "
                "If that is wrong, declare it in features",
                *(name, kind, counts, came_as),
            )


def kind_of(value: Any) -> str | None:
    """None for a missing value."""
    if isinstance(value, str):
        return TEXT
    if type(value) is float or type(value) is int:
        return NUMBER if value == value else None
    if value is not None and isinstance(value, Collection):
        return type(value).__name__
    if is_missing(value):
        return None
    is_time = isinstance(value, (np.datetime64, np.timedelta64))
    return NUMBER if hasattr(value, "__float__") and not is_time else type(value).__name__


def as_number(value: Any) -> Any:
    """The number in a text, or else the value."""
    if isinstance(value, str):
        try:
            return int(value) if value.strip().lstrip("+-").isdigit() else float(value)
        except ValueError:
            pass
    return value


def _are_limits(kind: Any) -> bool:
    is_pair = isinstance(kind, tuple) and len(kind) == 2
    return is_pair and all(isinstance(end, Real) for end in kind) and kind[0] <= kind[1]


def _is_whole(value: Any) -> bool:
    if isinstance(value, float):  # as pandas has the codes of a column with gaps
        return value.is_integer() and abs(value) < 2**53
    return isinstance(value, Integral) and not isinstance(value, bool) and abs(int(value)) < 10**100
