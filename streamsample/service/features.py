"""Keeps values that would break a model away from it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from math import hypot
from typing import Any

from streamsample.service.errors import BadEvent

LARGEST = 1e100  # a scaler squares its input, and infinity would stay in it for good
MAX_FEATURES = 100_000  # names remembered

Features = dict[Any, Any]


class FeatureKinds:
    """Remembers which features hold numbers, and checks events against that.

    A feature is numeric if its first value was. Whether a model can take any other kind of value
    is up to the model, so `rehearse` gets the first event that has one, and may refuse it.
    """

    def __init__(
        self,
        rehearse: Callable[[Features], None],
        numeric: Iterable[Any] = (),
        others: Iterable[tuple[Any, Iterable[str]]] = (),
    ) -> None:
        self._rehearse = rehearse
        self._numeric = set(numeric)
        self._others = {name: set(kinds) for name, kinds in others}

    def state(self) -> dict[str, Any]:
        others = [(name, sorted(kinds)) for name, kinds in self._others.items()]
        return {"numeric": list(self._numeric), "others": others}

    def check(self, x: Features) -> Features:
        """Return the features without the null ones, or refuse them and remember nothing."""
        numeric = self._numeric
        try:
            # All the values in one call: NaN and infinity carry through, and text raises.
            if numeric.issuperset(x) and hypot(*x.values()) <= LARGEST:
                return x
        except (TypeError, ValueError, OverflowError):
            pass

        has_nulls, new = False, {}
        for name, value in x.items():
            cls = type(value)
            if (cls is float or cls is int) and name in numeric and abs(value) <= LARGEST:
                continue
            if value is None:
                has_nulls = True
                continue
            kind = "text" if cls is str else _kind(name, value)
            if name in numeric:
                if kind != "number":
                    raise BadEvent(f"feature {name!r:.80} has been numeric, but is {value!r:.80}")
            elif kind not in self._others.get(name, ()):
                new[name] = kind
        if has_nulls:
            x = {name: value for name, value in x.items() if value is not None}
        if new:
            self._admit(x, new)
        return x

    def _admit(self, x: Features, new: dict[Any, str]) -> None:
        odd = {name: x[name] for name in new if new[name] != "number" or name in self._others}
        if odd:
            try:
                self._rehearse(x)
            except Exception as error:
                raise BadEvent(f"the model cannot take {odd!r:.200}: {error!r:.200}") from error
        if len(self._numeric) + len(self._others) < MAX_FEATURES:
            self._numeric.update(new.keys() - odd.keys())
            for name in odd:
                self._others.setdefault(name, set()).add(new[name])


def _kind(name: Any, value: Any) -> str:
    if isinstance(value, str):
        return "text"
    if isinstance(value, Collection):
        raise BadEvent(f"feature {name!r:.80} is nested; parse can flatten it")
    if not hasattr(value, "__float__"):
        return type(value).__name__
    if not abs(value if isinstance(value, int) else float(value)) <= LARGEST:
        raise BadEvent(f"feature {name!r:.80} is NaN, infinite or beyond {LARGEST:g}")
    return "number"
