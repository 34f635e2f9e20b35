"""Keeps values that would break a model away from it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from math import hypot
from operator import itemgetter
from typing import Any

from streamsample.service.errors import BadEvent

LARGEST = 1e100  # a scaler squares its input, and infinity would stay in it for good
MAX_FEATURES = 100_000  # names remembered
RESHAPE_EVERY = 16  # events that are not of the usual shape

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
        self._usual: tuple[int, Any, Any] = (-1, None, None)  # the shape of a recent good event
        self._unusual = 0

    def state(self) -> dict[str, Any]:
        others = [(name, sorted(kinds)) for name, kinds in self._others.items()]
        return {"numeric": list(self._numeric), "others": others}

    def check(self, x: Features) -> Features:
        """Return the features without the null ones, or refuse them and remember nothing."""
        size, numbers, texts = self._usual
        try:
            # All the values in two calls: NaN and infinity carry through, and a wrong kind raises.
            if len(x) == size and hypot(*numbers(x)) <= LARGEST:
                if texts:
                    "".join(texts(x))
                return x
        except (KeyError, TypeError, ValueError, OverflowError):
            pass
        x = self._check_each(x)
        if self._unusual % RESHAPE_EVERY == 0:
            self._expect(x)
        self._unusual += 1
        return x

    def _expect(self, x: Features) -> None:
        numbers = [name for name in x if name in self._numeric]
        texts = [name for name in x if "text" in self._others.get(name, ())]
        # With its first name twice, a getter returns a tuple even for one name.
        get_numbers, get_texts = (itemgetter(n[0], *n) if n else None for n in (numbers, texts))
        self._usual = (len(numbers) + len(texts), get_numbers or (lambda x: ()), get_texts)

    def _check_each(self, x: Features) -> Features:
        numeric, has_nulls, new = self._numeric, False, {}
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
