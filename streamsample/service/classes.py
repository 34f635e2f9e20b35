"""Which class a label means, however it is spelled."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from streamsample.core.labels import MAX_CLASSES, Label, check_label, unknown_label
from streamsample.core.sampler import StreamSampler
from streamsample.service.errors import BadEvent

_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]{0,17}))(?:\.0+)?")  # "007" is a code, not 7


class Classes:
    """The classes so far: those of the sampler, then `given`. Only these, if it is `closed`.

    >>> classes = Classes(StreamSampler({0: 0.5, 1: 0.5}))
    >>> [classes.find(label) for label in ("1", True, "false", 0.0)]
    [1, 1, 0, 0]
    """

    def __init__(
        self, sampler: StreamSampler | None, given: Iterable[Label] = (), closed: bool = False
    ) -> None:
        self.known: dict[Label, Label] = {}  # looking up True finds the class 1
        self._by_meaning: dict[Any, list[Label]] = {}
        self._sampler, self._closed = sampler, closed
        for label in (*sampler.shares, *sampler.rates, *given) if sampler else given:
            self.add(label)

    def find(self, label: Any) -> Label:
        """The class for a label. One that is new and allowed comes back as it is, for `add`."""
        try:
            check_label(label)
            if label in self.known:
                return self.known[label]
            matches = self._by_meaning.get(_meaning(label), ())
            if len(matches) > 1:
                raise ValueError(f"label {label!r:.80} could be any of the classes {matches}")
            if matches:
                return matches[0]
            self._check_new(label)
        except (TypeError, ValueError) as error:
            raise BadEvent(str(error)) from None
        return label

    def add(self, label: Label) -> None:
        if label not in self.known:
            self.known[label] = label
            self._by_meaning.setdefault(_meaning(label), []).append(label)

    def _check_new(self, label: Any) -> None:
        if self._sampler:
            self._sampler.check(label)
        if self._closed:
            raise unknown_label(label, self.known, "the model's classes")
        if label == "" or (isinstance(label, float) and not label.is_integer()):
            raise ValueError(f"label {label!r} does not name a class")
        if len(self.known) >= MAX_CLASSES:
            raise ValueError(f"label {label!r:.80} would make more than {MAX_CLASSES:,} classes")


def _meaning(label: Label) -> Any:
    if not isinstance(label, str):
        return label
    if number := _WHOLE_NUMBER.fullmatch(label):
        return int(number[1])
    return {"true": 1, "false": 0}.get(label.lower(), label)
